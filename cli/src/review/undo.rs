//! Takes an apply back, whole or interrupted. The run then waits again.

use std::io;

use super::apply::describe;
use super::change::Change;
use super::hand_over::take_back;
use super::layer::remove_tree;
use super::pass::{Pass, Way};
use super::run::{APPLIED, APPLYING, CLOSING, UNDOING, UNKEPT};
use super::{Run, State};
use crate::failure::{Cause, Failure};
use crate::hold::Shelf;
use crate::workspace::place::{Kind, Place, if_present, is_folder, stamp};

pub(crate) fn undo(run: &Run, shelf: &Shelf) -> Result<(), Failure> {
    if matches!(run.state(), State::Running | State::Waiting) {
        return Err(run.busy());
    }
    if run.has(APPLYING) {
        if !run.has(Way::Apply.log()) || run.has(UNKEPT) {
            let message =
                format!("an older toolcell has begun to apply run {}, and kept no copies", run.id);
            return Err(Failure::new(Cause::Finding, message).hint("finish it with `--apply`"));
        }
        restore(run, shelf)?;
    }
    for name in [APPLIED, CLOSING, APPLYING, Way::Apply.log(), Way::Undo.log()] {
        run.remove(name)?;
    }
    for replaced in (0..run.roots.len()).map(|layer| run.replaced(layer)) {
        if_present(remove_tree(&replaced)).map_err(Failure::io("remove", replaced))?;
    }
    run.remove(UNDOING)
}

fn restore(run: &Run, shelf: &Shelf) -> Result<(), Failure> {
    let (mut changes, mut applied) = (run.changes()?, Pass::open(run, Way::Apply)?);
    let state = run.state();
    for change in changes.iter().filter(|it| applied.journal.has(it)) {
        open_folder(run, change).map_err(Failure::io("open", change.path(run)))?;
    }
    if state == State::Applying {
        applied.recover(&mut changes)?;
    }
    let invert = |change| {
        inverse(&applied, change).map_err(Failure::io("inspect", change.path(run))).transpose()
    };
    let mut steps = changes.iter().filter_map(invert).collect::<Result<Vec<_>, _>>()?;
    let mut pass = Pass::open(run, Way::Undo)?;
    if state == State::Undoing {
        pass.recover(&mut steps)?;
    }
    let mut found = pass.conflicts(&steps, |_| true)?;
    if found.is_empty() {
        run.mark(UNDOING)?;
        take_back(shelf, run, &changes)?;
        found = pass.carry_out(&steps)?;
    }
    if !found.is_empty() {
        return Err(Failure::new(
            Cause::Finding,
            format!("you have changed files since run {} was applied", run.id),
        )
        .details(describe(&found))
        .hint("move your versions aside and undo again"));
    }
    let mut waiting = Vec::new();
    for mut change in changes {
        if pass.journal.has(&change) {
            (change.before, change.is_contested, change.may_be_gone) =
                (pass.journal.result(&change), false, false);
        }
        change.is_named = false;
        // The user may have deleted an applied file of which the layer had no copy.
        let own = stamp(&run.upper(change.layer), change.inner())
            .map_err(Failure::io("inspect", change.path(run)))?;
        waiting.extend((change.after.is_none() || own.is_some()).then_some(change));
    }
    run.save_changes(&waiting)
}

/// Lets the owner into a folder that the apply has closed.
fn open_folder(run: &Run, change: &Change) -> io::Result<()> {
    let root = &run.roots[change.layer];
    match stamp(root, change.inner())? {
        Some(now) if now.kind == Kind::Folder && now.mode & 0o500 != 0o500 => {
            Place::at(root, change.inner())?.set_folder_mode(now.mode | 0o700)
        }
        _ => Ok(()),
    }
}

/// The change that takes `change` back, if the apply has got to it.
fn inverse(applied: &Pass, change: &Change) -> io::Result<Option<Change>> {
    let run = applied.run;
    if change.is_touch || !applied.journal.has(change) && !applied.has_kept(change) {
        return Ok(None);
    }
    let mut after = stamp(&run.replaced(change.layer), change.inner())?;
    // The copy's own mode may be wider. Without a `before`, a folder is there only for what it holds.
    match (&mut after, change.before) {
        (Some(kept), Some(before)) if kept.kind == before.kind => {
            kept.mode = if kept.kind == Kind::Folder || before.mode & 0o400 == 0 {
                before.mode
            } else {
                kept.mode
            };
        }
        _ => after = after.filter(|it| it.kind != Kind::Folder),
    }
    let before = applied.journal.result(change);
    if is_folder(change.before) && after.is_none() && is_folder(before) {
        return Ok(None);
    }
    Ok(Some(Change {
        layer: change.layer,
        inner: change.inner.clone(),
        before,
        after,
        digest: change.digest_in(run, &run.upper(change.layer)),
        may_be_gone: true,
        ..Change::default()
    }))
}
