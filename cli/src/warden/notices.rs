//! Tells what the cell was refused while it runs.

use std::sync::{Mutex, MutexGuard};

use toolcell_executor::{Decision, Verdict};

use super::Elicit;
use crate::mutex::lock;
use crate::output;

/// A cell can try any number of hosts.
const MOST: usize = 20;

/// Who is at the other end of a run.
#[derive(Clone)]
pub(crate) enum Audience {
    /// Whoever reads standard error.
    Streams,
    /// A person, at a terminal that the cell has a private one for.
    Terminal,
    /// An agent, whose client may be able to ask its user.
    Agent(Elicit),
}

pub(super) struct Notices {
    /// Otherwise they wait: a private terminal's screen is the cell's.
    are_prompt: bool,
    given: Mutex<Vec<Vec<String>>>,
}

impl Notices {
    pub(super) fn new(audience: &Audience) -> Self {
        Self { are_prompt: matches!(audience, Audience::Streams), given: Mutex::default() }
    }

    fn given(&self) -> MutexGuard<'_, Vec<Vec<String>>> {
        lock(&self.given)
    }

    pub(super) fn of_network(&self, decision: &Decision) {
        if decision.verdict == Verdict::Allowed {
            return;
        }
        let hint = decision.hint().map(|hint| format!("hint: {hint}"));
        self.give([format!("warning: {decision}")].into_iter().chain(hint).collect());
    }

    /// Each is given once.
    pub(super) fn give(&self, mut lines: Vec<String>) {
        let mut given = self.given();
        if given.len() > MOST || given.contains(&lines) {
            return;
        }
        if given.len() == MOST {
            lines = vec!["warning: further refusals are not shown".into()];
        }
        if self.are_prompt {
            output::say(&lines);
        }
        given.push(lines);
    }

    pub(super) fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.given()).concat()
    }

    pub(super) fn finish(&self) {
        if !self.are_prompt {
            output::say(self.take());
        }
    }
}
