use toolcell_builder::Manifest;

use crate::failure::Failure;
use crate::output;

/// Print the manifest's JSON Schema, for editors and validators
#[derive(Debug, clap::Args)]
pub(super) struct Schema {}

impl Schema {
    pub(super) fn execute() -> Result<(), Failure> {
        output::print_bytes(output::json(&Manifest::json_schema()).as_bytes())
    }
}
