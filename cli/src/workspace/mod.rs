//! The folder that the agent works in, and the project that it belongs to.

pub(crate) mod bounded;
pub(crate) mod links;
mod patterns;
pub(crate) mod place;
mod protected;
mod spelling;

use std::path::{Path, PathBuf};
use std::{env, fs};

pub(crate) use patterns::Patterns;
pub(crate) use protected::{RUN_ON_SIGHT, sensitive_in};
pub(crate) use spelling::literal;

use crate::failure::{Cause, Failure};
use crate::git::Repository;

#[derive(Clone)]
pub(crate) struct Workspace {
    /// Its real path.
    pub(crate) root: PathBuf,
    /// The current folder if that lies in it, else its root.
    pub(crate) start: PathBuf,
    pub(crate) repository: Option<Repository>,
    /// Whether it is the user's whole home or more, without the user's having asked for that.
    is_too_wide: bool,
}

impl Workspace {
    pub(crate) fn find(here: &Path, chosen: Option<&Path>) -> Result<Self, Failure> {
        let home =
            env::home_dir().and_then(|home| fs::canonicalize(home).ok()).unwrap_or("/".into());
        let is_wide = |folder: &Path| home.starts_with(folder);
        let root = if let Some(chosen) = chosen {
            fs::canonicalize(chosen.join("")).map_err(|error| {
                Failure::io("open the workspace", chosen)(error)
                    .hint("`-w` takes a folder that exists")
            })?
        } else {
            let mut folders = here.ancestors().take_while(|folder| !is_wide(folder));
            folders
                .find(|folder| folder.join(".git").symlink_metadata().is_ok())
                .unwrap_or(here)
                .into()
        };
        Ok(Self {
            start: if here.starts_with(&root) { here.into() } else { root.clone() },
            repository: Repository::of(&root),
            is_too_wide: chosen.is_none() && is_wide(&root),
            root,
        })
    }

    /// What trust is recorded for. All the worktrees of a repository share it, and `git init`
    /// does not change it.
    pub(crate) fn project(&self) -> &Path {
        match &self.repository {
            Some(Repository { common, .. }) if common.ends_with(".git") => {
                common.parent().unwrap_or(common)
            }
            Some(Repository { common, .. }) => common,
            None => &self.root,
        }
    }

    /// Whether a cell in this workspace could have written to the host's folder `path`.
    pub(crate) fn exposes(&self, path: &Path) -> bool {
        !self.is_too_wide && fs::canonicalize(path).is_ok_and(|real| real.starts_with(&self.root))
    }

    pub(crate) fn refuse_if_too_wide(&self) -> Result<(), Failure> {
        if !self.is_too_wide {
            return Ok(());
        }
        let message = format!(
            "{} holds your whole home folder, and is never the workspace by default",
            self.root.display()
        );
        Err(Failure::new(Cause::Finding, message)
            .hint("change to a project's folder, or choose the workspace with `-w DIR`"))
    }
}
