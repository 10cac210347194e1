//! Passes two descriptors over a Unix socket.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::c_int;
use nix::Result;
use nix::errno::Errno;

/// One `SCM_RIGHTS` message. On 64-bit targets this needs no padding.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fds: [RawFd; 2],
}

/// A `u8`, because the type of these lengths depends on the C library.
#[allow(clippy::cast_possible_truncation, reason = "it is 24")]
const LENGTH: u8 = size_of::<Rights>() as u8;

impl Rights {
    fn empty() -> Self {
        // SAFETY: it holds only integers, for which zero is valid.
        unsafe { std::mem::zeroed() }
    }

    /// Calls `transfer` with a message of these rights and one byte: a stream carries none alone.
    fn with_message(&mut self, transfer: impl FnOnce(*mut libc::msghdr) -> isize) -> Result<()> {
        let mut byte = 0_u8;
        let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        // SAFETY: it holds only integers and raw pointers, for which zero is valid.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut *self).cast();
        message.msg_controllen = LENGTH.into();
        Errno::result(transfer(&raw mut message)).map(drop)
    }
}

/// Sends `fds` with one byte.
pub(crate) fn send_pair(socket: BorrowedFd, fds: [BorrowedFd; 2]) -> Result<()> {
    let mut rights = Rights::empty();
    rights.header.cmsg_len = LENGTH.into();
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.fds = fds.map(|fd| fd.as_raw_fd());
    // SAFETY: the message has no address, and its other pointers are good during the call.
    rights.with_message(|message| unsafe { libc::sendmsg(socket.as_raw_fd(), message, 0) })
}

/// Waits for the next byte, leaves it unread, and returns the descriptors that came with it.
pub(crate) fn peek_pair(socket: BorrowedFd) -> Result<Option<[OwnedFd; 2]>> {
    const FLAGS: c_int = libc::MSG_PEEK | libc::MSG_CMSG_CLOEXEC;
    let mut rights = Rights::empty();
    // SAFETY: the kernel writes no more to the message's buffers than their stated lengths.
    rights.with_message(|message| unsafe { libc::recvmsg(socket.as_raw_fd(), message, FLAGS) })?;
    if rights.header.cmsg_type != libc::SCM_RIGHTS {
        return Ok(None);
    }
    if rights.header.cmsg_len != LENGTH.into() {
        return Err(Errno::EMFILE);
    }
    // SAFETY: the header says that the kernel has just made both, so nothing else will close them.
    Ok(Some(rights.fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })))
}
