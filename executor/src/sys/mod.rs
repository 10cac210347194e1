//! The system calls that `nix` has no safe form of. All of the crate's `unsafe` is here.
//!
//! Apart from [`Program::new`], [`watch`], [`has_attribute`], [`set_attribute`], [`loaded_libraries`],
//! [`configure_lookup`] and [`unblock_signals`], nothing allocates or takes a lock.

// `build.rs` compiles these. They are named here for rustfmt.
#[cfg(any())]
mod bare {
    mod boot;
    mod stand_in;
    mod statx;
}
mod command;
mod confine;
mod files;
mod lease;
mod libraries;
mod mount;
mod network;
mod notify;
mod nss;
mod process;
mod raw;
mod rights;
mod spawn;
mod teardown;
mod terminal;
mod timestamp;

use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

pub(crate) use self::command::{Command, Early, Serve};
pub(crate) use self::confine::{
    Landlock, Unprivileged, drop_capabilities, install_filter, is_filtered, landlock_abi,
};
pub(crate) use self::files::{Buffer, attribute, attribute_names, read_link};
pub use self::lease::has_writer;
pub(crate) use self::libraries::loaded_libraries;
pub(crate) use self::mount::{
    Depth, attach, clone_tree, forget_names, has_attribute, is_mount_point, new_filesystem,
    owner_of, set_attribute, set_attributes,
};
pub(crate) use self::network::{
    SendQueue, enter_new_network, join_network, send_queue, wake_from, watch,
};
pub(crate) use self::notify::{ANNOUNCING_FD, Listener, Notification, announce};
pub(crate) use self::nss::configure_lookup;
pub use self::process::unblock_signals;
pub(crate) use self::process::{
    Init, Program, clone_init, exit_at_once, is_ignored, reap, reap_with_usage, wait_for,
};
pub(crate) use self::rights::{Received, peek, receive, send};
pub(crate) use self::spawn::{fork_alone, fork_job, in_copy};
pub(crate) use self::teardown::hold_past_exit;
pub(crate) use self::terminal::{
    Size, copy_size, open_peer, set_size, size_of_terminal, take_control,
};
pub(crate) use self::timestamp::timestamp_kilohertz;

/// Makes these the standard input, output and error.
pub(crate) fn set_streams([input, output, error]: [impl AsFd; 3]) -> nix::Result<()> {
    dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(error))
}

/// Takes ownership of the descriptor that a system call returned.
///
/// # Safety
/// `result` must come straight from a call that returns a new descriptor, or -1 with `errno` set.
unsafe fn new_fd(result: libc::c_long) -> nix::Result<OwnedFd> {
    let fd = RawFd::try_from(Errno::result(result)?).map_err(|_| Errno::EBADF)?;
    // SAFETY: the descriptor is new, so nothing else will close it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
