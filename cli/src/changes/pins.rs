//! Compares what two locks pin.

use std::collections::BTreeMap;

use toolcell_builder::{ClosurePath, Contents, Name, Part, PartKind};

use super::{Action, Change, Group, TOOL};
use crate::output::size;

/// A lock's contents, ready for looking things up.
#[derive(Default)]
struct Index<'a> {
    tools: BTreeMap<&'a Name, &'a Part>,
    /// A tree can share its path with a file or link.
    parts: BTreeMap<(&'a ClosurePath, bool), &'a Part>,
}

impl<'a> Index<'a> {
    fn of(contents: &'a Contents) -> Self {
        let slot = |part: &'a Part| ((&part.path, part.kind == PartKind::Tree), part);
        let parts: BTreeMap<_, _> = contents.parts.iter().map(slot).collect();
        let tools = contents.tools.iter();
        let tools = tools.filter_map(|(name, path)| Some((name, *parts.get(&(path, false))?)));
        Self { tools: tools.collect(), parts }
    }

    fn is_tool(&self, part: &Part) -> bool {
        self.tools.values().any(|tool| *tool == part)
    }
}

pub(super) fn compare(old: Option<&Contents>, new: &Contents) -> Vec<Change> {
    let (before, after) = (old.map(Index::of).unwrap_or_default(), Index::of(new));
    let mut changes = tools(&before, &after);
    let mut of_parts = Vec::new();
    for (slot, part) in &after.parts {
        let change = match before.parts.get(slot) {
            Some(old) => altered(old, part),
            // The tool's own line has told of it.
            None if after.is_tool(part) => None,
            None if part.kind == PartKind::Program => {
                Some(whole(Group::Programs, Action::Added, part))
            }
            None => Some(whole(Group::Pins, Action::Added, part)),
        };
        of_parts.extend(change.map(|change| (part.kind, change)));
    }
    for (slot, part) in &before.parts {
        if !after.parts.contains_key(slot) && !before.is_tool(part) {
            of_parts.push((part.kind, whole(Group::Narrower, Action::Removed, part)));
        }
    }
    of_parts.sort_by_key(|(kind, _)| *kind);
    changes.extend(of_parts.into_iter().map(|(_, change)| change));
    changes.extend(closure(old, new));
    changes
}

/// The pins of a manifest that had none. Its tools may have been there all along, so only the
/// manifests can tell what is new.
pub(super) fn first_pins(new: &Contents) -> Vec<Change> {
    let changes = compare(None, new).into_iter();
    changes.map(|change| Change { group: Group::Pins, ..change }).collect()
}

fn tools(before: &Index, after: &Index) -> Vec<Change> {
    let tool = |group, action, name: &Name, part: &Part| {
        Change::new(group, action, TOOL, name.as_ref()).marks(&part.marks).detail(format!(
            "{}, {}",
            origin(part),
            size(part.size)
        ))
    };
    let present = after.tools.iter().filter_map(|(name, part)| match before.tools.get(name) {
        None => Some(tool(Group::Programs, Action::Added, name, part)),
        Some(old) if old.path == part.path => None,
        Some(old) => Some(tool(Group::Programs, Action::Changed, name, part).detail(format!(
            "{} -> {}",
            origin(old),
            origin(part)
        ))),
    });
    let gone = before.tools.iter().filter(|(name, _)| !after.tools.contains_key(*name));
    present
        .chain(gone.map(|(name, part)| tool(Group::Narrower, Action::Removed, name, part)))
        .collect()
}

fn origin(part: &Part) -> String {
    match (&part.origin, &part.target) {
        (Some(origin), _) => origin.clone(),
        (None, target) => format!("to {}", target.as_deref().unwrap_or_default()),
    }
}

fn about(group: Group, action: Action, part: &Part) -> Change {
    Change::new(group, action, &part.kind.to_string(), &part.path.to_string()).marks(&part.marks)
}

/// A part that has come or gone.
fn whole(group: Group, action: Action, part: &Part) -> Change {
    let origin = Some(origin(part)).filter(|origin| *origin != format!("host:{}", part.path));
    let size = part.target.is_none().then(|| size(part.size));
    let reason = part.reasons.first().filter(|_| part.kind == PartKind::Program).cloned();
    let facts: Vec<_> = [origin, size, reason].into_iter().flatten().collect();
    about(group, action, part).detail(facts.join(", "))
}

/// A part at the same path. Other reasons alone are no change: they grant nothing.
fn altered(old: &Part, new: &Part) -> Option<Change> {
    let marks = |part: &Part| match part.marks.iter().map(ToString::to_string).collect::<Vec<_>>() {
        marks if marks.is_empty() => "unmarked".into(),
        marks => marks.join(" and "),
    };
    let hash = |part: &Part| part.sha256.map_or("no hash".into(), |hash| format!("{hash:.12}"));
    let facts = [
        (old.kind != new.kind, old.kind.to_string(), new.kind.to_string()),
        (old.marks != new.marks, marks(old), marks(new)),
        (origin(old) != origin(new), origin(old), origin(new)),
        (old.sha256 != new.sha256, hash(old), hash(new)),
        (size(old.size) != size(new.size), size(old.size), size(new.size)),
    ];
    let facts = facts.into_iter().filter(|(differs, ..)| *differs);
    let facts: Vec<_> = facts.map(|(_, old, new)| format!("{old} -> {new}")).collect();
    let runs_more =
        new.kind == PartKind::Program && (old.kind != new.kind || !new.marks.is_subset(&old.marks));
    let group = if runs_more { Group::Programs } else { Group::Pins };
    (!facts.is_empty()).then(|| about(group, Action::Changed, new).detail(facts.join(", ")))
}

/// The digest also covers what no part shows, such as the loader's cache.
fn closure(old: Option<&Contents>, new: &Contents) -> Option<Change> {
    let total = |contents: &Contents| size(super::side::total_size(contents));
    let digest = format!("{:.19}", new.closure.to_string());
    let change = |action| Change::new(Group::Pins, action, "closure", &digest);
    match old {
        None => Some(change(Action::Added).detail(total(new))),
        Some(old) if old.closure == new.closure => None,
        Some(old) => {
            Some(change(Action::Changed).detail(format!("{} -> {}", total(old), total(new))))
        }
    }
}
