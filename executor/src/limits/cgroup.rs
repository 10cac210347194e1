//! A cgroup for one cell, below one that has been delegated. No other cgroup is ever written to.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, process};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use super::{Limit, Limits};
use crate::{Error, sys};

const PREFIX: &str = "toolcell-";
/// Where the launcher goes, since a cgroup with processes cannot hand controllers down.
const LAUNCHER: &str = "launcher";
const CPU_PERIOD_MICROSECONDS: u64 = 100_000;

/// A cgroup in which this process may make others.
#[derive(Debug, Clone)]
pub(crate) struct Delegation {
    path: PathBuf,
    controllers: String,
    holds_launcher: bool,
}

fn controller(limit: Limit) -> &'static str {
    match limit {
        Limit::Memory => "memory",
        Limit::Cpus => "cpu",
        _ => "pids",
    }
}

fn own_cgroup() -> Option<PathBuf> {
    let list = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new("/sys/fs/cgroup").join(list.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

impl Delegation {
    /// The cgroup that the caller has `named`, or else this process's own, if that is delegated.
    /// Either way it must hold no other process.
    pub(crate) fn find(named: Option<&Path>, uid: u32) -> Option<Self> {
        // Root owns every cgroup, so only the service manager's mark shows that one is its to use.
        let is_delegated = |path: &PathBuf| {
            let is_own = uid != 0 && path.metadata().is_ok_and(|metadata| metadata.uid() == uid);
            is_own
                || [c"user.delegate", c"trusted.delegate"]
                    .iter()
                    .any(|name| sys::has_attribute(path, name))
        };
        let own = || {
            own_cgroup()
                .map(|own| if own.ends_with(LAUNCHER) { own.with_file_name("") } else { own })
                .filter(is_delegated)
        };
        let path = named.map(Path::to_owned).or_else(own)?;
        statfs(&path).ok().filter(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)?;
        nix::unistd::access(&path.join("cgroup.procs"), nix::unistd::AccessFlags::W_OK).ok()?;
        let members = fs::read_to_string(path.join("cgroup.procs")).ok()?;
        let holds_launcher = members.trim() == process::id().to_string();
        let controllers = fs::read_to_string(path.join("cgroup.controllers")).ok()?;
        (holds_launcher || members.is_empty()).then_some(Self { path, controllers, holds_launcher })
    }

    pub(crate) fn enforces(&self, limit: Limit) -> bool {
        self.controllers.split_whitespace().any(|name| name == controller(limit))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the cgroups of launchers that were killed.
    fn sweep(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('-').next());
            if owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
                // The kernel refuses if it is in use after all.
                let _ = fs::remove_dir(entry.path());
            }
        }
    }
}

/// One cell's cgroup. It goes when this is dropped, which must be after the cell has.
pub(crate) struct Cgroup {
    path: PathBuf,
    folder: File,
}

impl Cgroup {
    pub(crate) fn create(parent: &Delegation, limits: &Limits) -> Result<Self, Error> {
        Self::try_create(parent, limits)
            .map_err(|source| Error::Cgroup { path: parent.path.clone(), source })
    }

    fn try_create(parent: &Delegation, limits: &Limits) -> io::Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        if parent.holds_launcher {
            fs::create_dir_all(parent.path.join(LAUNCHER))?;
            fs::write(parent.path.join(LAUNCHER).join("cgroup.procs"), "0")?;
        }
        parent.sweep();
        let path = parent.path.join(format!(
            "{PREFIX}{}-{}",
            process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        ));
        fs::create_dir(&path)?;
        let cgroup = Self { folder: File::open(&path)?, path };
        let set = |file: &str, value: String| fs::write(cgroup.path.join(file), value);
        for limit in limits.for_cgroup().filter(|limit| parent.enforces(*limit)) {
            fs::write(
                parent.path.join("cgroup.subtree_control"),
                format!("+{}", controller(limit)),
            )?;
            match (limit, limits.memory, limits.millicpus) {
                (Limit::Memory, Some(bytes), _) => {
                    set("memory.max", bytes.to_string())?;
                    set("memory.oom.group", "1".into())?;
                    // The file is absent where the kernel has no swap.
                    if cgroup.path.join("memory.swap.max").exists() {
                        set("memory.swap.max", "0".into())?;
                    }
                }
                (Limit::Cpus, _, Some(millis)) => {
                    set(
                        "cpu.max",
                        format!(
                            "{} {CPU_PERIOD_MICROSECONDS}",
                            u64::from(millis) * CPU_PERIOD_MICROSECONDS / 1000
                        ),
                    )?;
                }
                // PID 1 is one, and for a moment so is the network's helper.
                _ => set("pids.max", (u64::from(limits.most_processes()) + 1).to_string())?,
            }
        }
        Ok(cgroup)
    }

    /// The limit that the kernel has had to enforce, if any.
    pub(crate) fn breach(&self) -> Option<Limit> {
        let has_counted = |file: &str, key: &str| {
            let events = fs::read_to_string(self.path.join(file)).unwrap_or_default();
            events
                .lines()
                .filter_map(|line| line.split_once(' '))
                .any(|(name, count)| name == key && count != "0")
        };
        let memory = has_counted("memory.events", "oom_kill").then_some(Limit::Memory);
        memory.or_else(|| has_counted("pids.events", "max").then_some(Limit::Processes))
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The next launcher sweeps up what this leaves.
        let _ = fs::remove_dir(&self.path);
    }
}
