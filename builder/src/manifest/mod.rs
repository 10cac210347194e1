//! The manifest: what people write, and what it amounts to once `extends` is applied.

mod edit;
mod error;
mod load;
mod names;
mod policy;
mod provider;
mod schema;
mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use edit::{Addition, Edit};
pub(crate) use error::ManifestError;
pub use names::{Name, Request, VariableName, VariablePattern};
pub use policy::{Env, Mount, MountMode, Policy, Workspace, WorkspaceMode};
pub(crate) use provider::{Base, ProjectPath, Provider};
pub use text::Place;

use crate::error::Result;

/// An effective manifest: one file with all that it extends.
#[derive(Debug, Clone)]
pub struct Manifest {
    path: PathBuf,
    description: Option<String>,
    pub(crate) base: Base,
    pub(crate) wants: BTreeMap<Request, Want>,
    policy: Policy,
    parts: Vec<PathBuf>,
    /// The nearest extended manifests that have a lock.
    pub(crate) locked_parents: Vec<PathBuf>,
}

/// What one line of `[tools]`, `[libraries]` or `[files]` asks for.
#[derive(Debug, Clone)]
pub(crate) struct Want {
    pub(crate) from: Provider,
    /// A tool's name at its source, where that is another.
    pub(crate) program: Option<Name>,
    pub(crate) place: Place,
}

impl Want {
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (&self.from, &self.program) == (&other.from, &other.program)
    }

    /// One line that changes whenever the pins must, the same in every checkout.
    pub(crate) fn describe(&self, manifest_folder: &Path) -> String {
        let from = self.from.describe(manifest_folder);
        match &self.program {
            Some(program) => format!("{from} (program {program})"),
            None => from,
        }
    }
}

impl Manifest {
    /// Reads the manifest at `path` and all that it extends.
    pub fn load(path: &Path) -> Result<Self> {
        load::load(path, None)
    }

    /// The manifest's own file, free of links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where its lock lies.
    pub fn lock_path(&self) -> PathBuf {
        lock_beside(&self.path)
    }

    /// Its own description, or the last one that it extends.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// All that it says beyond the closure's contents.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The names on the cell's `PATH`, sorted.
    pub fn tools(&self) -> impl Iterator<Item = &Name> {
        self.wants.keys().filter_map(Request::as_tool)
    }

    /// The files that decide what a cell holds: manifests, their locks and pinned project files.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let manifests = self.parts.iter().flat_map(|part| [part.clone(), lock_beside(part)]);
        manifests.chain(self.project_paths().map(ProjectPath::on_disk)).collect()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn project_paths(&self) -> impl Iterator<Item = &ProjectPath> {
        self.wants.values().filter_map(|want| match &want.from {
            Provider::Project(path) => Some(path),
            _ => None,
        })
    }

    /// The entries as a lock records them.
    pub(crate) fn requests(&self) -> BTreeMap<Request, String> {
        let describe = |want: &Want| want.describe(self.folder());
        self.wants.iter().map(|(request, want)| (request.clone(), describe(want))).collect()
    }
}

pub(crate) fn lock_beside(manifest: &Path) -> PathBuf {
    manifest.with_extension("lock")
}
