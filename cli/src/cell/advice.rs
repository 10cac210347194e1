//! Warns of manifests that will not do what their authors expect.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use toolcell_builder::{ClosurePath, Mark, MissingTool, Pinned, Request, WorkspaceMode};
use toolcell_executor::{Gap, Plan, Spec};

use super::wall;
use crate::output::{quoted, some_of};
use crate::project::Project;
use crate::workspace::bounded;

/// That of some two million files.
const LARGEST_INDEX: u64 = 256 << 20;

impl Project {
    pub(crate) fn advise(&self, pinned: &Pinned) {
        let contents = pinned.contents();
        let tools_with = |mark: Mark| {
            let has_mark = |path: &ClosurePath| {
                contents.parts.iter().any(|part| part.path == *path && part.marks.contains(&mark))
            };
            let tools = contents.tools.iter().filter(|(_, path)| has_mark(path));
            tools.map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ")
        };
        let (compilers, multi_call) = (tools_with(Mark::Compiler), tools_with(Mark::MultiCall));
        if !compilers.is_empty() && !self.manifest.policy().workspace.exec {
            tracing::warn!(
                "nothing that is built with {compilers} can run in the cell; to let it, set `exec = true` in [workspace]"
            );
        }
        if let tools @ [_, ..] = pinned.suggested() {
            let users: BTreeSet<_> =
                tools.iter().flat_map(|it| &it.needed_by).map(Request::key).collect();
            let words: Vec<_> = tools.iter().map(MissingTool::addition).collect();
            tracing::warn!(
                "some of the work of {} starts tools that are not declared; to grant them, run {}",
                some_of(users.into_iter().map(|user| format!("`{user}`"))),
                self.command(&format!("add {}", words.join(" ")))
            );
        }
        for setting in pinned.withheld().iter().map(|path| path.display().to_string()) {
            let add = self.command(&format!("add {}", quoted(&setting)));
            tracing::warn!(
                "{setting} looks as if it held a login, and stays out; to pin it, run {add}"
            );
        }
        if !multi_call.is_empty() && pinned.is_changed() {
            tracing::warn!(
                "a multi-call binary stands behind {multi_call}: the agent can run all of its applets"
            );
        }
    }

    /// Says once what a cell that is about to start will not do as its manifest suggests.
    pub(crate) fn warn_of(&self, plan: &Plan, spec: &Spec) {
        self.warn_of_gaps(plan);
        self.warn_of_hooks();
        self.warn_of_tracked(&spec.hidden);
    }

    pub(crate) fn warn_of_gaps(&self, plan: &Plan) {
        for gap in plan.gaps() {
            match gap {
                // It is no boundary, so it is never passed over unless the user has asked for it.
                Gap::Emulated if wall::accelerator().is_some() => {}
                Gap::Emulated => {
                    tracing::warn!("{gap}; to accept that, set {}=emulation", wall::ACCELERATOR);
                }
                _ => self.site.dirs.warn_once(&gap.to_string()),
            }
        }
    }

    /// git keeps its own copy of a tracked file, and takes the hidden one for changed.
    fn warn_of_tracked(&self, hidden: &[PathBuf]) {
        let workspace = &self.site.workspace;
        let Some(repository) = workspace.repository.as_ref().filter(|_| !hidden.is_empty()) else {
            return;
        };
        let file = repository.own.join("index");
        let index = match bounded::read(&file, LARGEST_INDEX) {
            Ok(index) => index,
            Err(error) if error.kind() == ErrorKind::NotFound => return,
            Err(error) => {
                return self.site.dirs.warn_once(&format!(
                    "cannot tell from {} whether git tracks a hidden file: {error}",
                    file.display()
                ));
            }
        };
        for path in hidden {
            let Ok(inner) = path.strip_prefix(&workspace.root) else { continue };
            // In the index a path follows a binary length, and ends in a NUL.
            let name =
                [inner.as_os_str().as_bytes(), if path.is_dir() { b"/" } else { b"\0" }].concat();
            let is_whole = |at: usize| index[at.saturating_sub(2)] == 0;
            if memchr::memmem::find_iter(&index, &name).any(is_whole) {
                self.site.dirs.warn_once(&format!(
                    "{} is hidden, but git tracks it: the cell can read it from git's history, and git there sees it as changed",
                    path.display()
                ));
            }
        }
    }

    /// git passes over a hook that cannot run, and commits all the same.
    fn warn_of_hooks(&self) {
        let (policy, workspace) = (&self.manifest.policy().workspace, &self.site.workspace);
        if policy.exec || policy.mode < WorkspaceMode::Review || !self.declares("git") {
            return;
        }
        for hook in
            workspace.repository.iter().flat_map(|repository| repository.hooks(&workspace.root))
        {
            self.site.dirs.warn_once(&format!(
                "git in the cell will skip the hook {}; to let it run, set `exec = true` in [workspace]",
                hook.display()
            ));
        }
    }
}
