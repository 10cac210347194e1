//! The registries. Each picks packages, says where to get them, and unpacks one into a folder that
//! stands for a closure's root. No install script is ever run.

pub(crate) mod apt;
mod client;
pub(crate) mod conda;
pub(crate) mod download;
mod entry_point;
pub(crate) mod names;
pub(crate) mod nix;

pub(crate) mod npm;
pub(crate) mod pypi;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::depot::unpack::Unpacker;
use crate::depot::{Depot, Location};
use crate::error::{IoContext, Result};
use crate::package::{Package, Registry, Spec};
use crate::platform::Platform;

/// For the list of one project's files or versions, at pypi or npm.
const LARGEST_PAGE: u64 = 1 << 30;

/// What packages are being picked for.
pub(crate) struct Target<'a> {
    pub(crate) depot: &'a Arc<Depot>,
    pub(crate) platform: Platform,
    /// The registry's packages that other entries pin. They are to stay as they are.
    pub(crate) held: &'a [Arc<Package>],
    /// The host's folders of programs, without the workspace's, for finding uv and npm.
    pub(crate) host_path: &'a [PathBuf],
}

/// For each spec, its package and then all that this needs.
pub(crate) type Solution = BTreeMap<Spec, Vec<Arc<Package>>>;

/// Everywhere that a pinned package may be, best first.
pub(crate) fn locations(depot: &Depot, package: &Package) -> Result<Vec<Location>> {
    match package.registry {
        Registry::Conda => {
            Ok(conda::channels(depot)?.iter().map(|channel| channel.join(&package.file)).collect())
        }
        Registry::Apt => apt::locations(depot, package),
        Registry::Pypi => pypi::locations(depot, package),
        Registry::Npm => npm::locations(depot, package),
        Registry::Url => Ok(vec![Location::anonymous(&package.file)?]),
    }
}

/// The result depends on the package alone.
pub(crate) fn unpack(package: &Package, archive: &Path, into: &Path) -> Result<()> {
    let (archive, mut unpacker) =
        (File::open(archive).doing("read", archive)?, Unpacker::new(into, package));
    match package.registry {
        Registry::Conda => conda::unpack(package, archive, &mut unpacker, into),
        Registry::Apt => apt::unpack(package, archive, &mut unpacker, into),
        Registry::Pypi => pypi::unpack(package, archive, &mut unpacker, into),
        Registry::Npm => npm::unpack(package, archive, &mut unpacker, into),
        Registry::Url => download::unpack(package, archive, &mut unpacker),
    }?;
    unpacker.finish()
}
