//! What a command works on: a manifest, a workspace, and toolcell's own folders.

mod choice;
mod edited;
mod publishing;

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use toolcell_builder::{
    Addition, Builder, Edit, Grant, Grants, Hash, Manifest, Pinned, Request, Update,
};

pub(crate) use self::choice::{Choice, Locking, Unwritten};
pub(crate) use self::publishing::Publishing;
use crate::dirs::Dirs;
use crate::failure::{Failure, near};
use crate::kernel::CheckedKernel;
use crate::output::{self, quoted};
use crate::trust::Ledger;
use crate::workspace::Workspace;

pub(crate) const DEFAULT_MANIFEST: &str = "toolcell.toml";
pub(crate) const TOOLSETS: &str = "toolsets";

/// Searched after `PATH`, which a service or a bare environment may lack.
const SYSTEM_PATH: [&str; 4] = ["/usr/local/bin", "/usr/bin", "/usr/local/sbin", "/usr/sbin"];

/// Where a command was typed.
pub(crate) struct Site {
    pub(crate) here: PathBuf,
    pub(crate) workspace: Workspace,
    pub(crate) dirs: Dirs,
}

pub(crate) struct Project {
    pub(crate) site: Site,
    pub(crate) manifest: Manifest,
    pub(crate) checked_kernel: CheckedKernel,
    /// Set when cells are only described, so that preparing one must not change the workspace.
    pub(crate) is_dry_run: bool,
    /// Two steps of a start hash it, and it is long where there are many tools.
    grants_json: OnceLock<String>,
    /// The flags that a suggested command needs to mean this project.
    flags: String,
}

impl Site {
    /// Where the host's programs are sought.
    pub(crate) fn search_path(&self) -> Vec<PathBuf> {
        // What an agent can write is no part of the host: `.venv/bin` may well be on `PATH`.
        // Nor are the launchers that `env` has put there.
        let launchers = self.dirs.launchers();
        let is_hosts = |folder: &PathBuf| {
            folder.is_absolute()
                && !self.workspace.exposes(folder)
                && !folder.starts_with(&launchers)
        };
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).filter(is_hosts).chain(SYSTEM_PATH.map(PathBuf::from)).collect()
    }
}

impl Project {
    /// The toolset's name in messages.
    pub(crate) fn name(&self) -> String {
        let path = self.manifest.path();
        match path.parent().filter(|folder| folder.ends_with(TOOLSETS)).and(path.file_stem()) {
            Some(stem) => stem.to_string_lossy().into_owned(),
            None => near(path),
        }
    }

    /// Stands for this project and manifest, in every worktree.
    pub(crate) fn key(&self) -> Hash {
        let (workspace, manifest) = (&self.site.workspace, self.manifest.path());
        let inner = manifest.strip_prefix(&workspace.root).unwrap_or(manifest);
        Hash::of_parts([workspace.project(), inner].map(|path| path.as_os_str().as_bytes()))
    }

    /// A command line that acts on this project.
    pub(crate) fn command(&self, words: &str) -> String {
        format!("`toolcell {words}{}`", self.flags)
    }

    /// What the manifest grants, pins aside.
    pub(crate) fn grants(&self) -> Grants {
        Grants::of_manifest(&self.manifest, &self.site.workspace.root)
    }

    /// The same, in the form that trust records and the log hash.
    pub(crate) fn grants_json(&self) -> &str {
        self.grants_json
            .get_or_init(|| serde_json::to_string(&self.grants()).expect("grants are plain data"))
    }

    pub(crate) fn ledger(&self) -> Ledger {
        Ledger::of(self)
    }

    /// Waits for this manifest's turn.
    pub(crate) fn builder(&self) -> Result<Builder, Failure> {
        Ok(Builder::open(&self.site.dirs.store(), self.manifest.path(), self.site.search_path())?)
    }

    /// Brings the lock up to date on disk.
    pub(crate) fn lock(&self, builder: &Builder, update: &Update) -> Result<Pinned, Failure> {
        let pinned = builder.pin(&self.manifest, update)?;
        builder.save(&pinned, None)?;
        self.advise(&pinned);
        self.ledger().amend(&pinned, |entry| update.names(entry), |trusted| trusted)?;
        Ok(pinned)
    }

    /// The same, for a lock that is about to be used: it must pin the project's files as they are.
    pub(crate) fn lock_for_use(
        &self,
        builder: &Builder,
        update: &Update,
    ) -> Result<Pinned, Failure> {
        let pinned = self.lock(builder, update)?;
        self.refuse_edited(&pinned).map(|()| pinned)
    }

    /// The lock, for reading. One that is up to date needs neither the store nor a turn.
    pub(crate) fn pinned(&self, locking: Locking) -> Result<Pinned, Failure> {
        Pinned::check(&self.manifest).or_else(|_| self.lock(&self.builder()?, &locking.update()))
    }

    /// Saves a change of the manifest with its lock, or neither. `own` picks the grants that the
    /// user has asked for by name, which are recorded as trusted; nothing else is.
    pub(crate) fn save_edit(
        &mut self,
        builder: &Builder,
        edit: &Edit,
        own: impl Fn(&Grant) -> bool,
    ) -> Result<Pinned, Failure> {
        let pinned = builder.pin(&edit.manifest()?, &Update::Missing)?;
        self.save_pinned(builder, edit, pinned, own)
    }

    /// Declares `additions` and the tools that they need, says which those are, and saves and trusts
    /// all of it. `is_own` picks further grants that the user has asked for.
    pub(crate) fn declare(
        &mut self,
        builder: &mut Builder,
        edit: &mut Edit,
        additions: &[Addition],
        is_own: impl Fn(&Grant) -> bool,
    ) -> Result<Pinned, Failure> {
        let root = self.site.workspace.root.clone();
        let grants = |edit: &Edit| edit.manifest().map(|it| Grants::of_manifest(&it, &root));
        let before = grants(edit)?;
        let (named, mut needed) = builder.add(edit, additions, &self.site.here)?;
        let (pinned, more) = builder.pin_with_needs(edit)?;
        needed.extend(more);
        let brought = grants(edit)?.without(&before);
        let pinned = self.save_pinned(builder, edit, pinned, |grant| {
            is_own(grant)
                || grant.entry().is_some_and(|entry| named.contains(entry))
                || brought.iter().any(|new| new == grant)
        })?;
        output::say(
            needed.iter().map(|tool| format!("added {} # for {}", tool.line(), tool.users())),
        );
        Ok(pinned)
    }

    fn save_pinned(
        &mut self,
        builder: &Builder,
        edit: &Edit,
        mut pinned: Pinned,
        own: impl Fn(&Grant) -> bool,
    ) -> Result<Pinned, Failure> {
        builder.save(&pinned, Some(edit))?;
        // Only now does the lock tell which of the presets' extras the manifest has.
        (self.manifest, self.grants_json) = (edit.manifest()?, OnceLock::new());
        self.advise(&pinned);
        // An agent may have left a recipe for the tool that the user would add next.
        let is_plain =
            |grant: &Grant| !grant.entry().is_some_and(|entry| self.manifest.has_own_recipe(entry));
        let asked_for = self.grants().filter(&own).filter(is_plain);
        let named: Vec<_> = asked_for.iter().filter_map(Grant::entry).cloned().collect();
        self.confirm(builder, &mut pinned, &named);
        self.ledger().amend(
            &pinned,
            |entry| named.contains(entry),
            |trusted| trusted.filter(|grant| !own(grant)).with(&asked_for),
        )?;
        Ok(pinned)
    }

    /// Warns of those of `entries` whose sources have changed since they were pinned.
    fn confirm(&self, builder: &Builder, pinned: &mut Pinned, entries: &[Request]) {
        for entry in entries.iter().filter(|entry| !builder.confirm(&self.manifest, pinned, entry))
        {
            let update = self.command(&format!("lock --update {}", quoted(&entry.key())));
            tracing::warn!(
                "{entry} keeps its pin, though its source has changed; to move it, run {update}"
            );
        }
    }

    /// Opens the manifest for a change, as it is once this process has its turn.
    pub(crate) fn edit(&self) -> Result<(Builder, Edit), Failure> {
        Ok((self.builder()?, Edit::open(&self.manifest)?))
    }
}
