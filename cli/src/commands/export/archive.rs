use super::Destination;
use crate::failure::Failure;
use crate::output;
use crate::project::{Locking, Project};

pub(super) fn export(project: &Project, locking: Locking, to: &Destination) -> Result<(), Failure> {
    to.refuse_terminal()?;
    let builder = project.builder()?;
    let pinned = project.lock(&builder, &locking.update())?;
    to.stream(|file| Ok(builder.export(&project.manifest, &pinned, file)?))?;
    output::say([format!("wrote the closure {} to {}", pinned.digest(), to.name().display())]);
    Ok(())
}
