//! Makes the workspace what the cell saw. Every step can be repeated, so a killed apply resumes.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::Run;
use super::hand_over::HandOver;
use super::scan::Change;
use crate::failure::{Cause, Failure, near};
use crate::hold::Shelf;
use crate::workspace::place::{Kind, Place, Stamp, is_folder, stamp};

/// The paths where applying would overwrite or delete something of the user's, sorted.
pub(super) fn conflicts(run: &Run, changes: &[Change]) -> Result<Vec<PathBuf>, Failure> {
    if run.closing_mark().exists() {
        return Ok(Vec::new());
    }
    let known: HashSet<_> = changes.iter().map(|change| change.path(run)).collect();
    let is_resumed = run.mark().exists();
    let mut found = Vec::new();
    for change in changes.iter().filter(|change| change.held.is_none()) {
        let (root, inner) = (&run.roots[change.layer], change.inner());
        let mut check = || -> io::Result<()> {
            let Some(now) = stamp(root, inner)? else {
                if change.after.is_some() {
                    for above in inner.ancestors().skip(1) {
                        let is_blocked =
                            stamp(root, above)?.is_some_and(|it| it.kind != Kind::Folder);
                        if is_blocked && !known.contains(&root.join(above)) {
                            found.push(root.join(above));
                        }
                    }
                }
                return Ok(());
            };
            let is_untouched = change.before.is_some_and(|before| match now.kind {
                Kind::Folder => before.kind == Kind::Folder,
                // Replacing one name of a hard link changes the time of the others.
                _ if is_resumed => before.is_like(now),
                _ => before == now,
            });
            if now.kind == Kind::Folder && !is_folder(change.after) {
                let names = Place::at(root, inner)?.names()?;
                let paths = names.iter().map(|name| change.path(run).join(name));
                found.extend(paths.filter(|path| !known.contains(path)));
            }
            let is_settled = if now.kind == Kind::Folder {
                is_folder(change.after) && (is_resumed || !change.is_contested)
            } else {
                change.is_done(run, Some(now)) || (is_resumed && is_locked_copy(change, now))
            };
            if !is_settled && (change.is_contested || !is_untouched) {
                found.push(change.path(run));
            }
            Ok(())
        };
        check().map_err(Failure::io("inspect", change.path(run)))?;
    }
    found.sort();
    found.dedup();
    Ok(found)
}

/// Whether `now` looks like the run's file, with a mode that bars its owner from comparing them.
fn is_locked_copy(change: &Change, now: Stamp) -> bool {
    let is_alike = |it: Stamp| (it.kind, it.mode, it.size) == (now.kind, now.mode, now.size);
    now.mode & 0o400 == 0 && change.after.is_some_and(is_alike)
}

/// Applies all that is not held back, or on a conflict nothing, and then removes the run. Returns the
/// sensitive paths that were harmless after all, and whether others wait for review.
pub(crate) fn apply(run: Run, shelf: &Shelf) -> Result<(BTreeSet<PathBuf>, bool), Failure> {
    let mut changes = run.changes()?;
    let conflicts = conflicts(&run, &changes)?;
    if !conflicts.is_empty() {
        let message = format!("you have changed files that run {} changes too", run.id);
        let is_in_git =
            |it: &Change| it.in_git().is_some() && conflicts.binary_search(&it.path(&run)).is_ok();
        let hint = if changes.iter().any(is_in_git) {
            "keep your commits with `git branch mine`, then move your versions aside and apply again; \
             git's index holds only what you staged. Or drop the run with `--discard`"
        } else {
            "move your versions aside and apply again, or drop the run with `--discard`"
        };
        return Err(Failure::new(Cause::Finding, message)
            .details(conflicts.iter().map(|path| format!("  {}", near(path))))
            .hint(hint));
    }
    let hand_over = HandOver::begin(shelf, &run, &changes, run.mark().exists())?;
    File::create(run.mark()).map_err(Failure::io("create", run.mark()))?;
    changes.retain(|change| change.held.is_none());
    let step = |change: &Change, action: fn(&Run, &Change) -> io::Result<()>| {
        action(&run, change).map_err(|error| {
            Failure::io("apply the change to", change.path(&run))(error)
                .hint("remove the cause and apply again: it goes on from here")
        })
    };
    if !run.closing_mark().exists() {
        changes.iter().rev().try_for_each(|change| step(change, clear))?;
        changes.iter().try_for_each(|change| step(change, make))?;
        File::create(run.closing_mark()).map_err(Failure::io("create", run.closing_mark()))?;
    }
    changes.iter().rev().try_for_each(|change| step(change, close))?;
    let ended = hand_over.end()?;
    run.discard().map(|()| ended)
}

/// Removes what is deleted, or what a rename cannot replace. Only empty folders go.
fn clear(run: &Run, change: &Change) -> io::Result<()> {
    let root = &run.roots[change.layer];
    let now = stamp(root, change.inner())?;
    if now.is_none() || (change.after.is_some() && is_folder(now) == is_folder(change.after)) {
        return Ok(());
    }
    Place::at(root, change.inner())?
        .alter(|path| if is_folder(now) { fs::remove_dir(path) } else { fs::remove_file(path) })
}

fn make(run: &Run, change: &Change) -> io::Result<()> {
    let Some(after) = change.after else { return Ok(()) };
    let (root, inner) = (&run.roots[change.layer], change.inner());
    let now = stamp(root, inner)?;
    if change.is_done(run, now) {
        return Ok(());
    }
    if now.is_none()
        && after.kind == Kind::File
        && change.before.is_some_and(|it| it.kind == Kind::File)
    {
        tracing::warn!("{} was gone, and is back in the run's version", near(&change.path(run)));
    }
    if after.kind == Kind::Folder {
        return make_folders(root, inner);
    }
    // The user may have moved a folder aside.
    make_folders(root, inner.parent().unwrap_or(inner))?;
    let source = Place::at(&run.upper(change.layer), inner)?;
    Place::at(root, inner)?.alter(|path| {
        // Its name is fixed, so that the next attempt removes what a killed one has left.
        let draft = path.with_file_name(format!(".toolcell-{}", run.id));
        let _ = fs::remove_file(&draft);
        let written = copy(&source, after, &draft).and_then(|()| fs::rename(&draft, path));
        written.inspect_err(|_| drop(fs::remove_file(&draft)))
    })
}

fn make_folders(root: &Path, inner: &Path) -> io::Result<()> {
    let mut folder = PathBuf::new();
    for name in inner {
        folder.push(name);
        if stamp(root, &folder)?.is_none() {
            Place::at(root, &folder)?.alter(|path| fs::create_dir(path))?;
        }
    }
    Ok(())
}

fn copy(source: &Place, stamp: Stamp, draft: &Path) -> io::Result<()> {
    if stamp.kind == Kind::Link {
        return symlink(source.path.read_link()?, draft);
    }
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
    io::copy(&mut source.read()?, &mut file)?;
    file.set_permissions(Permissions::from_mode(stamp.mode))?;
    // The layer, which is the only other copy, is about to go.
    file.sync_data()
}

/// A folder gets its mode last, as that may lock its owner out.
fn close(run: &Run, change: &Change) -> io::Result<()> {
    let Some(after) = change.after.filter(|after| after.kind == Kind::Folder) else {
        return Ok(());
    };
    match Place::at(&run.roots[change.layer], change.inner()) {
        // An earlier attempt has closed a folder above, and so this one before it.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        place => place?.set_folder_mode(after.mode),
    }
}
