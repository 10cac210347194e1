//! Ends a run whose cell may have read a hidden file. Without a broker, only mounts hide files, and
//! a file that the host makes or replaces during the run has none at first.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::Warden;
use crate::audit::Event;
use crate::failure::{Cause, Failure, near};
use crate::hold::Hidden;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

impl Warden {
    /// Runs `cell`, and looks for such files meanwhile and at its end.
    pub(super) fn watching<T>(&self, hidden: &Hidden, cell: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        let watch = move || {
            let mut pause = SHORTEST_PAUSE;
            loop {
                let has_ended = ended.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
                let started = Instant::now();
                match hidden.newcomer() {
                    Ok(None) if has_ended => return,
                    // A large workspace gets a tenth of a processor.
                    Ok(None) => pause = SHORTEST_PAUSE.max(started.elapsed() * 10),
                    Ok(Some(path)) => return self.end_for(&path),
                    Err(failure) => return self.trip(failure),
                }
            }
        };
        thread::scope(|scope| {
            // A signal that is meant for the cell must not find a thread that takes it.
            let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
            if let Err(error) = thread::Builder::new().spawn_scoped(scope, watch) {
                self.trip(Failure::io("start", "a thread")(error));
            }
            let _ = mask.and_then(|mask| mask.thread_set_mask());
            let result = cell();
            drop(running);
            result
        })
    }

    fn end_for(&self, path: &Path) {
        let message = format!(
            "the cell was ended: {} is hidden, but was made or replaced during the run, so the cell may have read it",
            near(path)
        );
        self.trip(
            Failure::new(Cause::Policy, message)
                .hint("with `wall = \"namespaces\"`, such a file stays hidden"),
        );
        // The run ends either way.
        let _ = self
            .record(&Event::Kill { pattern: "hide".into(), subject: path.display().to_string() });
    }
}
