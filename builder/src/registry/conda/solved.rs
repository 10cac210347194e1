//! The packages that a solve has picked, unpacked, as a database.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::depot::Depot;
use crate::error::Result;
use crate::ownership::{Database, Files};
use crate::package::Package;
use crate::source::{self, Source};

/// By name: each package, and the names that it depends on.
type Packages = BTreeMap<String, (Arc<Package>, Vec<String>)>;

pub(crate) struct Solved {
    depot: Arc<Depot>,
    packages: Packages,
    /// All of them, as one tree.
    pub(crate) source: Source,
}

impl Solved {
    pub(super) fn new(depot: &Arc<Depot>, packages: Packages) -> Result<Self> {
        let all: Vec<_> = packages.values().map(|(package, _)| Arc::clone(package)).collect();
        Ok(Self { depot: Arc::clone(depot), source: source::packages(depot, &all)?, packages })
    }

    /// The package `name`, and then all that it needs.
    pub(crate) fn with_needs(&self, name: &str) -> Vec<Arc<Package>> {
        let (mut found, mut next) = (Vec::from_iter(self.packages.get(name)), 0);
        while let Some((_, depends)) = found.get(next) {
            for needed in depends.iter().filter_map(|name| self.packages.get(name)) {
                if !found.contains(&needed) {
                    found.push(needed);
                }
            }
            next += 1;
        }
        found.into_iter().map(|(package, _)| Arc::clone(package)).collect()
    }
}

impl Database for Solved {
    fn owner(&self, path: &Path) -> Result<Option<String>> {
        let origin = self.source.node(path)?.map(|_| self.source.origin(path)).transpose()?;
        Ok(origin.and_then(|origin| Some(origin.packages().first()?.name.clone())))
    }

    fn depends(&self, name: &str) -> Result<Vec<String>> {
        let names = self.packages.get(name).into_iter().flat_map(|(_, depends)| depends);
        // The others are virtual, such as `__glibc`.
        Ok(names.filter(|name| self.packages.contains_key(*name)).cloned().collect())
    }

    fn files(&self, name: &str) -> Result<Files> {
        let Some((package, _)) = self.packages.get(name) else { return Ok(Files::default()) };
        Files::of_package(package, source::packages(&self.depot, std::slice::from_ref(package))?)
    }
}
