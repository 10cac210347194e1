//! npm's packages.

use std::fs::File;
use std::path::Path;

use crate::depot::unpack::Unpacker;
use crate::depot::{Depot, DepotError, Location};
use crate::error::Result;
use crate::package::{Package, Spec};
use crate::registry::{Solution, Target};
use crate::source::Source;

/// The folder that holds `node_modules`. A package lies at its `at` below this.
pub(crate) const TOP: &str = "/opt/toolcell/node";

/// Resolves `specs` together.
pub(crate) fn solve(_target: &Target<'_>, _specs: &[Spec]) -> Result<Solution> {
    Err(missing())
}

/// The programs that a package's `bin` names, with their paths in `source`.
pub(crate) fn programs(
    _source: &Source,
    _package: &Package,
) -> Result<Vec<(String, std::path::PathBuf)>> {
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
        message: "npm is not available yet".into(),
        hint: "use another source".into(),
    }
    .into()
}
