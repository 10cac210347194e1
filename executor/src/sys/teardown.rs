//! Moves the unmounting of a cell off the launcher's clock.
//!
//! The last holder of a mount namespace pays for taking it apart, which includes an RCU grace
//! period and freeing all scratch files. That would be PID 1, for whom the launcher waits; and not
//! waiting would leave a zombie wherever the host's init reaps none. So the namespace is sent to a
//! socket together with that socket itself. When PID 1 has gone, only the kernel's collector of
//! such cycles can free the two, and it does so at once, in a worker.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::Result;
use nix::errno::Errno;

/// One `SCM_RIGHTS` message. On 64-bit targets this needs no padding.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fds: [RawFd; 2],
}

/// Keeps `held` open until some time after both returned sockets are closed.
pub(crate) fn hold_past_exit(held: &OwnedFd) -> Result<[OwnedFd; 2]> {
    let (mut pair, kind) = ([0; 2], libc::SOCK_DGRAM | libc::SOCK_CLOEXEC);
    // SAFETY: the kernel writes two descriptors, for which `pair` has room.
    Errno::result(unsafe { libc::socketpair(libc::AF_UNIX, kind, 0, pair.as_mut_ptr()) })?;
    // SAFETY: both are new, so nothing else will close them.
    let [sender, receiver] = pair.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });

    // SAFETY: both hold only integers and raw pointers, for which zero is valid.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { std::mem::zeroed() };
    // The type of these lengths depends on the C library.
    #[allow(clippy::cast_possible_truncation, reason = "it is 24")]
    let length = size_of::<Rights>() as u8;
    rights.header.cmsg_len = length.into();
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.fds = [held.as_raw_fd(), receiver.as_raw_fd()];
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = length.into();
    // SAFETY: the message has no address and no data, and its control part is all of `rights`.
    Errno::result(unsafe { libc::sendmsg(sender.as_raw_fd(), &raw const message, 0) })?;
    Ok([sender, receiver])
}
