use super::Destination;
use crate::failure::Failure;
use crate::output;
use crate::project::{Locking, Project, Publishing};

pub(super) fn export(
    project: &Project,
    locking: Locking,
    publishing: Publishing,
    to: &Destination,
) -> Result<(), Failure> {
    to.refuse_terminal()?;
    let (builder, manifest) = (project.builder()?, &project.manifest);
    let pinned = project.lock_for_publishing(&builder, &locking.update(), publishing)?;
    let around = project.surroundings(&builder, &pinned)?;
    let image = to.stream(|file| Ok(builder.export_image(manifest, &pinned, &around, file)?))?;
    output::say([format!("wrote the image {image} to {}", to.name().display())]);
    Ok(())
}
