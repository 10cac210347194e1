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
    let builder = project.builder()?;
    let pinned = project.lock_for_publishing(&builder, &locking.update(), publishing)?;
    to.stream(|file| Ok(builder.export(&project.manifest, &pinned, file)?))?;
    output::say([format!("wrote the closure {} to {}", pinned.digest(), to.name().display())]);
    Ok(())
}
