use super::Destination;
use crate::failure::{Cause, Failure};
use crate::project::{Locking, Project};

pub(super) fn export(_: &Project, _: Locking, destination: &Destination) -> Result<(), Failure> {
    destination.refuse_terminal()?;
    Err(Failure::new(Cause::Fault, "this version writes no archives"))
}
