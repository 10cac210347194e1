//! The cell's network interface.

use std::os::fd::AsRawFd;

use nix::Result;
use nix::errno::Errno;

use super::new_fd;

pub(crate) fn loopback_up() -> Result<()> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC;
    // SAFETY: the call takes no pointer, and returns a new descriptor.
    let socket = unsafe { new_fd(libc::socket(libc::AF_INET, kind, 0).into()) }?;
    // SAFETY: `ifreq` is integers, arrays of them and a raw pointer, for all of which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(b"lo") {
        *slot = libc::c_char::from_ne_bytes([*byte]);
    }
    #[allow(clippy::cast_possible_truncation, reason = "the flag is 1")]
    let up = libc::IFF_UP as libc::c_short;
    request.ifr_ifru.ifru_flags = up;
    // SAFETY: this request reads one `ifreq`, whose name ends in a NUL, and follows no pointer in it.
    let result = unsafe {
        libc::syscall(libc::SYS_ioctl, socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request)
    };
    Errno::result(result).map(drop)
}
