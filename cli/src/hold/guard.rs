//! Answers the broker of one cell.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Weak;
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use toolcell_executor::{Access, Change, Cover, Guard, Intent, Mounter, Proceed, Process, Target};

use super::files::{self, Content};
use super::names::{Kind, has_head};
use super::screen::{Call, Refusal};
use super::store::lock_file;
use super::{About, Hold, Party};
use crate::git::hooks::{self, Program};
use crate::git::{Repository, config};
use crate::mutex::lock;
use crate::workspace::place::Stamp;

/// How long a cell is quiet before the host gets what is harmless.
const PATIENCE: Duration = Duration::from_millis(300);

pub(crate) struct CellGuard<'a> {
    hold: &'a Hold,
    party: Party,
    /// Each cell has its own, since a lock on a shared one would not keep two of them apart.
    lock: OnceCell<File>,
}

impl Hold {
    pub(crate) fn guard(&self, party: Party) -> CellGuard<'_> {
        CellGuard { hold: self, party, lock: OnceCell::new() }
    }
}

impl CellGuard<'_> {
    fn answer<T>(&self, process: &Process, act: impl FnOnce(&mut Call) -> T) -> T {
        act(&mut Call { state: &mut lock(&self.hold.state), party: self.party, process })
    }
}

impl Guard for CellGuard<'_> {
    fn attach(&self, mounter: Weak<Mounter>) {
        lock(&self.hold.state).cells.push((mounter, self.party));
    }

    fn lock_file(&self) -> io::Result<&File> {
        if let Some(file) = self.lock.get() {
            return Ok(file);
        }
        let file = lock_file(&self.hold.shelf.folder.join("lock"))?;
        Ok(self.lock.get_or_init(|| file))
    }

    fn open(&self, path: &Path, intent: Intent, process: &Process) -> io::Result<Target> {
        self.answer(process, |call| {
            if intent == Intent::Read { call.read(path) } else { call.write(path, intent) }
        })
    }

    fn change(&self, change: Change, process: &Process, proceed: Proceed) -> io::Result<()> {
        self.answer(process, |call| call.change(change, proceed))
    }

    fn refused(&self, path: &Path, process: &Process) {
        self.answer(process, |call| drop(call.refuse(path, Refusal::Shielded)));
    }

    fn patience(&self) -> Option<Duration> {
        lock(&self.hold.state).is_unsettled.then_some(PATIENCE)
    }

    fn idle(&self) {
        // A config that is written in place may be half there.
        self.hold.conclude(|state| {
            state.settle(|kind| kind != Kind::Config);
            Ok(())
        });
    }
}

impl Call<'_> {
    fn mount(&mut self, cover: &Cover) -> io::Result<Target> {
        let party = self.party;
        self.state
            .in_cells(|it| it == party, |mounter| mounter.cover(cover))
            .map(|()| Target::Cover)
    }

    /// The cover of the cell's own file at `path`, if it has one and `may_see` it.
    fn own_cover(
        &self,
        path: &Path,
        kind: Kind,
        may_see: impl Fn(&About) -> bool,
    ) -> Option<Cover> {
        let is_shown = self.state.is_showing() && self.state.is_direct(path);
        let entry =
            self.state.judge.store.find(path, self.party.has_own(kind)).filter(|_| is_shown)?;
        let is_there = !entry.is_deleted() && !entry.is_stale().unwrap_or(true);
        (is_there && may_see(&entry.about)).then(|| entry.cover())
    }

    fn read(&mut self, path: &Path) -> io::Result<Target> {
        let hidden = &self.state.policy.hidden;
        if hidden.covers(path, true) {
            let found = path.symlink_metadata();
            let is_folder = found.as_ref().is_ok_and(std::fs::Metadata::is_dir);
            // What the host lacks is in the cell's own layer.
            let is_own = found.is_err() && self.state.is_layered(path);
            if is_folder {
                return Ok(if self.state.made_folders.contains(path) {
                    Target::Real
                } else {
                    Target::Blank
                });
            } else if !is_own && hidden.covers(path, false) {
                return self.read_hidden(path);
            }
        } else if !hidden.is_empty() && path.ends_with("index") && self.is_in_git(path) {
            self.cover_tracked(path)?;
        } else if path.ends_with("config") && self.is_config(path) {
            let cover = match self.own_cover(path, Kind::Config, |_| true) {
                None => self.state.policy.shelf.without_credentials(path)?,
                own => own,
            };
            // In a layer, the cell's own version has come from the cover.
            if let Some(cover) = cover.filter(|_| !self.state.is_layered(path)) {
                return self.mount(&cover);
            }
        }
        Ok(Target::Real)
    }

    fn is_config(&self, path: &Path) -> bool {
        self.top(path)
            .and_then(|top| top.classify(path, &has_head))
            .is_some_and(|it| it.kind == Kind::Config)
    }

    fn read_hidden(&mut self, path: &Path) -> io::Result<Target> {
        let is_git = self.is_git();
        let indexed =
            || self.state.indexes.values().find_map(|(_, tracked)| tracked.get(path)?.clone());
        let own = self.own_cover(path, Kind::Hidden, |about| is_git || about.is_own);
        match own.or_else(|| is_git.then(indexed).flatten()) {
            Some(cover) => self.mount(&cover),
            // git would commit an empty file in its place.
            None if is_git => Err(Errno::EACCES.into()),
            None => Ok(Target::Blank),
        }
    }

    /// git is about to compare the work tree with `index`. The host may have saved a hidden file
    /// since the last time, which takes its cover away.
    fn cover_tracked(&mut self, index: &Path) -> io::Result<()> {
        let (repository, policy) =
            (Repository::in_folder(index.parent().unwrap_or(index)), &self.state.policy);
        let is_workspaces =
            policy.shelf.workspace.repository.as_ref().is_some_and(|it| it.own == repository.own);
        let tree = if is_workspaces {
            Some(policy.shelf.workspace.root.clone())
        } else {
            repository.work_tree()
        };
        let (Some(tree), Ok(found)) = (tree, index.symlink_metadata()) else { return Ok(()) };
        if self.state.indexes.get(index).is_none_or(|(stamp, _)| *stamp != Stamp::of(&found)) {
            // git tells of a damaged index itself.
            let tracked = policy.hidden.tracked(&repository, &tree).unwrap_or_default();
            let mut all: HashMap<_, _> =
                tracked.iter().map(|it| (tree.join(&it.path), None)).collect();
            let covers = policy.shelf.as_indexed(&repository, &tree, &tracked)?;
            all.extend(covers.into_iter().map(|cover| (cover.path.clone(), Some(cover))));
            self.state.indexes.insert(index.into(), (Stamp::of(&found), all));
        }
        let covers: Vec<_> = self.state.indexes[index].1.values().flatten().cloned().collect();
        for cover in covers {
            if self.own_cover(&cover.path, Kind::Hidden, |_| true).is_none() {
                self.mount(&cover)?;
            }
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, intent: Intent) -> io::Result<Target> {
        if intent == Intent::Write && path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            self.screen_folder(path)?;
            let is_hooks = path.ends_with("hooks") && self.is_fixed(path);
            return if is_hooks {
                Err(self.refuse(path, Refusal::Repository))
            } else {
                Ok(Target::Real)
            };
        }
        let Some(about) = self.screen(path)? else {
            if intent == Intent::Create && path.ends_with("index.lock") && !self.state.policy.exec {
                self.let_hooks_run(path.parent().unwrap_or(path))?;
            }
            return Ok(Target::Real);
        };
        if about.is_hidden
            && intent == Intent::Write
            && self.own_cover(path, Kind::Hidden, |it| it.is_own || !about.is_own).is_none()
        {
            return Err(self.refuse(path, Refusal::Shielded));
        }
        let entry = self.state.entry(about)?;
        if entry.is_deleted() {
            files::write(io::empty(), &entry.after(), 0o600, SystemTime::now())?;
        }
        let shown = self.state.show(&entry);
        if shown.is_err() && intent == Intent::Create {
            files::remove(&entry.after())?;
        }
        shown.map(|()| Target::Cover)
    }

    /// git passes over a hook on a mount where nothing may run. It locks the index before it looks
    /// for one, so this is the time for nested repositories, and for hooks that have just changed.
    fn let_hooks_run(&mut self, git_folder: &Path) -> io::Result<()> {
        let repository = Repository::in_folder(git_folder);
        let (Some(tree), Ok(settings)) = (repository.work_tree(), repository.config()) else {
            return Ok(());
        };
        for hook in hooks::named_in(&hooks::folder(&settings, &repository, &tree)) {
            let Some(path) = config::locate(&hook).filter(|it| self.state.is_direct(it)) else {
                continue;
            };
            self.survey(&path)?;
            let Some(sensitive) = self.classify(&path, &has_head) else { continue };
            let own = self.own_cover(&path, sensitive.kind, |it| !it.is_hidden).map(|it| it.source);
            let shelf = &self.state.policy.shelf;
            // What the cell can still write must not run, so it gets a copy.
            let is_writable = own.is_some() || path.metadata().is_ok_and(|it| it.nlink() > 1);
            let file = own.unwrap_or_else(|| path.clone());
            let source = match hooks::program(&file) {
                None => continue,
                Some(_) if self.state.policy.hidden.covers(&path, false) => continue,
                Some(Program::Script(_)) if !is_writable => file,
                Some(_) => {
                    match Content::read(&file)?.filter(|it| !it.bytes.starts_with(b"\x7fELF")) {
                        Some(content) => shelf.view(&content.bytes, true)?,
                        None if self.is_in_git(&path) => shelf.view(hooks::FAILING, true)?,
                        None => continue,
                    }
                }
            };
            self.mount(&Cover { path, source, access: Access::Read, exec: true })?;
        }
        Ok(())
    }
}
