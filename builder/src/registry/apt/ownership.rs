//! A suite as a database of packages.

use std::path::Path;
use std::sync::Arc;

use super::Suite;
use super::tree::Tree;
use crate::error::Result;
use crate::ownership::{Database, Files};
use crate::source;

impl Database for Suite {
    fn owner(&self, path: &Path) -> Result<Option<String>> {
        let tree = Tree { archive: Arc::clone(&self.archive), with_libc: true };
        let owners = tree.ranked(self.archive.listed_owners(path)?, path)?;
        Ok(owners.first().map(|owner| owner.package.name.clone()))
    }

    fn depends(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.archive.catalog.get(name)?.map(|it| it.depends.clone()).unwrap_or_default())
    }

    fn files(&self, name: &str) -> Result<Files> {
        self.prefetch(&[name])?;
        let package = Arc::clone(&self.archive.catalog.require(name)?.package);
        let source = source::packages(&self.archive.depot, std::slice::from_ref(&package))?;
        Files::of_package(&package, source)
    }

    fn is_library(&self, name: &str) -> Result<bool> {
        Ok(self.archive.catalog.require(name)?.is_library)
    }

    fn prefetch(&self, names: &[&str]) -> Result<()> {
        let candidates = names.iter().map(|name| self.archive.catalog.require(name));
        self.archive.open(&candidates.collect::<Result<Vec<_>>>()?).map(drop)
    }
}
