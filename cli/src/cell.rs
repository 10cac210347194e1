//! Lowers a manifest's policy into the executor's spec.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toolcell_builder::{Closure, MountMode, Name, TOOLS, WorkspaceMode, nearest};
use toolcell_executor::{Access, Command, Error, HOME, Mount, Spec, USER};

use crate::failure::{Cause, Failure};
use crate::project::{Project, quoted};

impl Project {
    /// The cell in which `argv`, which is not empty, runs.
    pub(crate) fn spec(&self, closure: &Closure, argv: Vec<OsString>) -> Result<Spec, Failure> {
        let (policy, workspace) = (self.manifest.policy(), &self.site.workspace);
        let has_workspace = policy.workspace.mode != WorkspaceMode::None;
        let cwd = if has_workspace { workspace.start.clone() } else { HOME.into() };
        let (mounts, env) = (self.mounts(), self.environment());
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

    fn environment(&self) -> BTreeMap<OsString, OsString> {
        let policy = &self.manifest.policy().env;
        let own = [
            ("PATH", TOOLS),
            ("HOME", HOME),
            ("USER", USER),
            ("LANG", "C.UTF-8"),
            ("TERM", "dumb"),
        ];
        let mut variables = BTreeMap::from(own.map(|(name, value)| (name.into(), value.into())));
        let passes = |name: &OsStr| {
            name == "TERM" || policy.pass.iter().any(|pattern| pattern.matches(name))
        };
        variables.extend(env::vars_os().filter(|(name, _)| passes(name)));
        variables
            .extend(policy.set.iter().map(|(name, value)| (name.as_ref().into(), value.into())));
        variables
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

    fn not_in_toolset(&self, command: &Path) -> Failure {
        let name = command.file_name().unwrap_or_default().to_string_lossy();
        let grant = format!("to grant it, run {}", self.command(&format!("add {}", quoted(&name))));
        let hint = match nearest(&name, self.manifest.tools()) {
            Some(tool) if tool.as_ref() == name => format!("run it by its name alone: `{tool}`"),
            Some(tool) => format!("{grant}; or did you mean `{tool}`?"),
            None if name.parse::<Name>().is_ok() => grant,
            None => "give a program and its arguments as separate words, or use `bash -c`".into(),
        };
        let message = format!("`{}` is not in the toolset `{}`", command.display(), self.name());
        Failure::new(Cause::NotInToolset, message).hint(hint)
    }

    /// Explains the executor's refusals in the manifest's terms.
    pub(crate) fn explain(&self, error: Error, spec: &Spec) -> Failure {
        if let Error::Exec { program, source } = &error {
            return self.explain_exec(program, source.kind(), spec).unwrap_or_else(|| error.into());
        }
        if let Error::Inspect { path, .. }
        | Error::NotAbsolute { path }
        | Error::MountThroughLink { path, .. } = &error
            && let Some(mount) =
                self.manifest.policy().mounts.values().find(|mount| mount.from == *path)
        {
            return Failure::from(error).at(&mount.place).hint("create it, or correct `from`");
        }
        let (Error::MountOfHostRoot { target }
        | Error::MountCoversReserved { target, .. }
        | Error::MountCoversRoot { target, .. }
        | Error::MountThroughRootLink { target, .. }
        | Error::DuplicateMount { target, .. }
        | Error::NoMountPoint { target, .. }
        | Error::WritableAndExecutable { executable: target, .. }) = &error
        else {
            return error.into();
        };
        match self.manifest.policy().mounts.iter().find(|(at, _)| at.as_path() == target) {
            Some((_, mount)) => Failure::from(error).at(&mount.place),
            None if matches!(error, Error::MountCoversRoot { .. }) => Failure::from(error)
                .hint("name a file of the project by a relative path, or choose another workspace with `-w`"),
            None => error.into(),
        }
    }

    fn explain_exec(&self, program: &Path, kind: ErrorKind, spec: &Spec) -> Option<Failure> {
        let in_cell = spec.command.cwd.join(program);
        let mounted = mount_of(&in_cell, &spec.mounts)
            .filter(|_| on_host(&in_cell, &spec.mounts).is_some_and(|file| file.is_file()));
        let shown = program.display();
        Some(match (kind, mounted) {
            (ErrorKind::NotFound | ErrorKind::NotADirectory, None) => self.not_in_toolset(program),
            (ErrorKind::NotFound, Some(_)) => Failure::new(
                Cause::NotInToolset,
                format!(
                    "the interpreter that `{shown}` names is not in the toolset `{}`",
                    self.name()
                ),
            )
            .hint(format!("to grant it, run {}", self.command("add TOOL"))),
            (ErrorKind::PermissionDenied, Some(mount)) if !mount.exec => {
                let table = if mount.source == mount.target {
                    "[workspace]"
                } else {
                    "its entry of [mounts]"
                };
                let pin = self.command(&format!("add {}", quoted(&format!("path:{shown}"))));
                Failure::new(
                    Cause::Policy,
                    format!("`{shown}` may not run: nothing that is brought into the cell does"),
                )
                .hint(format!(
                    "to pin this one file, run {pin}; to let all run, set `exec = true` in {table}"
                ))
            }
            (ErrorKind::PermissionDenied, _) => {
                Failure::new(Cause::Policy, format!("`{shown}` is not an executable file"))
                    .hint("a program needs the executable bit: see `chmod +x`")
            }
            _ => return None,
        })
    }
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
