//! Lowers `hide`, `protect` and the sensitive names: into a broker's policy where a cell can have
//! one, and otherwise into read-only mounts.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use toolcell_builder::{Closure, WorkspaceMode};
use toolcell_executor::{Access, Brokered, Spec, Wall, can_broker};

use super::credentials;
use super::git::GitNeeds;
use super::read_only::ReadOnly;
use crate::failure::{Failure, near};
use crate::git::Repository;
use crate::git::config::locate;
use crate::hold::{Hidden, Policy, Shelf, all_but, is_owner_renumbered};
use crate::output::some_of;
use crate::project::Project;

/// What guards the host's files against one cell.
pub(crate) struct Protection {
    pub(crate) policy: Policy,
    pub(crate) git: GitNeeds,
    /// Set for a cell that can write, and whose changes cannot be held.
    pub(crate) read_only: Option<ReadOnly>,
    /// What the user should hear at every start.
    pub(super) warnings: Vec<String>,
}

impl Protection {
    /// Why git may have failed in the command `argv`. It only says that it cannot run a hook.
    pub(crate) fn explain_git(&self, argv: &[OsString]) -> Vec<String> {
        let has = |wanted: &str| {
            let is_in = |word: &OsString| {
                word.to_string_lossy()
                    .split(|it: char| !it.is_alphanumeric())
                    .any(|it| it == wanted)
            };
            argv.iter().any(is_in)
        };
        // With an index of the host's, git takes every file for changed, the read-only ones too.
        let refresh = (self.read_only.is_some() && has("reset") && has("hard")).then_some(
            "if git could not unlink a read-only file, run `git status` before `git reset --hard`",
        );
        let hints = self.git.warnings.iter().map(String::as_str).chain(refresh);
        hints.filter(|_| has("git")).map(|it| format!("hint: {it}")).collect()
    }
}

impl Project {
    /// `hide` beats `protect`, which beats `unprotect`. `spec` has its mounts, its wall and the files
    /// of its secrets.
    pub(super) fn protect(
        &self,
        closure: &Closure,
        spec: &mut Spec,
        variables: &mut BTreeMap<OsString, OsString>,
    ) -> Result<Protection, Failure> {
        let (written, workspace) = (&self.manifest.policy().workspace, &self.site.workspace);
        let hide = workspace.restricting(&written.hide, self.manifest.path())?;
        let is_mounted = |path: &Path| spec.mounts.iter().any(|it| path.starts_with(&it.source));
        let is_shown = |path: &Path| {
            is_mounted(path) || spec.mounts.iter().any(|it| it.source.starts_with(path))
        };
        let has_workspace = is_shown(&workspace.root);
        let mut found = hide.find()?;
        found.extend(
            spec.hidden.iter().filter(|it| locate(it).is_some_and(|it| is_mounted(&it))).cloned(),
        );
        let repository = workspace.repository.as_ref().filter(|it| is_shown(&it.common));
        let mut policy = Policy {
            manifest: self.manifest.path().into(),
            configs: repository.map(Repository::inner_configs).transpose()?.unwrap_or_default(),
            shelf: Shelf::of(&self.site),
            id: Shelf::id_for(self.manifest.path()),
            inputs: [self.manifest.inputs(), closure.project_files(&self.manifest)].concat(),
            hidden: Hidden::new(hide, &found),
            protect: workspace.restricting(&written.protect, self.manifest.path())?,
            unprotect: workspace.opening(&written.unprotect)?,
            exec: written.exec,
            review: self.command("review"),
        };
        if has_workspace || repository.is_some() {
            credentials::withhold(&workspace.root, &mut policy, spec, self.is_dry_run)?;
        }
        let can_write = spec.mounts.iter().any(|mount| mount.access == Access::Write);
        let guards_reads = !spec.covers.is_empty()
            || !policy.hidden.paths.is_empty()
            || has_workspace && !policy.hidden.is_empty();
        let wanted = if guards_reads {
            Some(Brokered::Reads)
        } else {
            // A broker shows git an index that fits the cell, also in a workspace that is only read.
            let needs_index = has_workspace && self.declares("git") && is_owner_renumbered();
            (can_write || needs_index).then_some(Brokered::Changes)
        };
        spec.brokered = wanted.filter(|_| matches!(spec.wall, Wall::Namespaces) && can_broker());

        let warnings = self.hide(&policy, found, spec)?;
        if can_write {
            spec.protected.extend(policy.protect.find()?);
        }
        let is_read_only = can_write && spec.brokered.is_none();
        let read_only =
            is_read_only.then(|| ReadOnly::new(workspace, &policy, spec)).transpose()?;
        let git =
            self.declares("git").then(|| self.set_up_git(&policy, spec, variables)).transpose()?;
        Ok(Protection { policy, git: git.unwrap_or_default(), read_only, warnings })
    }

    /// Covers what is `found` to be hidden, and returns warnings. An empty file in the place of a
    /// tracked one would look changed to git, so git gets the index's version.
    fn hide(
        &self,
        policy: &Policy,
        found: Vec<PathBuf>,
        spec: &mut Spec,
    ) -> Result<Vec<String>, Failure> {
        let (root, paths) = (&self.site.workspace.root, &policy.hidden.paths);
        spec.hidden.retain(|it| !found.contains(it));
        let Some(repository) =
            self.site.workspace.repository.as_ref().filter(|_| !paths.is_empty())
        else {
            spec.hidden.extend(found);
            return Ok(Vec::new());
        };
        let inner: HashSet<&OsStr> =
            paths.iter().filter_map(|it| Some(it.strip_prefix(root).ok()?.as_os_str())).collect();
        let (index, mut warnings) = (repository.own.join("index"), Vec::new());
        let tracked = repository
            .tracked(&index, |path| path.ancestors().any(|it| inner.contains(it.as_os_str())));
        let tracked = tracked.unwrap_or_else(|error| {
            warnings.push(format!(
                "cannot tell from {} whether git tracks a hidden file: {error}",
                index.display()
            ));
            Vec::new()
        });
        let mut kept: BTreeSet<_> = tracked.iter().map(|it| root.join(&it.path)).collect();
        if self.manifest.policy().workspace.mode != WorkspaceMode::None {
            warnings
                .extend(history_warnings(&kept, policy.shelf.exposed(repository, &policy.hidden)));
        }
        if self.declares("git") {
            let covers = policy
                .shelf
                .as_indexed(repository, root, &tracked)
                .map_err(Failure::io("read", &repository.common))?;
            if spec.brokered.is_none() {
                kept = covers.iter().map(|it| it.path.clone()).collect();
            }
            spec.covers.extend(covers);
        } else {
            kept.clear();
        }
        for path in found {
            let real = locate(&path).filter(|real| kept.iter().any(|it| it.starts_with(real)));
            spec.hidden.extend(real.map_or_else(|| vec![path], |real| all_but(&real, &kept)));
        }
        Ok(warnings)
    }
}

/// Tells of the hidden files that are `tracked`, and of those that are `exposed` by git's objects.
fn history_warnings(tracked: &BTreeSet<PathBuf>, mut exposed: Vec<PathBuf>) -> Vec<String> {
    exposed.retain(|it| !tracked.contains(it));
    let groups = [
        (tracked.iter().map(|it| near(it)).collect::<Vec<_>>(), "git tracks it"),
        (exposed.iter().map(|it| near(it)).collect(), "git has stored it"),
    ];
    let groups = groups.into_iter().filter(|(names, _)| !names.is_empty());
    groups
        .map(|(names, why)| {
            format!(
                "the cell can read what is hidden from git's history, since {why}: {}",
                some_of(names)
            )
        })
        .collect()
}
