//! Terminals.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::Result;
use nix::errno::Errno;

use super::new_fd;

/// The other end of a pseudo-terminal, opened with no path that could lead elsewhere.
pub(crate) fn open_peer(master: BorrowedFd) -> Result<OwnedFd> {
    let (unlocked, flags) = (0, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
    // SAFETY: the kernel reads one integer, from `unlocked`.
    Errno::result(unsafe {
        libc::ioctl(master.as_raw_fd(), libc::TIOCSPTLCK, &raw const unlocked)
    })?;
    // SAFETY: the request takes a number, and returns a new descriptor.
    unsafe { new_fd(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags).into()) }
}

/// Makes `terminal` control this process's session, which it must lead.
pub(crate) fn take_control(terminal: BorrowedFd) -> Result<()> {
    // SAFETY: the request takes a number, and touches no memory.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) }).map(drop)
}

/// The kernel signals the foreground job of `to` if that is a change.
pub(crate) fn copy_size(from: BorrowedFd, to: BorrowedFd) -> Result<()> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the kernel writes one `winsize`, to `size`.
    Errno::result(unsafe { libc::ioctl(from.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) })?;
    // SAFETY: the kernel reads one `winsize`, from `size`.
    Errno::result(unsafe { libc::ioctl(to.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) })
        .map(drop)
}
