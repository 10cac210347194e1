//! What a change of manifest and lock grants, widest first.

mod pins;
mod policy;
mod render;
pub(crate) mod rules;
mod side;

use std::collections::BTreeSet;

use serde::Serialize;
use toolcell_builder::{Contents, Mark};

pub(crate) use side::Side;

/// How much a change matters, from most to least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Group {
    /// The agent can run something that it could not.
    Programs,
    /// It can reach something that it could not.
    Policy,
    /// The closure holds other bytes.
    Pins,
    /// It has less.
    Narrower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Added,
    Changed,
    Removed,
}

/// One line of a report.
#[derive(Debug, Serialize)]
struct Change {
    group: Group,
    action: Action,
    /// One word: `tool`, `library`, `mount`.
    kind: String,
    subject: String,
    marks: BTreeSet<Mark>,
    detail: String,
}

impl Change {
    fn new(group: Group, action: Action, kind: &str, subject: &str) -> Self {
        let (kind, subject) = (kind.into(), subject.into());
        Self { group, action, kind, subject, marks: BTreeSet::new(), detail: String::new() }
    }

    fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    fn marks(self, marks: &BTreeSet<Mark>) -> Self {
        Self { marks: marks.clone(), ..self }
    }

    fn is_same_tool(&self, other: &Self) -> bool {
        (self.kind.as_str(), other.kind.as_str()) == (TOOL, TOOL)
            && (&self.subject, self.action) == (&other.subject, other.action)
    }
}

const TOOL: &str = "tool";

/// Marked programs lead, since each stands for many. Otherwise the order stays as it is.
fn widest_first(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_by_key(|change| {
        (change.group, change.group == Group::Programs && change.marks.is_empty())
    });
    changes
}

/// How one side differs from another.
#[derive(Serialize)]
pub(crate) struct Report<'a> {
    /// `None` if there was no manifest.
    old: Option<&'a Side>,
    new: &'a Side,
    changes: Vec<Change>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(old: Option<&'a Side>, new: &'a Side) -> Self {
        let old_contents = old.and_then(|old| old.contents.as_ref());
        let mut of_locks = match (old_contents, &new.contents) {
            (None, Some(new)) if old.is_some() => pins::first_pins(new),
            (old, Some(new)) => pins::compare(old, new),
            (Some(_), None) => vec![
                Change::new(Group::Pins, Action::Removed, "lock", "every pin")
                    .detail("the next command pins whatever it finds"),
            ],
            (None, None) => Vec::new(),
        };
        let nothing = toolcell_builder::Grants::default();
        let mut changes = policy::compare(old.map_or(&nothing, |old| &old.grants), &new.grants);
        for change in &mut changes {
            // The manifest has a tool's source, and the lock its program: one line tells both.
            if let Some(index) = of_locks.iter().position(|pin| pin.is_same_tool(change)) {
                let pin = of_locks.remove(index);
                change.marks = pin.marks;
                change.detail = match change.detail.as_str() {
                    policy::FROM_BASE => pin.detail,
                    source => format!("{source}; {}", pin.detail),
                };
            }
        }
        changes.extend(of_locks);
        Self { old, new, changes: widest_first(changes) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        render::text(&self.changes)
    }

    pub(crate) fn markdown(&self) -> Vec<String> {
        render::markdown(&self.changes, &self.caveats())
    }

    /// Why the report may not be the whole story.
    pub(crate) fn caveats(&self) -> Vec<String> {
        let sides = self.old.into_iter().map(|old| ("old", old)).chain([("new", self.new)]);
        sides.filter_map(|(which, side)| side.caveat(which)).collect()
    }
}

/// How a lock has changed, as lines of text. There are none if it pins the same.
pub(crate) fn between_locks(old: &Contents, new: &Contents) -> Vec<String> {
    render::text(&widest_first(pins::compare(Some(old), new)))
}
