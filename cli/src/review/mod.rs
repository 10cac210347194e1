//! The changes that cells have made to a `review` workspace.

mod apply;
mod guard;
mod hand_over;
mod run;
mod scan;
mod show;

use std::path::Path;

use toolcell_builder::WorkspaceMode;
use toolcell_executor::{Access, Spec};

pub(crate) use self::apply::apply;
use self::guard::Guard;
pub(crate) use self::run::Run;
pub(crate) use self::show::Report;
use crate::failure::Failure;
use crate::hold::Policy;
use crate::output::{self, count};
use crate::project::Project;

/// The layers of one run, while it runs.
pub(crate) struct Recording(Option<Run>);

impl Recording {
    /// Gives the workspace's mounts in `spec` layers. Dropping the result discards them.
    pub(crate) fn start(
        project: &Project,
        spec: &mut Spec,
        policy: &Policy,
    ) -> Result<Self, Failure> {
        let workspace = &project.site.workspace;
        let common = workspace.repository.as_ref().map(|repository| repository.common.as_path());
        let is_mounted = |folder: &&Path| {
            let mut writable = spec.mounts.iter().filter(|mount| mount.access == Access::Write);
            writable.any(|mount| mount.source == *folder && mount.target == *folder)
        };
        let roots: Vec<_> =
            [workspace.root.as_path()].into_iter().chain(common.filter(is_mounted)).collect();
        let run =
            Run::create(&project.site, &roots, Guard::new(&project.site.workspace, policy, spec)?)?;
        spec.layers = run.layers();
        Ok(Self(Some(run)))
    }

    /// Gives a writable workspace layers that are never offered for review, even if this process
    /// is killed. Dropping the result removes them.
    pub(crate) fn throwaway(
        project: &Project,
        spec: &mut Spec,
        policy: &Policy,
    ) -> Result<Option<Self>, Failure> {
        if project.manifest.policy().workspace.mode < WorkspaceMode::Review {
            return Ok(None);
        }
        let recording = Self::start(project, spec, policy)?;
        recording.0.iter().try_for_each(Run::unlist)?;
        Ok(Some(recording))
    }

    /// Keeps the layers if they hold a change, and tells the user so.
    pub(crate) fn finish(mut self, project: &Project) {
        let Some(run) = self.0.take() else { return };
        let command = project.command(&format!("review {}", run.id));
        match run.changes() {
            Ok(changes) if changes.is_empty() => self.0 = Some(run),
            Ok(changes) => output::say([format!(
                "run {} made {}; to see them, run {command}",
                run.id,
                count(changes.len(), "change")
            )]),
            Err(failure) => {
                tracing::warn!("{}; the changes are kept for {command}", failure.message);
            }
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(Err(failure)) = self.0.take().map(Run::discard) {
            tracing::warn!("{}", failure.message);
        }
    }
}
