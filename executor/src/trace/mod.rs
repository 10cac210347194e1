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
use nix::poll::{PollFd, PollFlags, poll};

pub use self::view::{Found, View};
use crate::launch::{Running, check_streams};
use crate::limits::{Cgroup, Watchdog};
use crate::seccomp::Filter;
use crate::signals::Signals;
use crate::step::Step;
use crate::sys::Listener;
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

    /// As [`Plan::run`], with `streams` as standard input, output and error, and so with no limit
    /// on them.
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
        let cgroup = self
            .plan
            .cgroup
            .as_ref()
            .map(|parent| Cgroup::create(parent, &self.plan.limits))
            .transpose()?;
        // A pipe could not carry the listener.
        let (ours, theirs) = UnixStream::pair().map_err(Error::supervise("make a socket"))?;
        let cell = Running::start_reporting(
            &self.plan,
            Some(streams),
            cgroup.as_ref(),
            (ours.into(), theirs.into()),
        )?;
        let Some([listener, root]) = cell.receive_pair()? else { return cell.finish() };
        let (listener, view) = (Listener::adopt(listener), View::from_root(root));
        let mut watchdog =
            Watchdog::new(&self.plan.limits, cgroup.as_ref(), &self.plan.approximate);
        let mut first = Some(self.first_event());
        loop {
            let mut fds = [cell.report(), signals.as_fd(), listener.as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut fds, watchdog.patience()) {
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
            if let Some(outcome) = watchdog.check(cell.init()) {
                return Ok(outcome);
            }
            // After a mere hang-up, some kernels would wait forever.
            if !called.contains(PollFlags::POLLIN) {
                continue;
            }
            let Some(call) = listener.receive().map_err(&failed)? else { continue };
            if let Some(event) = first.take().or_else(|| calls::decode(&call))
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
