//! Which package each file of a closure comes from, for a bill of materials.

mod dpkg;
mod host;
mod pacman;
mod purl;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::host::Host;
pub(crate) use self::host::Sum;
use crate::error::Error;
use crate::layout::ClosurePath;
use crate::lock::{Cause, Content, Entry, Origin, Part, Pins};
use crate::manifest::Base;
use crate::store::Closure;

/// A closure's files and trees, and their packages.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Inventory {
    /// By package URL.
    pub suppliers: BTreeMap<String, Supplier>,
    /// Sorted by path.
    pub ingredients: Vec<Ingredient>,
}

/// A package of a registry, or of the host's distribution.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Supplier {
    /// Its package URL.
    pub purl: String,
    /// Its name.
    pub name: String,
    /// A download has none.
    pub version: Option<String>,
    /// Its archive's `sha256:…` or `sha512:…`, which a host does not keep.
    pub hash: Option<String>,
}

/// A file or a tree.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ingredient {
    /// What the lock says of it.
    pub part: Part,
    /// The URLs of its packages, as far as they are known.
    pub suppliers: BTreeSet<String>,
    /// Whether the manifest asks for it, rather than only other files.
    pub is_direct: bool,
    /// The files that need it.
    pub needed_by: BTreeSet<ClosurePath>,
}

impl Inventory {
    pub(crate) fn of<E: From<Error>>(
        pins: &Pins,
        base: &Base,
        build: impl FnOnce() -> Result<Closure, E>,
    ) -> Result<Self, E> {
        let is_hosts = |entry: &Entry| matches!(entry.origin(), Some(Origin::Host(_)));
        // The lock does not list a tree's files.
        let closure =
            pins.entries.trees().any(|(entry, _)| is_hosts(entry)).then(build).transpose()?;
        let has_hosts = pins.entries.iter().any(is_hosts);
        let host = if has_hosts { Host::at(Path::new("/")) } else { Host::default() };
        let apt = purl::Distribution::of(base, &pins.entries.packages());
        let entries = || pins.entries.iter().filter(|entry| entry.origin().is_some());
        let paths: BTreeSet<_> = entries().map(|entry| &entry.path).collect();

        let mut inventory = Self::default();
        for (entry, part) in entries().filter_map(|entry| Some((entry, Part::of(entry)?))) {
            let suppliers = match (entry.origin(), &entry.content, &closure) {
                (Some(Origin::Host(path)), Content::File(file), _) => {
                    let label = file.package.as_deref();
                    Vec::from_iter(
                        host.confirmed_owner(path.as_ref(), file.blob.hash, label)?.cloned(),
                    )
                }
                (Some(Origin::Host(path)), Content::Tree(tree), Some(closure)) => {
                    let inner = entry.path.as_path().iter().skip(1);
                    let pinned = closure.path().join(inner.collect::<PathBuf>());
                    host.owners_in(path.as_ref(), &pinned, tree)?
                }
                _ => entry.packages().iter().map(|package| purl::supplier(package, &apt)).collect(),
            };
            let users = entry.reasons.iter().map(|reason| match &reason.cause {
                Cause::Entry(path) if paths.contains(path) => Some(path),
                _ => None,
            });
            let is_direct = users.clone().any(|user| user.is_none());
            let needed_by = users.flatten().filter(|user| **user != entry.path).cloned().collect();
            let urls = suppliers.iter().map(|supplier| supplier.purl.clone()).collect();
            inventory.suppliers.extend(suppliers.into_iter().map(|it| (it.purl.clone(), it)));
            inventory.add(Ingredient { part, suppliers: urls, is_direct, needed_by });
        }
        Ok(inventory)
    }

    /// Two selections of one folder may come to the same tree.
    fn add(&mut self, new: Ingredient) {
        let mut at_path =
            self.ingredients.iter_mut().rev().take_while(|it| it.part.path == new.part.path);
        match at_path.find(|it| it.part.sha256 == new.part.sha256) {
            Some(same) => {
                same.part.reasons.extend(new.part.reasons);
                same.suppliers.extend(new.suppliers);
                same.needed_by.extend(new.needed_by);
                same.is_direct |= new.is_direct;
            }
            None => self.ingredients.push(new),
        }
    }
}
