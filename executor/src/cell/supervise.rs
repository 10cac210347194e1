//! Starts the command, forwards signals to it, reaps orphans, and ends whatever it leaves behind.

use std::os::fd::{AsFd, BorrowedFd};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use crate::report::Report;
use crate::sys::{self, Init, Program};

/// Who gets a forwarded signal.
#[derive(Clone, Copy)]
pub(crate) enum Recipient {
    /// The command's process group, as if the terminal had sent it.
    Group,
    Command,
}

pub(crate) const FORWARDED: [(Signal, Recipient); 7] = [
    (Signal::SIGINT, Recipient::Group),
    (Signal::SIGQUIT, Recipient::Group),
    (Signal::SIGHUP, Recipient::Group),
    (Signal::SIGWINCH, Recipient::Group),
    (Signal::SIGTERM, Recipient::Command),
    (Signal::SIGUSR1, Recipient::Command),
    (Signal::SIGUSR2, Recipient::Command),
];

/// Every signal must be blocked. PID 1's exit afterwards kills the rest of the cell.
pub(super) fn run(init: Init, program: &Program, launcher: BorrowedFd) -> Result<Report> {
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC)?;
    let command = match init.spawn(program)? {
        Ok(pid) => pid,
        Err(errno) => return Ok(Report::ExecFailed(errno)),
    };
    // Whoever is at the other end of a pipe must notice when the command closes it.
    init.close_streams()?;
    defer_unmounting();
    loop {
        let mut fds = [
            PollFd::new(signals.as_fd(), PollFlags::POLLIN),
            PollFd::new(launcher, PollFlags::empty()),
        ];
        match poll(&mut fds, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        // A sibling cell's copy of the pipe can hide a dead launcher from the check at the start.
        if fds[1].any() != Some(false) {
            return Err(Errno::EPIPE);
        }
        let Some(info) = signals.read_signal()? else { continue };
        forward(info.ssi_signo, command);
        while let Some((pid, status)) = sys::reap()? {
            if pid == command {
                return Ok(Report::Ended(status));
            }
        }
    }
}

/// This only saves time, so a failure is no reason to stop.
fn defer_unmounting() {
    let namespace = open(c"/proc/self/ns/mnt", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
    // The sockets must stay open until the exit.
    std::mem::forget(namespace.and_then(|namespace| sys::hold_past_exit(&namespace)));
}

fn forward(number: u32, command: Pid) {
    // It can fail only if the command has just ended.
    let _ = match FORWARDED.into_iter().find(|(signal, _)| *signal as u32 == number) {
        Some((signal, Recipient::Group)) => killpg(command, signal),
        Some((signal, Recipient::Command)) => kill(command, signal),
        None => Ok(()),
    };
}
