//! The changes that cells have made to a `review` workspace.

use toolcell_executor::Spec;

use crate::failure::{Cause, Failure};
use crate::project::Project;

/// The layers of one run, while it runs.
pub(crate) struct Recording;

impl Recording {
    /// Gives the workspace's mounts in `spec` layers. Dropping the result discards them.
    pub(crate) fn start(_project: &Project, _spec: &mut Spec) -> Result<Self, Failure> {
        Err(Failure::new(Cause::Usage, "not available yet"))
    }

    /// Keeps the layers if they hold a change, and tells the user so.
    pub(crate) fn finish(self, _project: &Project) {}
}
