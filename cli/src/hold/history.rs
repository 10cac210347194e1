//! Tells the user's history from what cells have added to it.
//!
//! Before a cell's first change in a repository, its refs are noted. When the last cell has ended,
//! each new target of a ref counts as a cell's for good, with all that can be reached only through
//! it. So a commit does not become the user's by waiting for the next run.
//!
//! - `open/`: the refs of each repository as they were before the cells that are running.
//! - `made`: the targets that cells have given refs. `since`: when the first was noted.
//! - `known`: targets of the user's that a cell has moved a ref away from.
//! - `seen/`: a mark for each state that the host has had at a path, before a cell's replaced it.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gix_hash::ObjectId;
use serde::{Deserialize, Serialize};
use toolcell_builder::Hash;

use super::files::{self, Content};
use super::store::{Locked, Shelf, lock_file};
use crate::git::{Blob, Commit, Objects, Repository};

/// How many commits one question may take.
const MOST_COMMITS: usize = 20_000;
/// In seconds. A commit that is this much older than the first of any cell's has none of those below it.
const CLOCK_SLACK: i64 = 30 * 24 * 3600;

/// Whoever uses it must have their turn.
pub(super) struct History {
    folder: PathBuf,
    /// Shared by all processes whose cells have made a change.
    presence: Option<Locked>,
}

#[derive(Serialize, Deserialize)]
struct Before {
    git_folder: OsString,
    tips: BTreeSet<String>,
}

fn ids<'a>(lines: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = ObjectId> {
    lines.into_iter().filter_map(|line| ObjectId::from_hex(line.as_bytes()).ok())
}

impl History {
    pub(super) fn of(shelf: &Shelf) -> Self {
        Self { folder: shelf.folder.join("history"), presence: None }
    }

    fn note_of(&self, git_folder: &Path) -> PathBuf {
        self.folder.join(format!("open/{}", Hash::of(git_folder.as_os_str().as_bytes())))
    }

    fn notes(&self) -> Vec<Before> {
        let files = fs::read_dir(self.folder.join("open")).into_iter().flatten().flatten();
        files.filter_map(|it| serde_json::from_slice(&fs::read(it.path()).ok()?).ok()).collect()
    }

    fn list(&self, name: &str) -> Vec<ObjectId> {
        ids(fs::read_to_string(self.folder.join(name)).unwrap_or_default().lines()).collect()
    }

    fn append(&self, name: &str, ids: impl IntoIterator<Item = ObjectId>) -> io::Result<()> {
        let text = ids.into_iter().fold(String::new(), |mut text, id| {
            let _ = write!(text, "\n{id}");
            text
        });
        File::options()
            .append(true)
            .create(true)
            .open(self.folder.join(name))?
            .write_all(text.as_bytes())
    }

    /// Notes the refs in `git_folder`, unless they are noted. A cell may change them from then on.
    pub(super) fn begin(&mut self, git_folder: &Path) -> io::Result<()> {
        if self.presence.is_none() {
            let file = lock_file(&self.folder.join("open/cells"))?;
            file.lock_shared()?;
            self.presence = Some(Locked(file));
        }
        let note = self.note_of(git_folder);
        if note.exists() {
            return Ok(());
        }
        let tips =
            Repository::in_folder(git_folder).tips().iter().map(ToString::to_string).collect();
        let before = serde_json::to_vec(&Before { git_folder: git_folder.into(), tips })?;
        files::write(&before[..], &note, 0o600, SystemTime::now())
    }

    pub(super) fn has_begun(&self) -> bool {
        self.presence.is_some()
    }

    /// Records what cells have added, and if no other is running, starts afresh.
    pub(super) fn end(&mut self) -> io::Result<()> {
        let Some(presence) = self.presence.take() else { return Ok(()) };
        self.record()?;
        if presence.0.try_lock().is_ok() {
            self.notes()
                .iter()
                .try_for_each(|it| files::remove(&self.note_of(it.git_folder.as_ref())))?;
        }
        Ok(())
    }

    /// Records the new targets of refs as cells'.
    pub(super) fn record(&self) -> io::Result<()> {
        for Before { git_folder, tips } in self.notes() {
            let repository = Repository::in_folder(git_folder.as_ref());
            let (before, now) =
                (ids(tips.iter().map(String::as_str)).collect::<BTreeSet<_>>(), repository.tips());
            if before == now {
                continue;
            }
            let (made, known) = (self.made(), HashSet::<_>::from_iter(self.list("known")));
            let mut new: HashSet<_> =
                now.difference(&before).filter(|it| !made.contains(*it)).copied().collect();
            if let Ok(objects) = repository.objects() {
                // A ref that was set back, or to a tag's commit, adds nothing.
                let oldest =
                    new.iter().filter_map(|id| objects.commit(*id)).map(|it| it.time).min();
                let is_late = |commit: &Commit| oldest.is_some_and(|time| commit.time >= time);
                for commit in self.users_commits(&repository, &objects, &made, &is_late) {
                    new.remove(&commit.id);
                }
                let roots = self.roots(&repository);
                new.retain(|id| !roots.contains(id));
            }
            if !new.is_empty() && !self.folder.join("since").exists() {
                fs::write(self.folder.join("since"), "")?;
            }
            self.append("made", new)?;
            let is_new = |id: &&ObjectId| !made.contains(*id) && !known.contains(*id);
            self.append("known", before.difference(&now).filter(is_new).copied())?;
        }
        Ok(())
    }

    fn made(&self) -> HashSet<ObjectId> {
        self.list("made").into_iter().collect()
    }

    /// Where the user's history starts. A clone has that of the repository that it was made from.
    fn roots(&self, repository: &Repository) -> Vec<ObjectId> {
        let notes = self.notes();
        let is_open = self.note_of(&repository.common).exists();
        let own = (!is_open).then(|| Repository::in_folder(&repository.common).tips());
        let noted = ids(notes.iter().flat_map(|it| &it.tips).map(String::as_str));
        own.into_iter().flatten().chain(noted).chain(self.list("known").into_iter().rev()).collect()
    }

    /// The user's commits, those nearest to a ref first. The walk goes on below those that `goes_on` picks.
    fn users_commits<'a>(
        &self,
        repository: &Repository,
        objects: &'a Objects,
        made: &'a HashSet<ObjectId>,
        goes_on: &'a dyn Fn(&Commit) -> bool,
    ) -> impl Iterator<Item = Commit> + 'a {
        let (mut pending, mut met) = (VecDeque::from(self.roots(repository)), HashSet::new());
        let next = move || loop {
            let id = pending.pop_front()?;
            let commit =
                (!made.contains(&id) && met.insert(id)).then(|| objects.commit(id)).flatten();
            if let Some(commit) = commit.filter(|it| !made.contains(&it.id)) {
                pending.extend(commit.parents.iter().filter(|_| goes_on(&commit)));
                return Some(commit);
            }
        };
        std::iter::from_fn(next).take(MOST_COMMITS)
    }

    /// Whether one of the user's commits has given `path` of a work tree this `state`.
    pub(super) fn is_users(
        &self,
        repository: &Repository,
        objects: &Objects,
        path: &Path,
        state: Option<Blob>,
    ) -> bool {
        let made = self.made();
        let since = self.folder.join("since").metadata().map_or(i64::MAX, |it| it.mtime());
        let has_it = |commit: &Commit| objects.find(commit, path).is_ok_and(|found| found == state);
        let mut tried = HashSet::new();
        // The user's commit on top of a cell's has that one's files, and says nothing for them.
        let mut has_brought_it = |mut commit: Commit| loop {
            if !tried.insert(commit.id) {
                return false;
            }
            if made.is_empty() || commit.time < since - CLOCK_SLACK || tried.len() > MOST_COMMITS {
                return true;
            }
            let parents = commit.parents.iter().filter_map(|id| objects.commit(*id)).filter(has_it);
            match parents.min_by_key(|it| made.contains(&it.id)) {
                Some(parent) if made.contains(&parent.id) => return false,
                Some(parent) => commit = parent,
                None => return true,
            }
        };
        self.users_commits(repository, objects, &made, &|_| true)
            .filter(has_it)
            .any(&mut has_brought_it)
    }

    fn mark_of(&self, path: &Path, content: &Content) -> PathBuf {
        let kind = (content.kind as u16).to_le_bytes();
        self.folder.join(format!(
            "seen/{}",
            Hash::of_parts([path.as_os_str().as_bytes(), &kind, &content.bytes])
        ))
    }

    /// Notes that the host has had `content` at `path`.
    pub(super) fn see(&self, path: &Path, content: &Content) -> io::Result<()> {
        lock_file(&self.mark_of(path, content)).map(drop)
    }

    pub(super) fn has_seen(&self, path: &Path, content: &Content) -> bool {
        self.mark_of(path, content).exists()
    }
}
