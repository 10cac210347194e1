//! Lowers a manifest's policy into the executor's spec.

mod advice;
mod jobs;
mod miss;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toolcell_builder::{Closure, MountMode, TOOLS, WorkspaceMode};
use toolcell_executor::{Access, Command, HOME, Mount, Spec, USER};

pub(crate) use self::jobs::Cells;
use crate::failure::Failure;
use crate::project::Project;

impl Project {
    /// The cell in which `argv`, which is not empty, runs.
    pub(crate) fn spec(&self, closure: &Closure, argv: Vec<OsString>) -> Result<Spec, Failure> {
        let (policy, workspace) = (self.manifest.policy(), &self.site.workspace);
        let has_workspace = policy.workspace.mode != WorkspaceMode::None;
        let cwd = if has_workspace { workspace.start.clone() } else { HOME.into() };
        let (mounts, env) = (self.mounts(), self.environment(closure)?);
        let program = self.program(&argv[0], &env[OsStr::new("PATH")], &cwd, &mounts)?;
        let command = Command { program, argv, env: env.into_iter().collect(), cwd };
        let mut spec = Spec::new(closure.path().into(), command);
        if mounts.iter().any(|mount| mount.access == Access::Write) {
            spec.protected = workspace.protected(&self.manifest, closure);
        }
        spec.mounts = mounts;
        spec.concealed = self.site.dirs.all();
        spec.scratch_exec = policy.workspace.exec;
        Ok(spec)
    }

    fn mounts(&self) -> Vec<Mount> {
        let (policy, workspace) = (self.manifest.policy(), &self.site.workspace);
        let access = |writes| if writes { Access::Write } else { Access::Read };
        let mut mounts = Vec::new();
        if policy.workspace.mode != WorkspaceMode::None {
            let access = access(policy.workspace.mode == WorkspaceMode::Write);
            let common = workspace.repository.as_ref().map(|repository| &repository.common);
            for folder in common
                .filter(|common| !common.starts_with(&workspace.root))
                .into_iter()
                .chain([&workspace.root])
            {
                mounts.push(Mount {
                    source: folder.clone(),
                    target: folder.clone(),
                    access,
                    exec: policy.workspace.exec,
                });
            }
        }
        mounts.extend(policy.mounts.iter().map(|(target, mount)| Mount {
            source: mount.from.clone(),
            target: target.as_path().into(),
            access: access(mount.mode == MountMode::Write),
            exec: mount.exec,
        }));
        mounts
    }

    fn environment(&self, closure: &Closure) -> Result<BTreeMap<OsString, OsString>, Failure> {
        let policy = &self.manifest.policy().env;
        let mut variables = own_variables();
        variables.extend(
            closure.environment()?.into_iter().map(|(name, value)| (name.into(), value.into())),
        );
        let passes = |name: &OsStr| {
            name == "TERM" || policy.pass.iter().any(|pattern| pattern.matches(name))
        };
        variables.extend(env::vars_os().filter(|(name, _)| passes(name)));
        variables
            .extend(policy.set.iter().map(|(name, value)| (name.as_ref().into(), value.into())));
        Ok(variables)
    }

    /// The file that a command's first word means in the cell.
    fn program(
        &self,
        word: &OsStr,
        path: &OsStr,
        cwd: &Path,
        mounts: &[Mount],
    ) -> Result<PathBuf, Failure> {
        if word.as_bytes().contains(&b'/') {
            return Ok(word.into());
        }
        // A manifest's own `PATH` may put a folder of the workspace before the tools.
        let mut candidates = env::split_paths(path).take_while(|folder| folder != Path::new(TOOLS));
        let mounted = |folder: PathBuf| {
            let program = cwd.join(folder).join(word);
            on_host(&program, mounts)?
                .symlink_metadata()
                .ok()
                .filter(|found| !found.is_dir())
                .map(|_| program)
        };
        let tool = || {
            self.manifest
                .tools()
                .any(|tool| tool.as_ref() == word)
                .then(|| Path::new(TOOLS).join(word))
        };
        let found = candidates
            .find_map(mounted)
            .or_else(tool)
            .or_else(|| env::split_paths(path).find_map(mounted));
        found.ok_or_else(|| self.not_in_toolset(word.as_ref()))
    }
}

/// The variables that every cell has.
fn own_variables() -> BTreeMap<OsString, OsString> {
    let own =
        [("PATH", TOOLS), ("HOME", HOME), ("USER", USER), ("LANG", "C.UTF-8"), ("TERM", "dumb")];
    own.map(|(name, value)| (name.into(), value.into())).into()
}

fn mount_of<'a>(path: &Path, mounts: &'a [Mount]) -> Option<&'a Mount> {
    mounts
        .iter()
        .filter(|mount| path.starts_with(&mount.target))
        .max_by_key(|mount| mount.target.as_os_str().len())
}

/// Where the host has a mounted path of the cell.
fn on_host(path: &Path, mounts: &[Mount]) -> Option<PathBuf> {
    let mount = mount_of(path, mounts)?;
    Some(mount.source.iter().chain(path.strip_prefix(&mount.target).ok()?).collect())
}
