//! Debian's packages.

use std::fs::File;
use std::path::Path;

use crate::depot::unpack::Unpacker;
use crate::depot::{Depot, DepotError, Location};
use crate::error::Result;
use crate::package::{Package, Spec};
use crate::registry::Target;
use crate::source::Source;

/// A suite, as a tree whose packages are downloaded when their files are first needed.
pub(crate) struct Suite;

impl Suite {
    /// Opens the suite `name`, or the machine's own. The `named` packages win any file that
    /// others have too.
    pub(crate) fn open(_target: &Target<'_>, _name: Option<&str>, _named: &[Spec]) -> Result<Self> {
        Err(missing())
    }

    /// All of it, for an apt base; or all but libc, which another base supplies.
    pub(crate) fn source(&self, _with_libc: bool) -> Source {
        Source::default()
    }

    /// One of the named packages alone, with the alternatives that it would register.
    pub(crate) fn only(&self, _spec: &Spec) -> Result<Source> {
        Err(missing())
    }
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
        message: "apt is not available yet".into(),
        hint: "use another source".into(),
    }
    .into()
}
