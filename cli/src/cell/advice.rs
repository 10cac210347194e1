//! Warns of manifests that will not do what their authors expect.

use toolcell_builder::{ClosurePath, Mark, Pinned, WorkspaceMode};

use crate::project::Project;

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
        if !multi_call.is_empty() && pinned.is_changed() {
            tracing::warn!(
                "a multi-call binary stands behind {multi_call}: the agent can run all of its applets"
            );
        }
    }

    /// git passes over a hook that cannot run, and commits all the same.
    pub(crate) fn warn_of_hooks(&self) {
        let (policy, workspace) = (&self.manifest.policy().workspace, &self.site.workspace);
        if policy.exec
            || policy.mode != WorkspaceMode::Write
            || self.manifest.tools().all(|tool| tool.as_ref() != "git")
        {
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
