//! Reports how far long work has come, as `tracing` events for whoever draws it.
//!
//! Each event has the target `toolcell::progress` and the fields `task`, `done` and `total`.
//! A task has ended when `done` equals `total`.

use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) struct Progress {
    task: String,
    done: AtomicU64,
    total: u64,
}

impl Progress {
    pub(crate) fn start(task: impl Into<String>, total: usize) -> Self {
        let progress = Self { task: task.into(), done: AtomicU64::new(0), total: total as u64 };
        progress.report(0);
        progress
    }

    pub(crate) fn step(&self) {
        self.report(self.done.fetch_add(1, Ordering::Relaxed) + 1);
    }

    fn report(&self, done: u64) {
        tracing::info!(target: "toolcell::progress", task = self.task, done, total = self.total);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.report(self.total);
    }
}
