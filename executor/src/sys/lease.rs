//! Asks the kernel whether a file has writers.

use std::fs::File;
use std::os::fd::AsRawFd;

use libc::c_int;
use nix::errno::Errno;

/// `libc` lacks it for glibc.
const F_SETSIG: c_int = 10;

/// Whether a process has `file` open for writing, or mapped so. `file` itself must be open only for
/// reading. It is `false` where the kernel does not tell, as for another user's file.
pub fn has_writer(file: &File) -> bool {
    // SAFETY: these commands take a number, and touch no memory.
    let control = |command, value: c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A writer that comes during the lease would end this process with SIGIO. SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG) != 0 {
        return false;
    }
    let lease = Errno::result(control(libc::F_SETLEASE, libc::F_RDLCK));
    control(libc::F_SETLEASE, libc::F_UNLCK);
    // NFS refuses every lease in the same way, unless its server has delegated the file.
    let is_remote = |it: nix::sys::statfs::Statfs| {
        // NFS, and the two numbers of SMB.
        [0x6969, 0xFF53_4D42, 0xFE53_4D42].contains(&it.filesystem_type().0)
    };
    lease == Err(Errno::EAGAIN) && !nix::sys::statfs::fstatfs(file).is_ok_and(is_remote)
}
