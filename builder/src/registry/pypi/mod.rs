//! Wheels.

use std::fs::File;
use std::path::Path;

use crate::depot::unpack::Unpacker;
use crate::depot::{Depot, DepotError, Location};
use crate::error::Result;
use crate::package::{Package, Spec};
use crate::registry::{Solution, Target};

/// Where wheels' modules lie.
pub(crate) const SITE: &str = "/opt/toolcell/python/lib";
/// Where their scripts lie, with one for each entry point.
pub(crate) const BIN: &str = "/opt/toolcell/python/bin";

/// Resolves `specs` together, for this version of Python and this glibc.
pub(crate) fn solve(
    _target: &Target<'_>,
    _specs: &[Spec],
    _python: &str,
    _glibc: (u32, u32),
) -> Result<Solution> {
    Err(missing())
}

pub(super) fn locations(_depot: &Depot, _package: &Package) -> Result<Vec<Location>> {
    Err(missing())
}

pub(super) fn unpack(
    _package: &Package,
    _archive: File,
    _unpacker: &mut Unpacker,
    _into: &Path,
) -> Result<()> {
    Err(missing())
}

fn missing() -> crate::Error {
    DepotError::Setting {
        message: "pypi is not available yet".into(),
        hint: "use another source".into(),
    }
    .into()
}
