use toolcell_builder::{Builder, Pinned};

use super::Destination;
use crate::failure::Failure;
use crate::output;
use crate::project::Project;

pub(super) fn export(
    project: &Project,
    builder: &Builder,
    pinned: &Pinned,
    to: &Destination,
) -> Result<(), Failure> {
    to.stream(|file| Ok(builder.export(&project.manifest, pinned, file)?))?;
    output::say([format!("wrote the closure {} to {}", pinned.digest(), to.name().display())]);
    Ok(())
}
