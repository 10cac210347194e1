//! Which paths are sensitive: those whose contents make the host start a program, or widen a cell.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::git::{Repository, config, harmless, hooks};
use crate::project::{DEFAULT_MANIFEST, TOOLSETS};
use crate::workspace::{RUN_ON_SIGHT, bounded, links, sensitive_in};

/// How many names of a sensitive folder are searched for links.
const MOST_SEARCHED: usize = 2000;

/// What a file is to the host, which decides what is harmless in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    /// A file of a work tree, such as `.envrc` or a manifest.
    Work,
    /// A file that is only hidden.
    Hidden,
    Config,
    Hook,
    /// A `.git` that is a file or a link.
    Pointer,
    /// `commondir`, which tells git where its config is.
    CommonFolder,
    /// What a rebase or a cherry-pick has left to do.
    Sequencer,
    /// A `HEAD` that would make a repository of a folder with hooks or settings.
    Head,
}

impl Kind {
    /// Whether it is one of git's own files.
    pub(crate) fn is_gits(self) -> bool {
        !matches!(self, Self::Work | Self::Hidden)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Sensitive {
    pub(crate) kind: Kind,
    /// The folder in which the file has its effect. Once that is gone, so may the file be.
    pub(crate) holder: PathBuf,
}

/// A mounted folder, below which names count.
#[derive(Clone, Copy)]
pub(crate) struct Top<'a> {
    pub(crate) path: &'a Path,
    /// Elsewhere only git's files are sensitive: nobody opens a package cache in an editor.
    pub(crate) is_workspace: bool,
    /// Whether it is the repository's own folder.
    pub(crate) is_git: bool,
}

pub(crate) fn has_head(folder: &Path) -> bool {
    folder.join("HEAD").symlink_metadata().is_ok()
}

impl Top<'_> {
    /// The names from here to `path`, in lower case: some file systems ignore case.
    fn lowered(self, path: &Path) -> String {
        path.strip_prefix(self.path).unwrap_or(path).to_string_lossy().to_ascii_lowercase()
    }

    /// The names that follow the last `.git`, if `names` lead into one.
    fn in_git<'n>(self, names: &'n [&'n str]) -> Option<&'n [&'n str]> {
        let after = names.iter().rposition(|name| *name == ".git").map(|at| at + 1);
        Some(&names[after.or(self.is_git.then_some(0))?..])
    }

    pub(crate) fn is_in_git(self, path: &Path) -> bool {
        self.in_git(&self.lowered(path).split('/').collect::<Vec<_>>())
            .is_some_and(|it| !it.is_empty())
    }

    /// Whether `path` is named after a ref. A branch may be called `config` or `hooks/x`.
    pub(crate) fn is_ref(self, path: &Path) -> bool {
        matches!(
            self.in_git(&self.lowered(path).split('/').collect::<Vec<_>>()),
            Some(["refs" | "logs", ..])
        )
    }

    /// What its name makes of the file at `path`. git takes any folder with a `HEAD` for one of its own.
    pub(crate) fn classify(
        self,
        path: &Path,
        has_head: &dyn Fn(&Path) -> bool,
    ) -> Option<Sensitive> {
        let lowered = self.lowered(path);
        let names: Vec<_> = lowered.split('/').collect();
        let is_ref = matches!(self.in_git(&names), Some(["refs" | "logs", ..]));
        let mut is_in_git = self.is_git;
        for start in 0..names.len() {
            let holder = || path.ancestors().nth(names.len() - start).unwrap_or(self.path);
            let is_git_folder = || match names[..start].last() {
                Some(&".git") => true,
                None if self.is_git => true,
                _ => has_head(holder()),
            };
            let kind = match &names[start..] {
                [".git"] => Some(Kind::Pointer),
                rest if self.is_workspace && !is_in_git && is_run_on_sight(rest) => {
                    Some(Kind::Work)
                }
                rest => in_git_folder(rest).filter(|_| !is_ref && is_git_folder()),
            };
            if let Some(kind) = kind {
                return Some(Sensitive { kind, holder: holder().into() });
            }
            is_in_git |= names[start] == ".git";
        }
        None
    }
}

fn is_run_on_sight(names: &[&str]) -> bool {
    match names {
        [DEFAULT_MANIFEST | "toolcell.lock" | TOOLSETS] | [TOOLSETS, "recipes", ..] => true,
        [TOOLSETS, name] => matches!(name.rsplit_once('.'), Some((_, "toml" | "lock"))),
        [name, ..] => RUN_ON_SIGHT.contains(name),
        [] => false,
    }
}

fn in_git_folder(names: &[&str]) -> Option<Kind> {
    match names {
        ["config" | "config.worktree"] => Some(Kind::Config),
        ["commondir"] => Some(Kind::CommonFolder),
        ["hooks", name] if matches!(name.rsplit_once('.'), Some((_, "sample"))) => None,
        ["hooks", ..] => Some(Kind::Hook),
        ["rebase-merge", "git-rebase-todo" | "strategy"] | ["sequencer", "todo" | "opts"] => {
            Some(Kind::Sequencer)
        }
        _ => None,
    }
}

/// Whether git could start a program in `folder`, were that to get a `HEAD`.
pub(crate) fn has_settings(folder: &Path) -> bool {
    let found = |name: &str| folder.join(name).symlink_metadata().ok();
    let is_harmless = || {
        let text = bounded::read(&folder.join("config"), config::MOST_BYTES);
        let settings = text.and_then(|text| config::parse(&text));
        settings.is_ok_and(|all| all.iter().all(|it| harmless::is_harmless(&it.key, &it.value)))
    };
    let has_hooks = || {
        let hooks = folder.join("hooks");
        fs::read_dir(&hooks).is_err() || hooks::named_in(&hooks).next().is_some()
    };
    // git writes a new worktree's `commondir` before its `HEAD`.
    let is_worktrees = || {
        bounded::read(&folder.join("commondir"), 16).is_ok_and(|it| leads_to_common(folder, &it))
    };
    found("config").is_some_and(|it| !it.is_dir() && (it.is_symlink() || !is_harmless()))
        || found("hooks").is_some_and(|it| it.is_symlink() || it.is_dir() && has_hooks())
        || found("commondir").is_some_and(|it| it.is_symlink() || !is_worktrees())
        || ["config.worktree", "rebase-merge", "sequencer"]
            .into_iter()
            .any(|name| found(name).is_some())
}

/// Whether `text` is what git writes as `commondir` in a worktree's `folder`.
pub(super) fn leads_to_common(folder: &Path, text: &[u8]) -> bool {
    let is_in_repository =
        |it: &Path| it.ends_with("worktrees") && it.parent().is_some_and(has_head);
    text.trim_ascii_end() == b"../.." && folder.parent().is_some_and(is_in_repository)
}

/// The paths that no name gives away: what a manifest pins, what git's config names, and what a
/// sensitive link leads to. A folder is searched for them before its first change, so that a start
/// costs nothing.
#[derive(Default)]
pub(super) struct Named {
    searched: HashSet<PathBuf>,
    paths: Vec<(PathBuf, Sensitive)>,
    relative_hooks: Vec<PathBuf>,
}

impl Named {
    pub(super) fn classify(&self, top: Top, path: &Path) -> Option<Sensitive> {
        // A link in a folder's place would redirect the paths below it.
        let is_reached = |named: &Path| starts_with(path, named) || starts_with(named, path);
        let is_hook = || {
            let is_hooks =
                |folder: &Path| self.relative_hooks.iter().any(|it| folder.ends_with(it));
            path.parent().is_some_and(is_hooks) && path.file_name().is_some_and(hooks::is_name)
        };
        let holder = || path.parent().unwrap_or(top.path).into();
        let found =
            self.paths.iter().find(|(named, _)| is_reached(named)).map(|(_, it)| it.clone());
        found.or_else(|| is_hook().then(|| Sensitive { kind: Kind::Work, holder: holder() }))
    }

    pub(super) fn has_searched(&self, folder: &Path) -> bool {
        self.searched.contains(folder)
    }

    pub(super) fn skip(&mut self, folder: &Path) {
        self.searched.insert(folder.into());
    }

    /// Has every folder searched again. What was found stays sensitive.
    pub(super) fn forget_folders(&mut self) {
        self.searched.clear();
    }

    /// Searches `folder`, whose `.git` leads to `repository`.
    pub(super) fn search(
        &mut self,
        top: Top,
        folder: &Path,
        repository: Option<&Repository>,
    ) -> Result<(), Failure> {
        if let Some(repository) = repository {
            let found = repository.sensitive(folder)?;
            // A worktree's `gitdir` only tells git whether that is still there.
            for path in found.paths.iter().filter(|it| !it.ends_with("gitdir")) {
                self.add(top, folder, path);
            }
            let is_inside = |it: &PathBuf| it.file_name().is_some() && !it.starts_with("..");
            let plain =
                |it: &PathBuf| it.components().filter(|it| *it != Component::CurDir).collect();
            self.relative_hooks.extend(found.relative_hooks.iter().map(plain).filter(is_inside));
            self.relative_hooks.sort();
            self.relative_hooks.dedup();
        }
        if top.is_workspace && !top.is_in_git(&folder.join("x")) {
            for path in sensitive_in(folder) {
                self.add(top, folder, &path);
            }
        }
        self.skip(folder);
        Ok(())
    }

    /// Makes `path`, which has its effect in `folder`, sensitive, with all that links in it lead to.
    pub(super) fn add(&mut self, top: Top, folder: &Path, path: &Path) {
        let by_name = path.starts_with(top.path).then(|| top.classify(path, &has_head)).flatten();
        let is_config = by_name.as_ref().is_some_and(|it| it.kind == Kind::Config);
        let (mut pending, mut searched) = (vec![path.to_owned()], 0);
        while let Some(next) = pending.pop() {
            let found = next.symlink_metadata();
            if by_name.is_none() && next == path
                || found.as_ref().is_ok_and(fs::Metadata::is_symlink)
            {
                let links = std::cell::RefCell::new(Vec::new());
                let link_at = |step: &Path| {
                    Ok(fs::read_link(step).ok().inspect(|_| links.borrow_mut().push(step.into())))
                };
                let end = links::follow(&next, link_at).ok();
                for named in links.into_inner().into_iter().chain(end) {
                    let holder = if named.starts_with(folder) { folder } else { top.path };
                    let kind = if is_config { Kind::Config } else { Kind::Work };
                    let item = (named, Sensitive { kind, holder: holder.into() });
                    // A link to the whole work tree would have every file held.
                    if !folder.starts_with(&item.0) && !self.paths.contains(&item) {
                        self.paths.push(item);
                    }
                }
            }
            if found.is_ok_and(|it| it.is_dir()) && next.starts_with(top.path) {
                let entries = fs::read_dir(&next).into_iter().flatten().flatten();
                let entries =
                    entries.take(MOST_SEARCHED.saturating_sub(searched)).inspect(|_| searched += 1);
                pending.extend(
                    entries
                        .filter(|it| it.file_type().is_ok_and(|it| !it.is_file()))
                        .map(|it| it.path()),
                );
            }
        }
    }
}

/// Real paths have one spelling, so they can be compared as bytes, which is faster.
fn starts_with(path: &Path, folder: &Path) -> bool {
    let rest = path.as_os_str().as_bytes().strip_prefix(folder.as_os_str().as_bytes());
    matches!(rest, Some([] | [b'/', ..]))
}

pub(super) fn is_called(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|it: &OsStr| it.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_count_at_any_depth_and_in_any_case() {
        let top = Top { path: "/w".as_ref(), is_workspace: true, is_git: false };
        let has_head =
            |it: &Path| ["bare", "origin", "modules/lib"].iter().any(|name| it.ends_with(name));
        for (path, expected) in [
            ("a/b/.ENVRC", Some((Kind::Work, "/w/a/b"))),
            ("a/.vscode/b/c.json", Some((Kind::Work, "/w/a"))),
            ("toolsets/ci.lock", Some((Kind::Work, "/w"))),
            ("toolsets/README.md", None),
            ("a/.git", Some((Kind::Pointer, "/w/a"))),
            ("a/.git/config", Some((Kind::Config, "/w/a/.git"))),
            (".git/modules/lib/hooks/pre-push", Some((Kind::Hook, "/w/.git/modules/lib"))),
            (".git/hooks/pre-push.sample", None),
            ("bare/config", Some((Kind::Config, "/w/bare"))),
            ("src/hooks/update", None),
            (".git/refs/remotes/origin/config", None),
            (".git/refs/heads/mise.toml", None),
            (".git/refs/a/.git/config", Some((Kind::Config, "/w/.git/refs/a/.git"))),
        ] {
            let expected = expected.map(|(kind, holder)| Sensitive { kind, holder: holder.into() });
            assert_eq!(top.classify(&top.path.join(path), &has_head), expected, "{path}");
        }
    }
}
