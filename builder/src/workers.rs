//! The threads that hash and copy.

use nix::sys::signal::{SigSet, SigmaskHow};

/// Threads that `spawn` starts have every signal blocked. They may outlive a build, and would
/// otherwise take the signals that the caller means to forward to a cell.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let callers = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let spawned = spawn();
    // Neither call can fail with these arguments.
    let _ = callers.map(|callers| callers.thread_set_mask());
    spawned
}

/// Starts rayon's usual pool, unless there is one.
pub(crate) fn start() {
    let _ = without_signals(|| rayon::ThreadPoolBuilder::new().build_global());
}

/// Runs `work` on a pool of its own, or on the usual one if no more threads can be had.
pub(crate) fn with<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    match without_signals(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build()) {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}
