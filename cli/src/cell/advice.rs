//! Warns of manifests that will not do what their authors expect.

use std::collections::BTreeSet;

use toolcell_builder::{ClosurePath, Mark, MissingTool, Pinned, Request};
use toolcell_executor::{Gap, Plan};

use super::{Protection, wall};
use crate::output::{quoted, some_of};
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

    /// Says what a cell that is about to start will not do as its manifest suggests.
    pub(crate) fn warn_of(&self, plan: &Plan, protection: &Protection) {
        self.warn_of_gaps(plan);
        for warning in &protection.warnings {
            tracing::warn!("{warning}");
        }
        for warning in &protection.git.warnings {
            self.site.dirs.warn_once(warning);
        }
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
}
