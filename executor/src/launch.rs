//! The launcher's side: clones PID 1, forwards signals to it, and explains its report.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::fstat;
use nix::unistd::{Pid, pipe2};

use crate::cell::{self, FORWARDED, Streams};
use crate::report::{Report, Wire};
use crate::{Error, Plan, sys};

/// How a cell's command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It exited with this code.
    Exited(u8),
    /// This signal killed it, or the whole cell.
    Signaled(i32),
    /// The cell was killed at its time limit.
    TimedOut,
}

impl Plan {
    /// Runs the cell on the caller's standard streams. When this returns, the cell is gone.
    ///
    /// Meanwhile `INT`, `QUIT`, `HUP` and `WINCH` go to the command's process group, as they would
    /// from a terminal, and `TERM`, `USR1` and `USR2` to the command. That needs the caller's other
    /// threads, if it has any, to block them.
    pub fn run(&self) -> Result<Outcome, Error> {
        check_streams([io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
        let signals = Signals::intercept()?;
        let cell = Running::start(self, None)?;
        loop {
            let [reported, signaled] = ready([cell.report(), signals.as_fd()], PollTimeout::NONE)?;
            if reported {
                return cell.finish();
            }
            if signaled {
                signals.forward_to(&cell)?;
            }
        }
    }
}

/// A cell that has been cloned. Dropping it kills it.
pub(crate) struct Running<'a> {
    plan: &'a Plan,
    init: Init,
    report: File,
}

impl<'a> Running<'a> {
    /// Starts a cell on `streams`, or else on the caller's own.
    pub(crate) fn start(plan: &'a Plan, streams: Option<Streams>) -> Result<Self, Error> {
        let pipe = pipe2(OFlag::O_CLOEXEC).map_err(Error::supervise("make a pipe"))?;
        Self::start_reporting(plan, streams, pipe)
    }

    /// The same, with the two ends of the report's channel given.
    pub(crate) fn start_reporting(
        plan: &'a Plan,
        streams: Option<Streams>,
        (report, sender): (OwnedFd, OwnedFd),
    ) -> Result<Self, Error> {
        let command =
            sys::Program::new(plan.exec.program.as_c_str(), &plan.exec.argv, &plan.exec.env);
        let pid = sys::clone_init(|init| {
            cell::main(init, &plan.steps, &command, streams, sender.as_fd());
        })
        .map_err(|errno| Error::Clone { source: errno.into() })?;
        tracing::debug!(%pid, steps = plan.steps.len(), "cloned the cell's PID 1");
        Ok(Self { plan, init: Init(pid), report: report.into() })
    }

    /// The host's number of its PID 1.
    pub(crate) fn init(&self) -> Pid {
        self.init.0
    }

    /// Becomes readable when the cell has ended.
    pub(crate) fn report(&self) -> BorrowedFd<'_> {
        self.report.as_fd()
    }

    /// Waits for the cell's end.
    pub(crate) fn finish(mut self) -> Result<Outcome, Error> {
        let lost = Error::supervise("learn how the cell ended");
        let mut wire = Wire::default();
        let report = match self.report.read_exact(wire.as_flattened_mut()) {
            Ok(()) => Report::decode(wire),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
            Err(error) => return Err(lost(error)),
        };
        let init_status = self.init.wait().map_err(|errno| lost(errno.into()))?;
        match report {
            Some(Report::Ended(status)) => Ok(outcome(status)),
            Some(Report::StepFailed(index, errno)) => match self.plan.steps.get(index as usize) {
                Some(step) => Err(Error::Step {
                    step: step.to_string(),
                    stage: step.stage(),
                    source: errno.into(),
                }),
                None => Err(lost(ErrorKind::InvalidData.into())),
            },
            Some(Report::InitFailed(errno)) => Err(Error::supervise("run the command")(errno)),
            Some(Report::ExecFailed(errno)) => Err(Error::Exec {
                program: self.plan.exec.program.as_path().to_owned(),
                source: errno.into(),
            }),
            // Someone outside killed PID 1, and the kernel the rest.
            None => match outcome(init_status) {
                killed @ Outcome::Signaled(_) => Ok(killed),
                _ => Err(lost(ErrorKind::UnexpectedEof.into())),
            },
        }
    }
}

/// The cell's PID 1, not yet reaped. The kernel lets it be reaped only after all the others.
struct Init(Pid);

impl Init {
    fn wait(self) -> nix::Result<i32> {
        let pid = self.0;
        // Once it is reaped, its number may be another process's.
        std::mem::forget(self);
        sys::wait_for(pid)
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        let _ = sys::wait_for(self.0);
    }
}

/// Holds back the forwarded signals from this thread, until it is dropped.
pub(crate) struct Signals {
    fd: SignalFd,
    previous_mask: SigSet,
}

impl Signals {
    pub(crate) fn intercept() -> Result<Self, Error> {
        Self::block().map_err(Error::supervise("intercept signals"))
    }

    fn block() -> nix::Result<Self> {
        let mut set: SigSet = FORWARDED.iter().map(|(signal, _)| *signal).collect();
        // Under `nohup` the command is meant to outlive the terminal.
        if sys::is_ignored(Signal::SIGHUP)? {
            set.remove(Signal::SIGHUP);
        }
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, previous_mask: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    pub(crate) fn forward_to(&self, cell: &Running) -> Result<(), Error> {
        let forward = || {
            while let Some(info) = self.fd.read_signal()? {
                kill(cell.init(), Signal::try_from(info.ssi_signo.cast_signed())?)?;
            }
            nix::Result::Ok(())
        };
        forward().map_err(Error::supervise("forward a signal"))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // Those that came too late for the command must not cost the caller its outcome.
        while let Ok(Some(_)) = self.fd.read_signal() {}
        let _ = self.previous_mask.thread_set_mask();
    }
}

/// Waits until one of `fds` can be read, and says which. None can after a time-out or a signal.
pub(crate) fn ready<const N: usize>(
    fds: [BorrowedFd; N],
    timeout: PollTimeout,
) -> Result<[bool; N], Error> {
    let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    match poll(&mut fds, timeout) {
        Ok(_) | Err(Errno::EINTR) => Ok(fds.map(|fd| fd.any() != Some(false))),
        Err(errno) => Err(Error::supervise("wait for the cell")(errno)),
    }
}

/// A folder's descriptor is a way out of any root: `openat` climbs from it with `..`.
pub(crate) fn check_streams(streams: Streams) -> Result<(), Error> {
    let names = ["standard input", "standard output", "standard error"];
    for (stream, stat) in names.into_iter().zip(streams.map(fstat)) {
        let stat = stat.map_err(Error::supervise("look at the standard streams"))?;
        if stat.st_mode & libc::S_IFMT == libc::S_IFDIR {
            return Err(Error::FolderAsStream { stream });
        }
    }
    Ok(())
}

fn outcome(wait_status: i32) -> Outcome {
    let [_, code, ..] = wait_status.to_le_bytes();
    ExitStatus::from_raw(wait_status).signal().map_or(Outcome::Exited(code), Outcome::Signaled)
}
