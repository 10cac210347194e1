use crate::failure::{Cause, Failure};
use crate::project::Choice;

/// Doctor
#[derive(Debug, clap::Args)]
pub(super) struct Doctor {}

impl Doctor {
    pub(super) fn execute(self, _choice: &Choice) -> Result<(), Failure> {
        Err(Failure::new(Cause::Usage, "not available yet"))
    }
}
