//! The threads that hash and copy.

use nix::sys::signal::{SigSet, SigmaskHow};

/// Starts rayon's pool with every signal blocked. Its threads outlive a build, and would otherwise
/// take the signals that the caller means to forward to a cell.
pub(crate) fn start() {
    if let Ok(callers) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK) {
        // It fails if there is a pool already, and restoring a mask cannot fail.
        let _ = rayon::ThreadPoolBuilder::new().build_global();
        let _ = callers.thread_set_mask();
    }
}
