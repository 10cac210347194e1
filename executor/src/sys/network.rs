//! The cell's own network.

use std::os::fd::{AsRawFd, OwnedFd};

use libc::c_int;
use nix::Result;
use nix::errno::Errno;

use super::new_fd;

/// The kernel's `struct ifreq`, as `SIOCSIFFLAGS` reads it.
#[repr(C, align(8))]
struct InterfaceFlags {
    name: [u8; 16],
    flags: u16,
    rest: [u8; 22],
}

/// A socket of this process's network namespace.
pub(crate) fn new_socket(family: c_int, kind: c_int, protocol: c_int) -> Result<OwnedFd> {
    // SAFETY: the call takes numbers, and returns a new descriptor.
    unsafe { new_fd(libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol).into()) }
}

pub(crate) fn raise_loopback() -> Result<()> {
    let up = InterfaceFlags { name: *b"lo\0\0\0\0\0\0\0\0\0\0\0\0\0\0", flags: 1, rest: [0; 22] };
    let socket = new_socket(libc::AF_INET, libc::SOCK_DGRAM, 0)?;
    // SAFETY: the pointer is to a whole `ifreq`, which this request does not write.
    let result = unsafe {
        libc::syscall(libc::SYS_ioctl, socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const up)
    };
    Errno::result(result).map(drop)
}
