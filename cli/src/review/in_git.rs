//! What a change inside one of git's folders means.

use std::path::Path;

use gix_hash::ObjectId;
use toolcell_builder::Hash;

use super::Run;
use super::change::Change;
use crate::git::Repository;
use crate::hold::has_head;
use crate::workspace::place::is_folder;

/// Files that git writes anew for each command that uses them.
const SCRATCH: [&str; 5] = ["AUTO_MERGE", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "gc.pid"];

impl Change {
    /// Its path inside the innermost `.git`, if it is in one.
    pub(super) fn in_git(&self) -> Option<&Path> {
        let folder = self.inner().ancestors().find(|it| it.ends_with(".git"));
        // Every layer but the first is that of git's own folder.
        self.inner().strip_prefix(folder.or((self.layer > 0).then_some("".as_ref()))?).ok()
    }

    /// Its path inside the folder of the repository, worktree or submodule that it belongs to.
    fn in_repository(&self, run: &Run) -> Option<&Path> {
        let mut rest = self.in_git()?;
        while rest.starts_with("worktrees") || rest.starts_with("modules") {
            let is_repository = |it: &&Path| {
                [&run.roots[self.layer], &run.upper(self.layer)]
                    .iter()
                    .any(|top| has_head(&top.join(it)))
            };
            let below =
                self.inner().ancestors().skip(1).take(rest.iter().count().saturating_sub(2));
            let Some(folder) = below.filter(is_repository).last() else { break };
            rest = self.inner().strip_prefix(folder).ok()?;
        }
        Some(rest)
    }

    pub(super) fn is_index(&self, run: &Run) -> bool {
        self.inner().ends_with("index") && self.in_repository(run).is_some_and(|it| it == "index")
    }

    /// Whether it adds an object or a pack, whose name is the hash of what it holds.
    pub(super) fn is_new_object(&self, run: &Run) -> bool {
        let is_object = |it: &Path| it.starts_with("objects") && !it.starts_with("objects/info");
        self.before.is_none()
            && self.after.is_some()
            && self.in_repository(run).is_some_and(is_object)
    }

    /// The commit or tag that the host's git has for it, if it is a ref. That may be in `packed-refs`.
    pub(super) fn target_on_host(&self, run: &Run) -> Option<ObjectId> {
        let name = self.in_repository(run).filter(|it| it.starts_with("refs"))?;
        let repository =
            Repository::in_folder(self.path(run).ancestors().nth(name.iter().count())?);
        repository.tips().into_iter().find_map(|(found, id)| (found == name).then_some(id))
    }

    /// Whether it is a ref whose file the host lacks only because git has packed it.
    pub(super) fn is_packed_ref(&self, run: &Run) -> bool {
        let digest = self.target_on_host(run).map(|id| Hash::of(format!("{id}\n")).to_string());
        digest.is_some() && digest == self.digest
    }

    /// Whether it does not matter whose version of the file stays.
    pub(super) fn is_scratch(&self, run: &Run) -> bool {
        self.in_repository(run).is_some_and(|path| SCRATCH.iter().any(|it| path == *it))
    }

    /// Whether it is what any commit or `git init` does in git's folder. What can lose history, move
    /// a ref or start a program is not, nor is anything unknown.
    pub(super) fn is_bookkeeping(&self, run: &Run) -> bool {
        let (Some(path), Some(after)) = (self.in_repository(run), self.after) else { return false };
        let is_sample =
            path.starts_with("hooks") && path.extension().is_some_and(|it| it == "sample");
        let is_longer_log =
            path.starts_with("logs") && self.before.is_none_or(|it| it.size < after.size);
        let is_new_folder =
            self.before.is_none() && is_folder(self.after) && !path.as_os_str().is_empty();
        let is_known =
            ["index", "description"].iter().any(|it| path == *it) || is_sample || is_longer_log;
        self.held.is_none()
            && (is_known || is_new_folder || self.is_scratch(run) || self.is_new_object(run))
    }
}
