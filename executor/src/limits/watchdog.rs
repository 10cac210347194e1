//! Tells when a running cell has passed a limit.

use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::unistd::Pid;

use super::tree::Tree;
use super::{Cgroup, Limit, Limits};
use crate::Outcome;

/// Most commands end before the first look.
const INTERVAL: Duration = Duration::from_millis(100);

/// Rounded up, or the last millisecond would be spent spinning.
pub(crate) fn at_least(wait: Duration) -> PollTimeout {
    let wait = wait.saturating_add(Duration::from_micros(999));
    PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX)
}

pub(crate) struct Watchdog<'a> {
    limits: &'a Limits,
    /// The memory limit, unless the kernel sees to it.
    memory: Option<u64>,
    cgroup: Option<&'a Cgroup>,
    started: Instant,
    next_look: Duration,
}

impl<'a> Watchdog<'a> {
    pub(crate) fn new(
        limits: &'a Limits,
        cgroup: Option<&'a Cgroup>,
        approximate: &[Limit],
    ) -> Self {
        let memory =
            limits.memory.filter(|_| cgroup.is_none() || approximate.contains(&Limit::Memory));
        Self { limits, memory, cgroup, started: Instant::now(), next_look: INTERVAL }
    }

    /// How long the launcher may wait before it calls [`Self::check`].
    pub(crate) fn patience(&self) -> PollTimeout {
        let until = self.limits.time.map_or(self.next_look, |time| time.min(self.next_look));
        at_least(until.saturating_sub(self.started.elapsed()))
    }

    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.limits.time.map(|time| time.saturating_sub(self.started.elapsed()))
    }

    /// How the cell is to end, if it is.
    pub(crate) fn check(&mut self, init: Pid) -> Option<Outcome> {
        let elapsed = self.started.elapsed();
        if self.limits.time.is_some_and(|time| elapsed >= time) {
            return Some(Outcome::TimedOut);
        }
        if elapsed < self.next_look {
            return None;
        }
        let tree = Tree::below(init);
        let processes =
            (tree.threads > self.limits.most_processes().into()).then_some(Limit::Processes);
        let memory =
            self.memory.filter(|bytes| tree.holds_more_than(*bytes)).map(|_| Limit::Memory);
        self.next_look = self.started.elapsed() + INTERVAL;
        self.breach().or(processes).or(memory).map(Outcome::Exceeded)
    }

    pub(crate) fn breach(&self) -> Option<Limit> {
        self.cgroup?.breach()
    }
}
