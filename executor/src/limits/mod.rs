//! Limits on a cell, and who enforces each.
//!
//! The kernel enforces memory, processors and processes through a delegated cgroup. Without one, a
//! watchdog in the launcher looks at the process tree ten times a second, which is approximate.

mod cgroup;
mod tree;
mod watchdog;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::cgroup::{Cgroup, Delegation};
pub(crate) use self::watchdog::{Watchdog, at_least};

/// What a cell may use.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    /// By the clock on the wall.
    pub time: Option<Duration>,
    /// In bytes, for all its processes together.
    pub memory: Option<u64>,
    /// In thousandths of a processor.
    pub millicpus: Option<u32>,
    /// Threads count too. The default is 4,096.
    pub processes: Option<u32>,
    /// In bytes. The default is a quarter of the machine's memory.
    pub scratch: Option<u64>,
    /// In bytes, for standard output and error together.
    pub output: Option<u64>,
    /// Whether to refuse a cell in which a limit would be approximate.
    pub strict: bool,
}

impl Limits {
    pub(crate) fn most_processes(&self) -> u32 {
        self.processes.unwrap_or(toolcell_policy::defaults::PROCESSES)
    }

    /// Those that are set and that a cgroup would enforce.
    pub(crate) fn for_cgroup(&self) -> impl Iterator<Item = Limit> + use<> {
        let set = [
            self.memory.map(|_| Limit::Memory),
            self.millicpus.map(|_| Limit::Cpus),
            self.processes.map(|_| Limit::Processes),
        ];
        set.into_iter().flatten()
    }

    /// Those that the kernel will not enforce itself. Its limit on a user's processes is as good as
    /// a cgroup's, but does not hold for root.
    pub(crate) fn approximate(&self, delegation: Option<&Delegation>, is_root: bool) -> Vec<Limit> {
        let is_enforced = |limit: &Limit| {
            delegation.is_some_and(|cgroup| cgroup.enforces(*limit))
                || (*limit == Limit::Processes && !is_root)
        };
        self.for_cgroup().filter(|limit| !is_enforced(limit)).collect()
    }
}

/// One of the [`Limits`], other than time. It displays as its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the field of its name")]
pub enum Limit {
    Memory,
    Cpus,
    Processes,
    Scratch,
    Output,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory",
            Self::Cpus => "cpus",
            Self::Processes => "processes",
            Self::Scratch => "scratch",
            Self::Output => "output",
        })
    }
}
