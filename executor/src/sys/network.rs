//! The cell's own network.

use std::io;
use std::os::fd::AsRawFd;

use nix::Result;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The kernel's `struct ifreq`, as `SIOCSIFFLAGS` reads it.
#[repr(C, align(8))]
struct InterfaceFlags {
    name: [u8; 16],
    flags: u16,
    rest: [u8; 22],
}

pub(crate) fn raise_loopback() -> Result<()> {
    let up = InterfaceFlags { name: *b"lo\0\0\0\0\0\0\0\0\0\0\0\0\0\0", flags: 1, rest: [0; 22] };
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: the pointer is to a whole `ifreq`, which this request does not write.
    let result = unsafe {
        libc::syscall(libc::SYS_ioctl, socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const up)
    };
    Errno::result(result).map(drop)
}

/// Has the current runtime tell when `socket` can be read.
pub(crate) fn watch(socket: Socket) -> io::Result<AsyncFd<Socket>> {
    socket.set_nonblocking(true)?;
    // SAFETY: a `Socket` owns one descriptor for its whole life.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}
