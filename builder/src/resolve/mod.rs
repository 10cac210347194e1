//! Finds every file that a manifest's entries need, by reading files and by trying the tools.

mod context;
mod data;
mod elf;
mod error;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod helpers;
mod language;
pub(crate) mod ld_cache;
mod library;
mod loader;
mod locate;
mod logins;
mod mentions;
mod miss;
mod modules;
mod needs;
mod node_version;
mod package_data;
mod package_files;
mod php;
mod privacy;
mod process;
mod purpose;
mod recipes;
mod record;
mod script;
mod shebang;
mod shim;
mod sources;
mod system;
mod tool;
pub(crate) mod tree;
mod trial;
mod wasm;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use context::Context;
pub(crate) use elf::Kind;
pub(crate) use error::ResolveError;
use mentions::Mentions;
pub use miss::Miss;
pub use needs::MissingTool;
use process::{Linker, Object, Process};
use record::Record;
pub(crate) use record::clash;
pub(crate) use sources::Setting;
use sources::Sources;

use crate::build::Supply;
use crate::error::{Error, Result};
use crate::layout::is_soname;
use crate::lock::{Entries, Entry, Origin};
use crate::manifest::{Name, Offer, Provider, Request, Want};
use crate::ownership::Ownership;
use crate::package::Registry;
use crate::platform::Platform;
use crate::registry::Solution;
use crate::smoke::Trial;
use crate::source::{Found, Source};
use crate::store::Session;

struct Resolver<'a> {
    sources: &'a Sources<'a>,
    linker: &'a Linker,
    /// The real path of every declared tool, whether it is resolved now or pinned already.
    tools: BTreeMap<Name, PathBuf>,
    /// Where each of those programs comes from.
    tool_origins: BTreeMap<Name, Origin>,
    solutions: BTreeMap<Registry, Solution>,
    ownership: Ownership<'a>,
    record: Record<'a>,
    trials: Vec<Trial>,
    /// The programs and libraries that the entry at hand has loaded, and that are yet to be followed up.
    loaded: Vec<Object>,
    /// By their files on disk.
    mentions: HashMap<PathBuf, Rc<Mentions>>,
    /// The conda package that supplies each path.
    claimed: HashMap<PathBuf, String>,
    /// The host's settings that stay out, since they look as if they held a login.
    withheld: BTreeSet<PathBuf>,
    missing: BTreeMap<Name, MissingTool>,
}

/// What resolving has found.
#[derive(Default)]
pub(crate) struct Resolved {
    pub(crate) entries: Entries,
    /// The indexes that a lock asked for, and that were made again.
    pub(crate) remade: Vec<Entry>,
    /// The smoke tests of the tools among them.
    pub(crate) trials: Vec<Trial>,
    /// The undeclared tools that some of their work needs.
    pub(crate) suggested: Vec<MissingTool>,
    /// The host's settings that stay out, since they look as if they held a login.
    pub(crate) withheld: BTreeSet<PathBuf>,
}

impl Resolved {
    /// Puts the indexes that were `made` in the place of those that were only asked for.
    pub(crate) fn take_indexes(&mut self, made: Vec<Entry>) -> Result<()> {
        let is_asked =
            |index: &Entry| self.entries.at(&index.path).any(|it| it.origin() == index.origin());
        let asked: Vec<_>;
        (asked, self.remade) = made.into_iter().partition(is_asked);
        self.entries.drop_indexes();
        asked
            .into_iter()
            .try_for_each(|it| self.entries.insert(it).map_err(|rivals| clash(&rivals)))
    }
}

fn blame(request: &Request, want: &Want, error: Error) -> Error {
    let error = if error.chain().is_empty() { error } else { error.through(request) };
    error.at(&want.place)
}

/// Opens the sources of `wants`, and hands `work` a resolver for them.
fn with_resolver<T>(
    setting: Setting<'_>,
    wants: &[(&Request, &Want)],
    session: &Session,
    work: impl FnOnce(Resolver<'_>) -> Result<T>,
) -> Result<T> {
    let mut linker = Linker::new(setting.platform);
    let sources = Sources::open(setting, wants, &linker)?;
    for (request, want) in &setting.manifest.wants {
        if let (Request::Library(name), Provider::Host { .. } | Provider::Project(_)) =
            (request, &want.from)
            && let Ok(sources::Whereabouts { source, path: Some(path), .. }) = sources.of(want)
        {
            linker.declared.insert(name.to_string(), (source, path));
        }
    }
    let pinned = setting.pinned.tools();
    let pinned = || pinned.iter().map(|(name, entry)| (Name::clone(name), entry));
    let tools = pinned().map(|(name, entry)| (name, entry.path.as_path().into())).collect();
    let tool_origins =
        pinned().filter_map(|(name, entry)| Some((name, entry.origin()?.clone()))).collect();
    let record = Record::new(session, setting.platform == Platform::CURRENT);
    work(Resolver {
        sources: &sources,
        linker: &linker,
        tools,
        tool_origins,
        solutions: BTreeMap::new(),
        ownership: sources.ownership(),
        record,
        trials: Vec::new(),
        loaded: Vec::new(),
        mentions: HashMap::new(),
        claimed: HashMap::new(),
        withheld: BTreeSet::new(),
        missing: BTreeMap::new(),
    })
}

impl<'a> Resolver<'a> {
    /// Scripts refer to other tools, so all are located before any is resolved; and interpreters
    /// before the modules that are picked for them.
    fn locate_all<'w>(
        &mut self,
        wants: &[(&'w Request, &Want)],
    ) -> Result<BTreeMap<&'w Request, (Source, Found)>> {
        let mut tools: Vec<_> = wants
            .iter()
            .filter_map(|(request, want)| Some((*request, request.as_tool()?, *want)))
            .collect();
        tools.sort_by_key(|(_, _, want)| want.from.modules().is_some());
        let (mut programs, mut absent) = (BTreeMap::new(), BTreeSet::new());
        for (request, name, want) in tools {
            match self.locate(name, want) {
                Ok((source, found)) => {
                    self.tools.insert(name.clone(), found.path.clone());
                    self.tool_origins.insert(name.clone(), source.origin(&found.path)?);
                    programs.insert(request, (source, found));
                }
                Err(error) if want.is_extra && error.as_resolve_error().is_some() => {
                    absent.insert(request.clone());
                }
                Err(error) => return Err(blame(request, want, error)),
            }
        }
        if absent.is_empty() { Ok(programs) } else { Err(ResolveError::NoExtras(absent).into()) }
    }

    /// Records one entry. Returns it if it is a tool that is to be tried.
    fn entry(
        &mut self,
        request: &Request,
        want: &Want,
        program: Option<&(Source, Found)>,
    ) -> Result<Option<Context<'a>>> {
        self.loaded.clear();
        let mut to_try = None;
        match (request, program, want.from.modules()) {
            (Request::Tool(name), Some((source, found)), _) => {
                to_try = self.tool(name, want, source, found)?;
            }
            (Request::Library(_), ..) if request.is_c_runtime() => self.c_runtime(request)?,
            (Request::Library(name), _, None) => match Sources::package_of(want) {
                Some(package) if !is_soname(name.as_ref()) => {
                    self.library_package(request, want, package)?;
                }
                _ => self.library(request, name, want)?,
            },
            (Request::File(path), ..) => self.declared_data(request, path, want)?,
            _ => {}
        }
        let Some((registry, spec)) = want.from.modules() else { return Ok(to_try) };
        let modules = self.modules(request, registry, spec)?;
        self.record_modules(request, &modules, program.map(|(_, found)| found))?;
        // The modules' native code may take charsets, time zones and the like for granted too.
        if let Some(context) = &mut to_try {
            self.settle(context)?;
        } else if let Some(first) = self.loaded.first().filter(|_| program.is_none()).cloned() {
            let process = Process::empty(self.linker, &modules.source)?;
            self.settle(&mut self.context(request, &first.source, first.found, process)?)?;
        }
        Ok(to_try)
    }

    /// Fails if the manifest lacks a tool that an entry cannot start without.
    fn check_needs(&self) -> Result<()> {
        let wants = &self.sources.setting.manifest.wants;
        let required = self.missing.values().filter(|tool| tool.is_required);
        let (extras, others): (BTreeSet<_>, BTreeSet<_>) =
            required.flat_map(|tool| tool.needed_by.clone()).partition(|it| wants[it].is_extra);
        if !extras.is_empty() {
            return Err(ResolveError::NoExtras(extras).into());
        }
        let Some(first) = others.first() else { return Ok(()) };
        let missing = self.missing.values().cloned().collect();
        Err(Error::from(ResolveError::MissingTools(missing)).at(&wants[first].place))
    }
}

/// Resolves the entries that `is_new` picks, and takes their files into the store.
pub(crate) fn resolve(
    setting: Setting<'_>,
    is_new: impl Fn(&Request) -> bool,
    session: &Session,
) -> Result<Resolved> {
    let wants: Vec<_> =
        setting.manifest.wants.iter().filter(|(request, _)| is_new(request)).collect();
    if wants.is_empty() {
        return Ok(Resolved::default());
    }
    with_resolver(setting, &wants, session, |mut resolver| {
        let programs = resolver.locate_all(&wants)?;
        let mut to_try = Vec::new();
        for (request, want) in &wants {
            tracing::debug!(%request, "resolving");
            match resolver.entry(request, want, programs.get(request)) {
                Err(error) if want.is_extra && error.as_resolve_error().is_some() => {
                    return Err(ResolveError::NoExtras([(*request).clone()].into()).into());
                }
                entry => to_try.extend(entry.map_err(|error| blame(request, want, error))?),
            }
        }
        resolver.loaded.clear();
        resolver.try_tools(to_try)?;
        resolver.check_needs()?;
        let uncompiled = std::mem::take(&mut resolver.record.uncompiled);
        let mut entries = resolver.record.snapshot(&resolver.ownership)?;
        if let Some(suite) = &resolver.sources.apt {
            suite.check_versions(&setting.pinned.packages(), &entries.packages())?;
        }
        let mut world = if uncompiled.is_empty() { Entries::default() } else { entries.clone() };
        // A pin that differs is for the caller to explain, who will meet it too.
        if !uncompiled.is_empty() && world.extend(setting.pinned).is_ok() {
            let supply = Supply::of_manifest(setting.manifest, &session.store, setting.host_path);
            for entry in uncompiled {
                let entry = supply.made(session, &world, entry)?;
                entries.insert(entry).map_err(|rivals| clash(&rivals))?;
            }
        }
        let suggested = resolver.missing.into_values().collect();
        Ok(Resolved {
            entries,
            remade: Vec::new(),
            trials: resolver.trials,
            suggested,
            withheld: resolver.withheld,
        })
    })
}

/// What the package that `request` names has.
pub(crate) fn offer_of(
    setting: Setting<'_>,
    request: &Request,
    session: &Session,
) -> Result<Offer> {
    let want = &setting.manifest.wants[request];
    let is_interpreter = |other: &Request| {
        want.from.modules().is_some() && matches!(other.key().as_str(), "python3" | "node")
    };
    let mut wants: Vec<_> = setting
        .manifest
        .wants
        .iter()
        .filter(|(other, _)| *other != request && is_interpreter(other))
        .collect();
    wants.push((request, want));
    with_resolver(setting, &wants, session, |mut resolver| {
        resolver.locate_all(&wants[..wants.len() - 1])?;
        let programs = resolver.offered(request, want).map_err(|it| blame(request, want, it))?;
        Ok(Offer { programs, is_library: resolver.is_library_package(want)? })
    })
}

fn existing(source: &Source, path: PathBuf) -> Result<Found> {
    source.find(&path)?.ok_or_else(|| ResolveError::NoFile { path }.into())
}
