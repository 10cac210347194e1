//! Serves a pipe from a second thread while a cell runs.

use std::thread;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::failure::Failure;

/// Calls `run` while a thread calls `serve`, and waits for both. `run` must close its end of the
/// pipe that `serve` waits on.
pub(super) fn alongside<T>(
    serve: impl FnOnce() + Send,
    run: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let failed = || Failure::io("start", "a thread for the work's streams");
    thread::scope(|scope| {
        // The thread inherits the mask. Signals are for the launcher, which forwards them.
        let blocked = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
        let mask = blocked.map_err(|errno| failed()(errno.into()))?;
        let spawned = thread::Builder::new().spawn_scoped(scope, serve);
        mask.thread_set_mask().map_err(|errno| failed()(errno.into()))?;
        spawned.map_err(failed())?;
        run()
    })
}
