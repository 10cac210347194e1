//! The steps that take rights away. PID 1 takes them itself, and the command inherits the result.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::prctl;
use nix::sys::stat::{Mode, fstat, makedev};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::landlock::Ruleset;
use crate::seccomp::Filter;
use crate::sys::{self, Init, Landlock, Listener};

/// Root owns the host's `/dev/null`, and could change its mode through an inherited descriptor.
pub(super) fn reopen_null(init: &Init) -> Result<()> {
    for stream in init.streams() {
        let stat = fstat(stream)?;
        if stat.st_mode & libc::S_IFMT != libc::S_IFCHR || stat.st_rdev != makedev(1, 3) {
            continue;
        }
        let access = OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE;
        let null = open(c"/dev/null", access | OFlag::O_CLOEXEC, Mode::empty())?;
        match stream.as_raw_fd() {
            libc::STDIN_FILENO => dup2_stdin(null)?,
            libc::STDOUT_FILENO => dup2_stdout(null)?,
            _ => dup2_stderr(null)?,
        }
    }
    Ok(())
}

pub(super) fn drop_privileges() -> Result<()> {
    sys::drop_capabilities()?;
    prctl::set_no_new_privs()?;
    // PID 1 holds the launcher's memory and program; this keeps both from the command. It comes
    // late, because a process that is not dumpable cannot write its own `uid_map`.
    prctl::set_dumpable(false)
}

pub(super) fn landlock(init: &Init, ruleset: Ruleset) -> Result<()> {
    let landlock = Landlock::new(ruleset)?;
    let root = open(c"/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    landlock.allow(root.as_fd(), ruleset.root_rights())?;
    for stream in init.streams() {
        let rights = ruleset.stream_rights(
            OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL)?),
            stream.as_raw_fd() == libc::STDIN_FILENO,
            fstat(stream)?.st_mode & libc::S_IFMT == libc::S_IFREG,
        );
        match landlock.allow(stream, rights) {
            // A pipe or a socket, which Landlock leaves alone; or no right to grant.
            Ok(()) | Err(Errno::EBADFD | Errno::ENOMSG) => {}
            Err(errno) => return Err(errno),
        }
    }
    landlock.enforce()
}

/// The root goes along, because the launcher may not look into a process that is not dumpable.
pub(super) fn trace(filter: &Filter, launcher: BorrowedFd) -> Result<()> {
    let root = open(c"/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    let listener = Listener::install(filter)?;
    sys::send_pair(launcher, [listener.as_fd(), root.as_fd()])
}
