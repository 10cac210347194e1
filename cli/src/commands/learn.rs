use crate::failure::{Cause, Failure};
use crate::project::Choice;

/// Trace real work, and propose the manifest lines that it needs
#[derive(Debug, clap::Args)]
pub(super) struct Learn {}

impl Learn {
    pub(super) fn execute(self, _choice: &Choice) -> Result<(), Failure> {
        Err(Failure::new(Cause::Usage, "`learn` is not available yet"))
    }
}
