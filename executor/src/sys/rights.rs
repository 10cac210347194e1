//! Passes descriptors over a Unix socket.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::c_int;
use nix::Result;
use nix::errno::Errno;

const MOST: usize = 4;

/// The descriptors that came with a message, in order.
pub(crate) type Received = [Option<OwnedFd>; MOST];

/// One `SCM_RIGHTS` message. On 64-bit targets this needs no padding.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fds: [RawFd; MOST],
}

/// The length of a message of `count` descriptors. A `u8`, because the type of these lengths depends
/// on the C library.
#[allow(clippy::cast_possible_truncation, reason = "it is at most 32")]
fn length(count: usize) -> u8 {
    (size_of::<libc::cmsghdr>() + count.min(MOST) * size_of::<RawFd>()) as u8
}

impl Rights {
    fn empty() -> Self {
        // SAFETY: it holds only integers, for which zero is valid.
        unsafe { std::mem::zeroed() }
    }

    /// Calls `transfer` with a message of `data` and the first `count` of these rights.
    fn with_message(
        &mut self,
        count: usize,
        data: *mut [u8],
        transfer: impl Fn(*mut libc::msghdr) -> isize,
    ) -> Result<usize> {
        let mut data = libc::iovec { iov_base: data.cast(), iov_len: data.len() };
        // SAFETY: it holds only integers and raw pointers, for which zero is valid.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        if count > 0 {
            message.msg_control = (&raw mut *self).cast();
            message.msg_controllen = length(count).into();
        }
        loop {
            match Errno::result(transfer(&raw mut message)) {
                Err(Errno::EINTR) => {}
                result => return result.map(isize::cast_unsigned),
            }
        }
    }
}

/// Sends `data`, which must not be empty, with up to four descriptors.
pub(crate) fn send(socket: BorrowedFd, data: &[u8], fds: &[BorrowedFd]) -> Result<()> {
    let mut rights = Rights::empty();
    rights.header.cmsg_len = length(fds.len()).into();
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.fds.iter_mut().zip(fds).for_each(|(slot, fd)| *slot = fd.as_raw_fd());
    // SAFETY: the message has no address, its other pointers are good during the call, and the
    // kernel only reads through them.
    let send =
        |message: *mut _| unsafe { libc::sendmsg(socket.as_raw_fd(), message, libc::MSG_NOSIGNAL) };
    let sent = rights.with_message(fds.len(), std::ptr::from_ref(data).cast_mut(), send)?;
    if sent == data.len() { Ok(()) } else { Err(Errno::EMSGSIZE) }
}

/// Waits for a message, and returns its length and descriptors. The kernel closes any past four.
pub(crate) fn receive(socket: BorrowedFd, data: &mut [u8]) -> Result<(usize, Received)> {
    receive_with(socket, data, 0)
}

/// Waits for the next byte, leaves it unread, and returns the descriptors that came with it.
pub(crate) fn peek(socket: BorrowedFd) -> Result<Received> {
    receive_with(socket, &mut [0], libc::MSG_PEEK).map(|(_, fds)| fds)
}

fn receive_with(socket: BorrowedFd, data: &mut [u8], flags: c_int) -> Result<(usize, Received)> {
    let (mut rights, flags) = (Rights::empty(), flags | libc::MSG_CMSG_CLOEXEC);
    // SAFETY: the kernel writes no more to the message's buffers than their stated lengths.
    let receive = |message| unsafe { libc::recvmsg(socket.as_raw_fd(), message, flags) };
    let received = rights.with_message(MOST, data, receive)?;
    let are_rights = rights.header.cmsg_type == libc::SCM_RIGHTS;
    let own = |index: usize| {
        let has_come = are_rights && rights.header.cmsg_len >= length(index + 1).into();
        // SAFETY: the header says that the kernel has just made it, so nothing else will close it.
        has_come.then(|| unsafe { OwnedFd::from_raw_fd(rights.fds[index]) })
    };
    Ok((received, std::array::from_fn(own)))
}
