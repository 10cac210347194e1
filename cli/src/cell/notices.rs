//! Tells the user what the cell was refused while it runs.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};

use toolcell_executor::{Decision, NetworkObserver, Verdict};

use crate::output;

/// A cell can try any number of hosts.
const MOST: usize = 20;

pub(crate) struct Notices {
    /// A private terminal's screen is the cell's, so there they wait for its end.
    are_deferred: bool,
    given: Mutex<Vec<Vec<String>>>,
}

impl Notices {
    pub(crate) fn new(are_deferred: bool) -> Self {
        Self { are_deferred, given: Mutex::default() }
    }

    pub(crate) fn observer(self: &Arc<Self>) -> Arc<NetworkObserver> {
        let notices = Arc::clone(self);
        Arc::new(move |decision| {
            notices.of_network(decision);
            ControlFlow::Continue(())
        })
    }

    fn of_network(&self, decision: &Decision) {
        if decision.verdict != Verdict::Allowed {
            let hint = decision.hint().map(|hint| format!("hint: {hint}"));
            self.give([format!("warning: {decision}")].into_iter().chain(hint).collect());
        }
    }

    /// Each is given once.
    fn give(&self, mut lines: Vec<String>) {
        let mut given = self.given.lock().unwrap_or_else(PoisonError::into_inner);
        if given.len() > MOST || given.contains(&lines) {
            return;
        }
        if given.len() == MOST {
            lines = vec!["warning: further refusals are not shown".into()];
        }
        if !self.are_deferred {
            output::say(&lines);
        }
        given.push(lines);
    }

    pub(crate) fn finish(&self) {
        if self.are_deferred {
            output::say(self.given.lock().unwrap_or_else(PoisonError::into_inner).concat());
        }
    }
}
