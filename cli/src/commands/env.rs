use crate::failure::{Cause, Failure};
use crate::project::Choice;

/// Env
#[derive(Debug, clap::Args)]
pub(super) struct Env {}

impl Env {
    pub(super) fn execute(self, _choice: &Choice) -> Result<(), Failure> {
        Err(Failure::new(Cause::Usage, "not available yet"))
    }
}
