//! The manifest: what people write, and what it amounts to once `extends` is applied.

mod addition;
mod amount;
mod edit;
mod error;
mod json_schema;
mod load;
mod names;
mod network;
mod policy;
mod preset;
mod provider;
mod rules;
mod schema;
mod text;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use addition::Addition;
pub(crate) use addition::Offer;
pub(crate) use amount::Time;
pub use amount::{Resource, parse_size};
pub use edit::Edit;
pub(crate) use error::ManifestError;
pub use names::{Name, Request, VariableName, VariablePattern};
pub use network::{Network, Secret, SecretSource};
pub use policy::{Env, Limits, Mount, MountMode, Policy, Wall, Workspace, WorkspaceMode};
pub(crate) use provider::{Base, ProjectPath, Provider};
pub(crate) use rules::are_within;
pub use rules::{Action, Rule};
pub(crate) use schema::{Entry, Value};
pub use text::Place;
pub(crate) use text::Text;
pub use watch::{Tripwire, Watch};

use self::preset::Presets;
use crate::error::Result;
use crate::hash::Digest;
use crate::lock::{self, Entries, Origin};
use crate::platform::Platform;
use crate::recipe::{self, Known};
use crate::wasm::Runtime;

/// An effective manifest: one file with all that it extends.
#[derive(Debug, Clone)]
pub struct Manifest {
    path: PathBuf,
    description: Option<String>,
    digest: Digest,
    pub(crate) base: Base,
    /// Empty unless the manifest names them.
    pub(crate) platforms: BTreeSet<Platform>,
    pub(crate) wants: BTreeMap<Request, Want>,
    /// The presets that it extends.
    pub(crate) presets: BTreeSet<String>,
    /// Every key that a `false` has taken away.
    removed: BTreeSet<String>,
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
    pub(crate) features: BTreeSet<Name>,
    /// Whether a tool brings more than its program and libraries.
    pub(crate) has_data: bool,
    /// Whether it is one of a preset's extras, which a base may lack.
    pub(crate) is_extra: bool,
    /// What runs a tool that is a WASI module.
    pub(crate) runtime: Option<&'static Runtime>,
    /// The project's own recipe for a tool.
    pub(crate) recipe: Option<Arc<Known>>,
    pub(crate) place: Place,
}

impl Want {
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.from == other.from && self.details() == other.details()
    }

    /// One line that changes whenever the pins must, the same in every checkout.
    pub(crate) fn describe(&self, manifest_folder: &Path) -> String {
        let from = self.from.describe(manifest_folder);
        self.details().into_iter().fold(from, |text, detail| format!("{text} ({detail})"))
    }

    fn details(&self) -> Vec<String> {
        let features: Vec<_> = self.features.iter().map(Name::as_ref).collect();
        let features = (!features.is_empty()).then(|| format!("features {}", features.join(", ")));
        let recipe = self
            .recipe
            .as_ref()
            .map(|known| format!("the project's recipe {} {:.32}", known.name, known.hash));
        let runtime = self.runtime.map(|runtime| format!("runtime {}", runtime.name));
        [
            self.program.as_ref().map(|program| format!("program {program}")),
            features,
            (!self.has_data).then(|| "no data".into()),
            runtime,
            recipe,
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

impl Manifest {
    /// Reads the manifest at `path` and all that it extends.
    pub fn load(path: &Path) -> Result<Self> {
        load::load(path, None, Presets::AsLocked)
    }

    /// Like [`Self::load`], with all that its presets give today, whatever its lock has of them.
    pub fn load_for_update(path: &Path) -> Result<Self> {
        load::load(path, None, Presets::Current)
    }

    /// Whether a `false` takes this entry away.
    pub(crate) fn removes(&self, entry: &Request) -> bool {
        self.removed.contains(&entry.to_string())
    }

    /// Whether `sh = false` keeps bash from answering to that name.
    pub(crate) fn refuses_sh(&self) -> bool {
        self.removed.contains("tools.sh")
    }

    /// The manifest's own file, free of links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where its lock lies.
    pub fn lock_path(&self) -> PathBuf {
        lock_beside(&self.path)
    }

    /// Stands for its text, and that of all it extends.
    pub fn digest(&self) -> Digest {
        self.digest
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

    /// The features that a declared tool's recipe offers.
    pub fn features_of(&self, tool: &Name) -> Vec<Name> {
        let Some(want) = self.wants.get(&Request::Tool(tool.clone())) else { return Vec::new() };
        let program = want.program.as_ref().unwrap_or(tool).as_ref();
        let known = want.recipe.clone().or_else(|| recipe::built_in(program, program));
        known.map(|known| known.recipe.features.keys().cloned().collect()).unwrap_or_default()
    }

    /// Whether a recipe of the project's decides what `entry` brings.
    pub fn has_own_recipe(&self, entry: &Request) -> bool {
        self.wants.get(entry).is_some_and(|want| want.recipe.is_some())
    }

    /// Whether what `entry` asks for comes from the user, who has just named the `vouched` entries.
    /// A recipe of the project's asks in vain: an agent may have left it for the tool that the user
    /// would add next.
    pub(crate) fn is_heard(&self, entry: &Request, vouched: &BTreeSet<Request>) -> bool {
        vouched.contains(entry) && !self.has_own_recipe(entry)
    }

    /// The entries that run nothing before they are trusted: those that have a file or a recipe of
    /// the project's among `entries`, and downloads.
    pub(crate) fn needs_trust_to_run(&self, entries: &Entries) -> BTreeSet<Request> {
        let is_own =
            |want: &Want| want.recipe.is_some() || matches!(want.from, Provider::Url { .. });
        let own = self.wants.iter().filter(|(_, want)| is_own(want));
        // A file of the project may be named by its whole path too.
        let root = self.root();
        let is_inside = |entry: &&lock::Entry| matches!(entry.origin(), Some(Origin::Host(at)) if Path::new(at).starts_with(root));
        let inside = entries.iter().filter(is_inside).flat_map(|it| entries.requests_needing(it));
        own.map(|(request, _)| request.clone())
            .chain(entries.project_requests())
            .chain(inside)
            .collect()
    }

    /// The files that decide what a cell holds: manifests, their locks and pinned project files.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let manifests = self.parts.iter().flat_map(|part| [part.clone(), lock_beside(part)]);
        let project_files = self.project_paths().map(ProjectPath::on_disk);
        manifests.chain(project_files).chain([recipe::folder_for(self.folder())]).collect()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The folder that holds it, or that holds its `toolsets`.
    pub(crate) fn root(&self) -> &Path {
        let folder = self.folder();
        folder.parent().filter(|_| folder.ends_with("toolsets")).unwrap_or(folder)
    }

    /// Where a package manager that is started in the project would seek the project's settings:
    /// from the current folder and from the manifest's, up to the top of their repository.
    pub(crate) fn project_folders(&self) -> Vec<PathBuf> {
        let (root, here) = (self.root(), std::env::current_dir().unwrap_or_default());
        let top = root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(root);
        // What lies in the home folder, or above it, is the user's own.
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let is_projects = |folder: &&Path| {
            folder.starts_with(top) && !home.as_ref().is_some_and(|home| home.starts_with(folder))
        };
        let folders = here.ancestors().chain(root.ancestors()).filter(is_projects);
        folders.map(PathBuf::from).collect::<BTreeSet<_>>().into_iter().collect()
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
