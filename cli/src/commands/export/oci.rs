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
    let around = project.surroundings(builder, pinned)?;
    let image =
        to.stream(|file| Ok(builder.export_image(&project.manifest, pinned, &around, file)?))?;
    output::say([format!("wrote the image {image} to {}", to.name().display())]);
    Ok(())
}
