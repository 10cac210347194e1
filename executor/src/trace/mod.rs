//! Tells the launcher of each path that a cell names, before the kernel acts on it.
//!
//! This observes, and cannot enforce: another thread may change a path after it was read. And a
//! signal that comes before the launcher has taken up a call makes that call fail with `EINTR`,
//! unless its handler asks for a restart.

mod calls;
mod view;

use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub use self::view::{Found, View};
use crate::launch::{Running, Signals, check_streams};
use crate::seccomp::Filter;
use crate::step::Step;
use crate::sys::{self, Listener};
use crate::{Error, Outcome, Plan};

/// What a process is about to do with a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Act {
    /// Ask whether it exists, or what it is.
    Probe,
    /// Open it to read: a file, or a folder to list.
    Read,
    /// Open it to write, or create it.
    Write,
    /// Map it as code.
    Load,
    /// Start it as a program.
    Execute,
}

/// One call, which may yet fail.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Event {
    /// What it does.
    pub act: Act,
    /// The absolute path in the cell, with links and `..` as the process gave them. `None` if the
    /// host does not let the launcher read the process.
    pub path: Option<PathBuf>,
    /// The real path of the program that calls. `None` for the start of the cell's command, and
    /// where the launcher may not look.
    pub caller: Option<PathBuf>,
}

/// A cell that reports its calls.
#[derive(Debug)]
pub struct Traced {
    plan: Plan,
}

impl Plan {
    /// The same cell, traced.
    pub fn traced(mut self) -> Traced {
        self.steps.push(Step::Trace(Filter::notifying(calls::numbers())));
        Traced { plan: self }
    }
}

impl Traced {
    /// As [`Plan::describe`].
    pub fn describe(&self) -> Vec<String> {
        self.plan.describe()
    }

    /// As [`Plan::run`], with `streams` as standard input, output and error.
    ///
    /// Each call waits for `observe`. If that breaks, the cell is killed before the call is carried
    /// out, and ends as by `SIGKILL`.
    pub fn run(
        &self,
        streams: [BorrowedFd; 3],
        mut observe: impl FnMut(&Event, &View) -> ControlFlow<()>,
    ) -> Result<Outcome, Error> {
        let failed = Error::supervise("trace the cell");
        check_streams(streams)?;
        let signals = Signals::intercept()?;
        // A pipe could not carry the listener.
        let (ours, theirs) = UnixStream::pair().map_err(Error::supervise("make a socket"))?;
        let cell =
            Running::start_reporting(&self.plan, Some(streams), (ours.into(), theirs.into()))?;
        let Some((listener, view)) = take_over(cell.report()).map_err(&failed)? else {
            return cell.finish();
        };
        let mut first = Some(self.first_event());
        loop {
            let mut fds = [cell.report(), signals.as_fd(), listener.as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut fds, PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(failed(errno)),
            }
            let [reported, signaled, called] =
                fds.map(|fd| fd.revents().unwrap_or(PollFlags::POLLERR));
            if !reported.is_empty() {
                return cell.finish();
            }
            if !signaled.is_empty() {
                signals.forward_to(&cell)?;
            }
            // After a mere hang-up, some kernels would wait forever.
            if !called.contains(PollFlags::POLLIN) {
                continue;
            }
            let Some(call) = listener.receive().map_err(&failed)? else { continue };
            if call.thread != cell.init()
                && let Some(event) = first.take().or_else(|| calls::decode(&call))
                && listener.is_waiting(&call)
                && observe(&event, &view).is_break()
            {
                drop(cell);
                return Ok(Outcome::Signaled(libc::SIGKILL));
            }
            listener.resume(&call).map_err(&failed)?;
        }
    }

    /// The first call comes from PID 1's memory, which only root could read.
    fn first_event(&self) -> Event {
        let cwd = self.plan.steps.iter().find_map(|step| match step {
            Step::ChangeFolder { path } => Some(path.as_path()),
            _ => None,
        });
        let path = cwd.map(|cwd| cwd.join(self.plan.exec.program.as_path()));
        Event { act: Act::Execute, path, caller: None }
    }
}

/// What PID 1 sends at its last step. If it failed before, its report is left to be read.
fn take_over(report: BorrowedFd) -> nix::Result<Option<(Listener, View)>> {
    let received = loop {
        match sys::peek_pair(report) {
            Err(Errno::EINTR) => {}
            result => break result?,
        }
    };
    let Some([listener, root]) = received else { return Ok(None) };
    nix::unistd::read(report, &mut [0])?;
    Ok(Some((Listener::adopt(listener), View::from_root(root))))
}
