use crate::failure::{Cause, Failure};
use crate::project::Choice;

/// Review
#[derive(Debug, clap::Args)]
pub(super) struct Review {}

impl Review {
    pub(super) fn execute(self, _choice: &Choice) -> Result<(), Failure> {
        Err(Failure::new(Cause::Usage, "not available yet"))
    }
}
