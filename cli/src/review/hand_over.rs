//! Gives a layer's changes to sensitive files to the held changes, when the rest is applied.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::Run;
use super::scan::Change;
use crate::failure::Failure;
use crate::hold::{About, Held, Shelf};
use crate::workspace::place::{Kind, Place, is_folder, stamp};

pub(super) struct HandOver {
    held: Held,
    /// The files that were handed over, and the folders that are held back for their sake.
    files: BTreeSet<PathBuf>,
    folders: Vec<(PathBuf, bool)>,
}

impl HandOver {
    /// An apply that `is_resumed` has copied the files already.
    pub(super) fn begin(
        shelf: &Shelf,
        run: &Run,
        changes: &[Change],
        is_resumed: bool,
    ) -> Result<Self, Failure> {
        let mut held = shelf
            .open(&run.start.guard.store.clone().unwrap_or_else(|| Shelf::id_for("".as_ref())))?;
        let (judge, mut files, mut folders) = (run.judge()?, BTreeSet::new(), Vec::new());
        for change in changes {
            let (path, inner) = (change.path(run), change.inner());
            let failed = Failure::io("keep the change to", &path);
            // The layer's commits are a cell's, and must not pass for the user's.
            if let Some(folder) = path.ancestors().find(|it| {
                it.ends_with(".git") || change.layer > 0 && *it == run.roots[change.layer]
            }) {
                held.begin_history(folder).map_err(Failure::io("note the refs of", folder))?;
            }
            if change.held.is_none() || change.is_hidden {
                continue;
            }
            if is_folder(change.after) || change.after.is_none() && is_folder(change.before) {
                folders.push((path.clone(), change.after.is_some()));
            } else if let Some(sensitive) = judge.sensitive(change.layer, inner)
                && change.after.is_none_or(|it| it.kind != Kind::Special)
            {
                let take = || {
                    let source = change
                        .after
                        .map(|_| Place::at(&run.upper(change.layer), inner))
                        .transpose()?;
                    let is_contested = change.is_contested
                        || stamp(&run.roots[change.layer], inner)? != change.before;
                    held.take(About::new(&path, sensitive), source.as_ref(), is_contested)
                };
                if !is_resumed {
                    take().map_err(failed)?;
                }
                files.insert(path.clone());
            }
        }
        Ok(Self { held, files, folders })
    }

    /// Gives the workspace what is harmless, now that it has the run's commits. Returns the paths that
    /// were held back and have reached it after all, and whether any waits for review.
    pub(super) fn end(mut self) -> Result<(BTreeSet<PathBuf>, bool), Failure> {
        self.held.settle();
        self.held.end_history().map_err(Failure::io("note", "the run's commits"))?;
        let waiting: Vec<_> = self.held.changes().iter().map(|it| it.path().to_owned()).collect();
        let is_waiting = waiting.iter().any(|path| self.files.contains(path));
        self.files.retain(|path| !waiting.contains(path));
        for (folder, is_wanted) in self.folders.into_iter().rev() {
            let remove = || Place::of(&folder).and_then(|it| fs::remove_dir(&it.path)).is_ok();
            if if is_wanted { folder.is_dir() } else { remove() } {
                self.files.insert(folder);
            }
        }
        Ok((self.files, is_waiting))
    }
}
