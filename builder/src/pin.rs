//! Brings a lock up to its manifest, keeping every pin that it may.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::build::Supply;
use crate::error::{Error, Result};
use crate::kernel;
use crate::lock::{Entries, Entry, Lock, LockError, LockFiles, Pins, Rivals, Role};
use crate::manifest::{Manifest, ManifestError, Name, Provider, Request, Want};
use crate::package::{Package, Registry};
use crate::platform::Platform;
use crate::resolve::{self, ResolveError, Resolved, Setting};
use crate::store::Session;

/// Which pins may change.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// None; and none may be added or dropped.
    Forbidden,
    /// None, but missing ones are added and needless ones dropped.
    Missing,
    /// These entries', and those of the entries that share a changed file with them.
    Only(BTreeSet<Request>),
    /// All but those that an extended manifest's lock holds.
    All,
}

impl Update {
    /// Whether the user has asked for this entry's pins to move.
    pub fn names(&self, entry: &Request) -> bool {
        match self {
            Self::All => true,
            Self::Only(named) => named.contains(entry),
            Self::Forbidden | Self::Missing => false,
        }
    }
}

/// The pins that one lock has for some of the manifest's entries.
struct Seed {
    requests: BTreeSet<Request>,
    entries: Entries,
    /// The extended manifest whose lock this is.
    parent: Option<PathBuf>,
}

impl Seed {
    fn new(
        lock: &Lock,
        platform: Platform,
        mut requests: BTreeSet<Request>,
        parent: Option<PathBuf>,
    ) -> Self {
        let pins = lock.platforms.get(&platform);
        requests.retain(|_| pins.is_some());
        let entries = pins.map(|pins| pins.entries.needed_by(|request| requests.contains(request)));
        Self { entries: entries.unwrap_or_default(), requests, parent }
    }
}

/// The platforms that are to be locked, this machine's first.
fn platforms(manifest: &Manifest) -> Result<Vec<Platform>> {
    if !manifest.platforms.is_empty() && !manifest.platforms.contains(&Platform::CURRENT) {
        let message = format!("`platforms` lacks this machine's, {}", Platform::CURRENT);
        return Err(
            ManifestError::Invalid { message, hint: Some("add it to the list".into()) }.into()
        );
    }
    let others =
        manifest.platforms.iter().copied().filter(|platform| *platform != Platform::CURRENT);
    Ok([Platform::CURRENT].into_iter().chain(others).collect())
}

/// The entries of `manifest` that `lock` answers as they stand.
fn answered(manifest: &Manifest, lock: &Lock) -> BTreeSet<Request> {
    let mut requests = manifest.requests();
    requests.retain(|request, wish| {
        lock.base == manifest.base && lock.requests.get(request) == Some(wish)
    });
    // A script is resolved again, and so refused, once its interpreter has gone.
    for pins in lock.platforms.values() {
        for (entry, file) in pins.entries.files() {
            let is_gone = |name: &Name| !manifest.wants.contains_key(&Request::Tool(name.clone()));
            if file.traits.needs.values().any(is_gone)
                || (file.traits.starts_sh && manifest.refuses_sh())
            {
                let chains = pins.entries.chains(entry);
                requests.retain(|request, _| !chains.contains_key(request));
            }
        }
    }
    requests.into_keys().collect()
}

/// What the locks of extended manifests pin for `manifest`. A later one wins an entry.
fn inherited(manifest: &Manifest, files: &LockFiles, platform: Platform) -> Result<Vec<Seed>> {
    let mut seeds: Vec<Seed> = Vec::new();
    for (path, file) in manifest.locked_parents.iter().zip(&files.parents).rev() {
        let lock = match file.parse() {
            Ok(None) | Err(LockError::Foreign { .. }) => continue,
            parsed => parsed?,
        };
        let (Some(lock), parent) = (lock, Manifest::load(path)?) else { continue };
        let mut requests = answered(&parent, &lock);
        let still_valid =
            answered(manifest, &Lock { requests: manifest.requests(), ..lock.clone() });
        requests.retain(|request| {
            still_valid.contains(request)
                && manifest.wants[request].is_same(&parent.wants[request])
                && seeds.iter().all(|later| !later.requests.contains(request))
        });
        seeds.push(Seed::new(&lock, platform, requests, Some(path.clone())));
    }
    Ok(seeds)
}

/// The extended manifest from whose lock `request` takes its pins, if it does.
pub(crate) fn pinning_parent(
    manifest: &Manifest,
    files: &LockFiles,
    request: &Request,
) -> Result<Option<PathBuf>> {
    let mut seeds = inherited(manifest, files, Platform::CURRENT)?.into_iter();
    Ok(seeds.find(|seed| seed.requests.contains(request)).and_then(|seed| seed.parent))
}

/// Why `lock` does not answer `manifest`, if it does not.
fn staleness(
    manifest: &Manifest,
    lock: Option<&Lock>,
    platform: Platform,
    inherited: &[Seed],
) -> Option<String> {
    let Some(lock) = lock else { return Some("it does not exist".into()) };
    let answered = answered(manifest, lock);
    if lock.base != manifest.base {
        return Some(format!("it is for the base `{}`", lock.base));
    }
    if let Some(request) = manifest.wants.keys().find(|request| !answered.contains(request)) {
        let how = if lock.requests.contains_key(request) { "has changed" } else { "is not pinned" };
        return Some(format!("{request} {how}"));
    }
    if let Some(request) = lock.requests.keys().find(|request| !answered.contains(request)) {
        return Some(format!("it pins {request}, which the manifest does not declare"));
    }
    if !lock.platforms.contains_key(&platform) {
        return Some(format!("it has no pins for {platform}"));
    }
    if !manifest.platforms.is_empty() && lock.platforms.len() > manifest.platforms.len() {
        return Some("it has pins for a platform that the manifest does not name".into());
    }
    let differs = |seed: &&Seed| {
        let (mut theirs, mut ours) =
            (seed.entries.clone(), Seed::new(lock, platform, seed.requests.clone(), None).entries);
        // What else lies in a tree's folder is each lock's own matter.
        theirs.drop_indexes();
        ours.drop_indexes();
        theirs.trees_mut().chain(ours.trees_mut()).for_each(|(_, tree)| tree.merged = None);
        theirs != ours
    };
    let parent = inherited.iter().find(differs)?.parent.as_ref()?;
    Some(format!("the lock of {} has other pins", parent.display()))
}

/// A lock that answers its manifest.
pub(crate) struct Outcome {
    pub(crate) lock: Lock,
    pub(crate) previous: Option<Lock>,
    /// The entries that were found at their source just now, rather than copied from a lock.
    pub(crate) fresh: Resolved,
    /// Whether the same goes for the guest kernel.
    pub(crate) has_fresh_kernel: bool,
}

impl Outcome {
    fn unchanged(lock: Lock) -> Self {
        Self {
            previous: Some(lock.clone()),
            lock,
            fresh: Resolved::default(),
            has_fresh_kernel: false,
        }
    }
}

/// The manifest's lock, if it is sound and up to date.
pub(crate) fn check(manifest: &Manifest, files: &LockFiles) -> Result<Lock> {
    let lock = check_closures(manifest, files)?;
    kernel::pin::check(manifest, files, &lock).map(|()| lock)
}

fn check_closures(manifest: &Manifest, files: &LockFiles) -> Result<Lock> {
    let lock = files.own.parse()?;
    let stale = |why| LockError::Stale { path: files.own.path.clone(), why };
    for platform in platforms(manifest)? {
        if let Some(why) =
            staleness(manifest, lock.as_ref(), platform, &inherited(manifest, files, platform)?)
        {
            return Err(stale(why).into());
        }
    }
    Ok(lock.ok_or_else(|| stale("it does not exist".into()))?)
}

/// All that stays the same from one platform to the next.
pub(crate) struct Pinner<'a> {
    pub(crate) manifest: &'a Manifest,
    pub(crate) files: &'a LockFiles,
    pub(crate) update: &'a Update,
    pub(crate) host_path: &'a [PathBuf],
    pub(crate) session: &'a Session,
    pub(crate) vouched: &'a BTreeSet<Request>,
}

impl Pinner<'_> {
    pub(crate) fn pin(&self) -> Result<Outcome> {
        let Self { manifest, files, update, .. } = *self;
        if *update == Update::Forbidden {
            return check(manifest, files).map(Outcome::unchanged);
        }
        // A platform that can have no kernel is refused before anything is downloaded for it.
        kernel::pin::is_needed(manifest)?;
        let mut outcome = self.pin_with_extras()?;
        let Outcome { lock, previous, .. } = &mut outcome;
        let kept = previous.as_ref().and_then(Lock::kernel).filter(|_| *update != Update::All);
        let depot = &self.session.store.depot;
        outcome.has_fresh_kernel = kernel::pin::settle(manifest, files, depot, kept, lock)?;
        Ok(outcome)
    }

    /// Pins the manifest, less those of its presets' extras that the base lacks.
    fn pin_with_extras(&self) -> Result<Outcome> {
        let mut manifest = Cow::Borrowed(self.manifest);
        loop {
            let pinned = Pinner { manifest: &manifest, ..*self }.pin_closures();
            match pinned.as_ref().map_err(Error::as_resolve_error) {
                Err(Some(ResolveError::NoExtras(absent))) => {
                    tracing::debug!(?absent, "the base lacks extras");
                    manifest.to_mut().wants.retain(|request, _| !absent.contains(request));
                }
                _ => return pinned,
            }
        }
    }

    fn pin_closures(&self) -> Result<Outcome> {
        let Self { manifest, files, update, .. } = *self;
        if *update == Update::Missing {
            match check_closures(manifest, files) {
                Err(error) if error.is_stale_lock() => {}
                checked => return checked.map(Outcome::unchanged),
            }
        }
        let previous = match files.own.parse() {
            Err(LockError::Damaged { .. }) if *update == Update::All => None,
            parsed => parsed?,
        };
        let mut lock = Lock {
            base: manifest.base.clone(),
            presets: manifest.presets.clone(),
            requests: manifest.requests(),
            platforms: BTreeMap::new(),
        };
        // Another machine's pins can be kept only as long as they answer the same manifest.
        let is_same = |old: &&Lock| (&old.base, &old.requests) == (&lock.base, &lock.requests);
        if let Some(previous) =
            previous.as_ref().filter(is_same).filter(|_| manifest.platforms.is_empty())
        {
            lock.platforms = previous.platforms.clone();
        }
        let mut own_fresh = None;
        for platform in platforms(manifest)? {
            let pinned = self.pin_platform(platform, previous.as_ref());
            let (pins, fresh) = pinned.map_err(|error| {
                if platform == Platform::CURRENT {
                    error
                } else {
                    error.through(format!("the platform {platform}"))
                }
            })?;
            lock.platforms.insert(platform, pins);
            own_fresh.get_or_insert(fresh);
        }
        Ok(Outcome {
            lock,
            previous,
            fresh: own_fresh.unwrap_or_default(),
            has_fresh_kernel: false,
        })
    }

    fn pin_platform(
        &self,
        platform: Platform,
        previous: Option<&Lock>,
    ) -> Result<(Pins, Resolved)> {
        let mut seeds = inherited(self.manifest, self.files, platform)?;
        let mut own = previous.map(|lock| answered(self.manifest, lock)).unwrap_or_default();
        own.retain(|request| {
            !self.update.names(request) && seeds.iter().all(|seed| !seed.requests.contains(request))
        });
        if let Some(old) = previous.and_then(|lock| lock.platforms.get(&platform)) {
            let displaced = displaced(self.manifest, &old.entries, &own);
            own.retain(|request| !displaced.contains(request));
        }
        let mut dislodged = Vec::new();
        loop {
            seeds.retain(|seed| seed.parent.is_some());
            seeds.extend(previous.map(|lock| Seed::new(lock, platform, own.clone(), None)));
            let rivals = match self.combine(platform, &seeds, &dislodged)? {
                Ok((mut entries, mut fresh)) => {
                    let old = previous.and_then(|lock| lock.platforms.get(&platform));
                    let count = own.len();
                    own.retain(|request| {
                        old.is_none_or(|old| {
                            keeps_interpreter(
                                request,
                                &self.manifest.wants[request],
                                &old.entries,
                                &entries,
                            )
                        })
                    });
                    if own.len() < count {
                        continue;
                    }
                    let supply =
                        Supply::of_manifest(self.manifest, &self.session.store, self.host_path);
                    fresh.take_indexes(supply.reindex(self.session, &mut entries)?)?;
                    return Ok((supply.seal(self.session, entries, platform)?, fresh));
                }
                Err(rivals) => rivals,
            };
            let holders = |seed: &Seed| seed.entries.requests_needing(&rivals.0);
            let movable: Vec<_> =
                seeds.iter().filter(|seed| seed.parent.is_none()).flat_map(holders).collect();
            if movable.is_empty() || !matches!(self.update, Update::Only(_)) {
                let in_parent = seeds
                    .iter()
                    .find(|seed| !holders(seed).is_empty())
                    .and_then(|seed| seed.parent.clone());
                return Err(pinned_otherwise(&rivals, in_parent.filter(|_| movable.is_empty())));
            }
            let moved = seeds
                .iter()
                .map(|seed| seed.entries.needed_by(|request| movable.contains(request)));
            dislodged.extend(moved.flat_map(|entries| entries.packages()));
            own.retain(|request| !movable.contains(request));
        }
    }

    /// All the entries, and those of them that were resolved; or two that cannot both be.
    fn combine(
        &self,
        platform: Platform,
        seeds: &[Seed],
        dislodged: &[Arc<Package>],
    ) -> Result<Result<(Entries, Resolved), Rivals>> {
        let mut entries = Entries::default();
        if let Err(rivals) = seeds.iter().try_for_each(|seed| entries.extend(&seed.entries)) {
            return Ok(Err(rivals));
        }
        let is_new = |request: &Request| seeds.iter().all(|seed| !seed.requests.contains(request));
        let Self { manifest, host_path, session, vouched, .. } = *self;
        let setting = Setting {
            manifest,
            platform,
            pinned: &entries,
            dislodged,
            depot: &session.store.depot,
            host_path,
            vouched,
        };
        let fresh = resolve::resolve(setting, is_new, session)?;
        Ok(entries.extend(&fresh.entries).map(|()| (entries, fresh)))
    }
}

/// The `kept` requests that have brought data where a new line of `[files]` puts its own.
fn displaced(manifest: &Manifest, old: &Entries, kept: &BTreeSet<Request>) -> BTreeSet<Request> {
    let places = manifest.wants.iter().filter_map(|(request, want)| match request {
        Request::File(at) if want.from != Provider::Base && !kept.contains(request) => {
            Some(at.as_path())
        }
        _ => None,
    });
    let places: Vec<_> = places.collect();
    let is_in_the_way = |entry: &&Entry| {
        let path = entry.path.as_path();
        entry.role() == Role::Data
            && places.iter().any(|at| path.starts_with(at) || at.starts_with(path))
    };
    let requests = old.iter().filter(is_in_the_way).flat_map(|entry| old.requests_needing(entry));
    requests.filter(|request| !matches!(request, Request::File(_))).collect()
}

/// Modules are picked, laid out and compiled for one version of Python, which its path tells. npm's
/// packages only need some Node.
fn keeps_interpreter(request: &Request, want: &Want, old: &Entries, new: &Entries) -> bool {
    let path = |entries: &Entries, tool: &str| {
        let (_, entry) = entries.tools().into_iter().find(|(name, _)| name.as_ref() == tool)?;
        Some(entry.path.clone())
    };
    match want.from.modules() {
        Some((Registry::Pypi, _)) => path(old, "python3") == path(new, "python3"),
        Some(_) => path(new, "node").is_some(),
        None if path(old, "python3") == path(new, "python3") => true,
        None => {
            let needs = old.tool_needs();
            !needs.get(request).is_some_and(|tools| tools.iter().any(|it| it.key() == "python3"))
        }
    }
}

fn pinned_otherwise(rivals: &Rivals, in_parent: Option<PathBuf>) -> Error {
    let (pinned, wanted) = &**rivals;
    let shares_package = pinned
        .packages()
        .iter()
        .any(|old| wanted.packages().iter().any(|new| old.slot() == new.slot()));
    if !shares_package && pinned.origin().zip(wanted.origin()).is_some_and(|(old, new)| old != new)
    {
        return resolve::clash(rivals);
    }
    let path = wanted.path.to_string();
    LockError::PinnedOtherwise {
        path,
        pinned: pinned.describe(),
        wanted: wanted.describe(),
        in_parent,
    }
    .into()
}
