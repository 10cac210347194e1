//! Turns layers into a list of changes. It looks only at the paths that the layers touch.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Run;
use super::guard::Judge;
use crate::failure::{Cause, Failure};
use crate::workspace::place::{Kind, Place, Stamp, chmod, hold_the_same, is_folder, stamp};

pub(super) const MOST_PATHS: usize = 2_000_000;
/// Each path is reached name by name, so a tree's cost grows with the square of its depth.
const DEEPEST: usize = 256;

#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    pub(super) layer: usize,
    inner: OsString,
    pub(super) before: Option<Stamp>,
    pub(super) after: Option<Stamp>,
    /// Why it is never applied.
    pub(super) held: Option<String>,
    pub(super) is_hidden: bool,
    /// Whether the host changed the path during the run.
    pub(super) is_contested: bool,
}

impl Change {
    pub(super) fn inner(&self) -> &Path {
        self.inner.as_ref()
    }

    pub(super) fn path(&self, run: &Run) -> PathBuf {
        run.roots[self.layer].join(&self.inner)
    }

    /// Its path inside git's own folder, if it is there.
    pub(super) fn in_git(&self) -> Option<&Path> {
        if self.layer > 0 { Some(self.inner()) } else { self.inner().strip_prefix(".git").ok() }
    }

    /// Whether the workspace, which has `now` there, already has the result.
    pub(super) fn is_done(&self, run: &Run, now: Option<Stamp>) -> bool {
        let (Some(now), Some(after)) = (now, self.after) else { return now == self.after };
        let same = || -> io::Result<bool> {
            let new = Place::at(&run.upper(self.layer), self.inner())?;
            Ok(hold_the_same(&new.path, &Place::at(&run.roots[self.layer], self.inner())?.path))
        };
        (now.kind, now.mode) == (after.kind, after.mode)
            && (matches!(now.kind, Kind::Folder | Kind::Special)
                || (now.size == after.size && same().unwrap_or(false)))
    }
}

/// A path to look at.
struct Visit {
    inner: PathBuf,
    /// Whether the layer has a folder above it.
    is_layered: bool,
    /// Whether a folder above it was deleted, or replaced as a whole.
    is_replaced: bool,
    /// Whether the host moved a folder above it into place, which leaves the times below as they were.
    is_moved: bool,
}

pub(super) fn scan(run: &Run, most_paths: usize) -> Result<Vec<Change>, Failure> {
    let (judge, mut changes) = (run.judge()?, Vec::new());
    let mut visited = 0;
    for (layer, root) in run.roots.iter().enumerate() {
        let upper = run.upper(layer);
        let names = chmod(&upper, 0o700).and_then(|()| Place::at(&upper, "".as_ref())?.names());
        let visit = |name| Visit {
            inner: PathBuf::from(name),
            is_layered: true,
            is_replaced: false,
            is_moved: false,
        };
        let mut pending: Vec<_> =
            names.map_err(Failure::io("read", &upper))?.into_iter().map(visit).collect();
        while let Some(visit) = pending.pop() {
            visited += 1;
            if visited + pending.len() > most_paths {
                let message = format!("run {} touches more than {most_paths} paths", run.id);
                let hint = format!(
                    "copy what you need from {}, and drop the run with `--discard`",
                    upper.display()
                );
                return Err(Failure::new(Cause::Fault, message).hint(hint));
            }
            let found = look(run, &judge, layer, &visit, &mut pending);
            changes.extend(found.map_err(|error| {
                Failure::io("compare", root.join(&visit.inner))(error)
                    .hint("let yourself into its folders with `chmod u+rx`")
            })?);
        }
    }
    changes.sort_by(|a, b| (a.layer, a.inner()).cmp(&(b.layer, b.inner())));
    spread_holds(run, &mut changes);
    Ok(changes)
}

/// What the layer has at a path, which for a whiteout is nothing. The owner is let into it.
fn layered(upper: &Path, inner: &Path) -> io::Result<Option<Stamp>> {
    let place = Place::at(upper, inner)?;
    let found = match place.path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        found => found?,
    };
    if found.file_type().is_char_device() && found.rdev() == 0 {
        return Ok(None);
    }
    let needed = if found.is_dir() { 0o500 } else { 0o400 };
    if !found.is_symlink() && found.mode() & needed != needed {
        chmod(&place.path, found.mode() | needed)?;
    }
    Ok(Some(Stamp::of(&found)))
}

fn look(
    run: &Run,
    judge: &Judge,
    layer: usize,
    visit: &Visit,
    pending: &mut Vec<Visit>,
) -> io::Result<Option<Change>> {
    let (root, upper, inner) = (&run.roots[layer], run.upper(layer), &visit.inner);
    let after = if visit.is_layered { layered(&upper, inner)? } else { None };
    let before = stamp(root, inner)?;
    let is_hidden = judge.hides(&root.join(inner), is_folder(before.or(after)));
    let (mut names, mut is_replaced) = (BTreeSet::new(), true);
    let is_too_deep = inner.iter().count() > DEEPEST;
    if is_folder(after) && !is_too_deep {
        let place = Place::at(&upper, inner)?;
        let opaque = xattr::get(&place.path, "user.overlay.opaque")?;
        is_replaced = visit.is_replaced || opaque.is_some_and(|value| value == b"y");
        names.extend(place.names()?);
    }
    if is_replaced && is_folder(before) && !is_hidden && !is_too_deep {
        names.extend(Place::at(root, inner)?.names()?);
    }
    let is_layered = is_folder(after);
    let is_moved =
        visit.is_moved || before.is_some_and(|it| it.may_have_moved_since(run.start.time));
    pending.extend(names.iter().map(|name| Visit {
        inner: inner.join(name),
        is_layered,
        is_replaced,
        is_moved,
    }));

    let kind = after.map(|after| after.kind);
    let held = match kind {
        _ if is_hidden => Some("hidden"),
        _ if judge.protects(layer, inner, kind) => Some("protected"),
        _ if is_too_deep => Some("nested too deep"),
        Some(Kind::Special) => Some("a device, FIFO or socket"),
        _ => None,
    };
    let is_new = before.is_some_and(|before| before.changed >= run.start.time);
    let change = Change {
        layer,
        inner: inner.into(),
        before,
        after,
        held: held.map(String::from),
        is_hidden,
        is_contested: is_new || (visit.is_moved && before.is_some()),
    };
    // An old file that was moved into a replaced folder shows only in that folder's time.
    let is_doubtful = is_new && is_replaced && is_folder(before);
    Ok((is_doubtful || is_too_deep || !change.is_done(run, before)).then_some(change))
}

/// A folder stays while it holds something that stays, and nothing is made in one that is not.
fn spread_holds(run: &Run, changes: &mut [Change]) {
    let mut needed = HashSet::new();
    for change in changes.iter().filter(|change| change.held.is_some() && change.before.is_some()) {
        needed.extend(change.path(run).ancestors().skip(1).map(Path::to_owned));
    }
    let mut unmade = HashSet::new();
    for change in changes {
        let path = change.path(run);
        if !is_folder(change.after) && needed.contains(&path) {
            change.held.get_or_insert("holds something that is held back".into());
        } else if path.parent().is_some_and(|parent| unmade.contains(parent)) {
            change.held.get_or_insert("its folder is held back".into());
        }
        if change.held.is_some() && !is_folder(change.before) {
            unmade.insert(path);
        }
    }
}
