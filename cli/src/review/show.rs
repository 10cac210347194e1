//! Describes a run's changes.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::Run;
use super::apply::conflicts;
use super::scan::Change;
use crate::failure::Failure;
use crate::hold::{self, Held};
use crate::output::{count, size};
use crate::workspace::place::{Kind, Place, Stamp};

const LARGEST_DIFFED: u64 = 1 << 20;
/// Once a report's diffs have this many lines or bytes, the other files are only listed.
const MOST_LINES: usize = 1_000_000;
const MOST_BYTES: usize = 64 << 20;

#[derive(Serialize)]
pub(crate) struct Report {
    run: String,
    changes: Vec<Entry>,
    conflicts: Vec<String>,
    /// How many diffs found no room.
    #[serde(skip)]
    left_out: usize,
}

#[derive(Serialize)]
struct Entry {
    #[serde(skip)]
    on_host: PathBuf,
    path: String,
    change: &'static str,
    before: Option<String>,
    after: Option<String>,
    held_back: Option<String>,
    git_internal: bool,
    diff: Vec<String>,
}

impl Report {
    pub(crate) fn of(run: &Run, with_diffs: bool) -> Result<Self, Failure> {
        let changes = run.changes()?;
        let name = |path: &Path| {
            let inner = run.roots.first().and_then(|root| path.strip_prefix(root).ok());
            inner.unwrap_or(path).display().to_string()
        };
        let entry = |change: &Change| Entry {
            on_host: change.path(run),
            path: name(&change.path(run)),
            change: verb(change.before, change.after),
            before: change.before.map(summary),
            after: change.after.map(summary),
            held_back: change.held.clone(),
            git_internal: change.held.is_none() && is_bookkeeping(change),
            diff: Vec::new(),
        };
        let mut entries: Vec<_> = changes.iter().map(entry).collect();
        Ok(Self {
            left_out: if with_diffs { add_diffs(run, &changes, &mut entries) } else { 0 },
            run: run.id.clone(),
            changes: entries,
            conflicts: conflicts(run, &changes)?.iter().map(|path| name(path)).collect(),
        })
    }

    /// Describes `entries` of the store `id`, in the workspace at `root`.
    pub(crate) fn of_held(id: String, root: &Path, entries: &[hold::Entry]) -> Self {
        let name = |entry: &hold::Entry| {
            entry.path().strip_prefix(root).unwrap_or(entry.path()).display().to_string()
        };
        let mut room = MOST_LINES;
        let describe = |entry: &hold::Entry| {
            let sides = [entry.shown_before(), entry.after()];
            let [before, after] =
                sides.each_ref().map(|it| it.symlink_metadata().ok().as_ref().map(Stamp::of));
            let side = |path: &Path, stamp| {
                text("/".as_ref(), path.strip_prefix("/").unwrap_or(path), stamp)
            };
            let is_shown = room > 0 && !(entry.about.is_hidden && before.is_some());
            let diff = if is_shown {
                lines_between(side(&sides[0], before), side(&sides[1], after))
            } else {
                Vec::new()
            };
            room = room.saturating_sub(diff.len());
            Entry {
                on_host: entry.path().into(),
                path: name(entry),
                change: verb(before, after),
                before: before.map(summary),
                after: after.map(summary),
                held_back: None,
                git_internal: false,
                diff,
            }
        };
        let changes = entries.iter().map(describe).collect();
        let conflicts = entries.iter().filter(|it| Held::check(it).is_err()).map(name).collect();
        Self { run: id, changes, conflicts, left_out: 0 }
    }

    /// Notes that the changes to `paths` were not held back after all.
    pub(crate) fn release(&mut self, paths: &BTreeSet<PathBuf>) {
        for entry in self.changes.iter_mut().filter(|it| paths.contains(&it.on_host)) {
            entry.held_back = None;
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let (internal, plain): (Vec<_>, Vec<_>) =
            self.changes.iter().partition(|entry| entry.git_internal);
        let mut lines = Vec::new();
        for entry in plain {
            let states: Vec<_> = entry.before.iter().chain(&entry.after).cloned().collect();
            lines.push(format!("{} {} ({})", entry.change, entry.path, states.join(" -> ")));
            lines.extend(entry.diff.iter().map(|line| format!("  {}", line.replace('\t', "    "))));
        }
        if !internal.is_empty() {
            lines.push(format!("{} to git's own files", count(internal.len(), "change")));
        }
        if self.left_out > 0 {
            lines.push(format!("warning: no room for {}", count(self.left_out, "diff")));
        }
        lines.extend(self.held_back());
        lines.extend(self.conflicts.iter().map(|path| format!("conflict: you changed {path}")));
        lines
    }

    pub(crate) fn held_back(&self) -> impl Iterator<Item = String> {
        self.changes.iter().filter_map(|entry| {
            Some(format!("held back {}: {}", entry.path, entry.held_back.as_ref()?))
        })
    }
}

/// Returns how many found no room. Edits go first, then small files, so that a build's output
/// cannot crowd out a change to the sources.
fn add_diffs(run: &Run, changes: &[Change], entries: &mut [Entry]) -> usize {
    let mut wanted: Vec<_> = changes.iter().zip(entries).collect();
    wanted.retain(|(change, entry)| !entry.git_internal && !change.is_hidden);
    wanted.sort_by_key(|(change, _)| {
        let is_edit = change.before.is_some() && change.after.is_some();
        (!is_edit, change.after.is_none(), change.after.map(|stamp| stamp.size))
    });
    let (mut lines, mut bytes, mut left_out) = (0, 0, 0);
    for (change, entry) in wanted {
        if lines < MOST_LINES && bytes < MOST_BYTES {
            entry.diff = diff(run, change);
            lines += entry.diff.len();
            bytes += entry.diff.iter().map(String::len).sum::<usize>();
        } else {
            entry.diff = vec!["(not shown: the other diffs are too long)".into()];
            left_out += 1;
        }
    }
    left_out
}

/// Whether it is what any commit does in git's folder. What can lose history or move a branch is not.
fn is_bookkeeping(change: &Change) -> bool {
    let Some(path) = change.in_git().filter(|_| change.after.is_some()) else { return false };
    if path.starts_with("objects") {
        return change.before.is_none() && !path.starts_with("objects/info");
    }
    let names_a_commit =
        path.starts_with("refs") || path.ends_with("HEAD") || path.ends_with("packed-refs");
    !names_a_commit || path.iter().any(|name| name == "logs")
}

fn verb(before: Option<Stamp>, after: Option<Stamp>) -> &'static str {
    match (before, after) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ => "changed",
    }
}

fn summary(stamp: Stamp) -> String {
    match stamp.kind {
        Kind::File => format!("file {:03o}, {}", stamp.mode, size(stamp.size)),
        Kind::Folder => format!("folder {:03o}", stamp.mode),
        Kind::Link => "link".into(),
        Kind::Special => "special file".into(),
    }
}

/// One side of a diff, or why there is none.
fn text(root: &Path, inner: &Path, stamp: Option<Stamp>) -> Result<String, &'static str> {
    let place = || Place::at(root, inner);
    match stamp.map(|stamp| (stamp.kind, stamp.size)) {
        Some((Kind::File, size)) if size > LARGEST_DIFFED => Err("too large to show"),
        Some((Kind::File, _)) => {
            let mut bytes = Vec::new();
            let read =
                place().and_then(|it| it.read()?.take(LARGEST_DIFFED).read_to_end(&mut bytes));
            read.map_err(|_| "unreadable")?;
            String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("binary")
        }
        Some((Kind::Link, _)) => {
            let target = place().and_then(|it| it.path.read_link()).map_err(|_| "unreadable")?;
            Ok(format!("link to {}\n", target.display()))
        }
        _ => Ok(String::new()),
    }
}

fn diff(run: &Run, change: &Change) -> Vec<String> {
    let (root, inner) = (&run.roots[change.layer], change.inner());
    // The new side is shown even if the user has since removed the old one.
    let old =
        text(root, inner, crate::workspace::place::stamp(root, inner).unwrap_or(change.before));
    lines_between(old, text(&run.upper(change.layer), inner, change.after))
}

fn lines_between(old: Result<String, &str>, new: Result<String, &str>) -> Vec<String> {
    match (old, new) {
        (Ok(old), Ok(new)) => {
            // Past the timeout the diff is longer than need be, and still right.
            let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
            diff.unified_diff().to_string().split_terminator('\n').map(String::from).collect()
        }
        (Err(reason), _) | (_, Err(reason)) => vec![format!("({reason})")],
    }
}
