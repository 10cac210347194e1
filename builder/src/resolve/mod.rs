//! Finds every file that a manifest's entries need, by reading files and running nothing.

mod cook;
mod data;
mod elf;
mod error;
pub(crate) mod ld_cache;
mod loader;
mod miss;
mod process;
mod record;
mod shebang;
mod shim;
mod tool;
pub(crate) mod tree;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub(crate) use elf::Kind;
pub(crate) use error::ResolveError;
pub use miss::Miss;
use process::Linker;
use record::Record;
pub(crate) use record::clash;

use crate::build::Supply;
use crate::error::Result;
use crate::lock::Entries;
use crate::manifest::{Manifest, Name, Provider, Request, Want};
use crate::platform::Platform;
use crate::smoke::Trial;
use crate::source::{self, Found, Source};
use crate::store::Session;

/// The places that entries come from.
pub(crate) struct Sources {
    pub(crate) base: Source,
    /// Where the base keeps programs, in order.
    pub(crate) search_path: Vec<PathBuf>,
}

impl Sources {
    /// The source that `want` resolves in, and the path there if it names one.
    fn of(&self, want: &Want) -> (Source, Option<PathBuf>) {
        match &want.from {
            Provider::Base => (self.base.clone(), None),
            Provider::Host { path, .. } => (self.base.clone(), Some(path.clone())),
            Provider::Project(path) => {
                (self.base.under(source::project(&path.anchor)), Some(path.in_closure()))
            }
        }
    }
}

struct Resolver<'a> {
    manifest: &'a Manifest,
    sources: &'a Sources,
    linker: &'a Linker,
    /// The real path of every declared tool, whether it is resolved now or pinned already.
    tools: BTreeMap<Name, PathBuf>,
    record: Record<'a>,
    trials: Vec<Trial>,
}

/// What resolving has found.
#[derive(Default)]
pub(crate) struct Resolved {
    pub(crate) entries: Entries,
    /// The smoke tests of the tools among them.
    pub(crate) trials: Vec<Trial>,
}

/// Resolves the entries of `manifest` that `is_new` picks, and takes their files into the store.
/// `pinned` holds the others.
pub(crate) fn resolve(
    manifest: &Manifest,
    is_new: impl Fn(&Request) -> bool,
    pinned: &Entries,
    sources: &Sources,
    session: &Session,
) -> Result<Resolved> {
    let mut linker = Linker::new(Platform::CURRENT);
    for (request, want) in &manifest.wants {
        if let (Request::Library(name), (source, Some(path))) = (request, sources.of(want)) {
            linker.declared.insert(name.to_string(), (source, path));
        }
    }
    let tools =
        pinned.tools().into_iter().map(|(name, entry)| (name.clone(), entry.path.as_path().into()));
    let mut resolver = Resolver {
        manifest,
        trials: Vec::new(),
        sources,
        linker: &linker,
        tools: tools.collect(),
        record: Record::new(session),
    };

    let wants: Vec<_> = manifest.wants.iter().filter(|(request, _)| is_new(request)).collect();
    let blame = |request: &Request, want: &Want, error: crate::Error| {
        let error = if error.chain().is_empty() { error } else { error.through(request) };
        error.at(&want.place)
    };
    // Scripts refer to other tools, so all are located before any is resolved.
    let mut programs = BTreeMap::new();
    for (request, want) in &wants {
        if let Request::Tool(name) = request {
            let (source, found) =
                resolver.locate(name, want).map_err(|error| blame(request, want, error))?;
            resolver.tools.insert(name.clone(), found.path.clone());
            programs.insert(name, (source, found));
        }
    }
    for (request, want) in wants {
        tracing::debug!(%request, "resolving");
        let resolved = match request {
            Request::Tool(name) => resolver.tool(name, want, &programs[name].0, &programs[name].1),
            Request::Library(name) => resolver.library(request, name, want),
            Request::File(path) => resolver.declared_data(request, path, want),
        };
        resolved.map_err(|error| blame(request, want, error))?;
    }
    let uncompiled = std::mem::take(&mut resolver.record.uncompiled);
    let mut entries = resolver.record.finish()?;
    if !uncompiled.is_empty() {
        let mut world = entries.clone();
        // A pin that differs is for the caller to explain.
        pinned.iter().for_each(|entry| drop(world.insert(entry.clone())));
        for entry in uncompiled {
            entries
                .insert(Supply::of_manifest(manifest).compiled(session, &world, entry)?)
                .map_err(|rivals| clash(&rivals))?;
        }
    }
    Ok(Resolved { entries, trials: resolver.trials })
}

fn existing(source: &Source, path: PathBuf) -> Result<Found> {
    source.find(&path)?.ok_or_else(|| ResolveError::NoFile { path }.into())
}
