//! From pins to a closure in the store. Sources are consulted only for what the store lacks.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::closure::{Item, Listing, assemble};
use crate::depot::Depot;
use crate::edited::without_strays;
use crate::error::{IoContext, Result};
use crate::generated::{self, Generated};
use crate::hash::Hash;
use crate::layout::ClosurePath;
use crate::lock::{
    self, Content, Entries, Entry, LockError, Need, Origin, Pins, Reason, Role, Tree,
};
use crate::manifest::Manifest;
use crate::platform::Platform;
use crate::registry::nix;
use crate::resolve::{self, Kind, tree};
use crate::source::{self, Found, Node, Source};
use crate::store::{Closure, Intake, Opened, Record, Session, Store, StoreError};
use crate::{bytecode, index};

/// Pins for whose origins there is only the lock's word.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Unconfirmed {
    /// Those that are not what this machine has at their origins.
    pub differing: Vec<ClosurePath>,
    /// How many are said to come from packages that cannot be had offline.
    pub unchecked: usize,
}

/// Where a lock's origins are to be had on this machine.
pub(crate) struct Supply<'a> {
    host: Source,
    depot: &'a Depot,
    host_path: &'a [PathBuf],
    pub(crate) anchors: BTreeSet<PathBuf>,
}

fn is_as_pinned(is_same: bool, origin: &Origin) -> Result<()> {
    if is_same {
        Ok(())
    } else {
        Err(LockError::SourceChanged { origin: origin.to_string() }.into())
    }
}

impl<'a> Supply<'a> {
    pub(crate) fn of_manifest(
        manifest: &Manifest,
        store: &'a Store,
        host_path: &'a [PathBuf],
    ) -> Self {
        Self {
            host_path,
            ..Self::new(manifest.project_paths().map(|path| path.anchor.clone()), store)
        }
    }

    pub(crate) fn of_record(record: &Record, store: &'a Store) -> Self {
        Self::new(record.anchors.iter().map(PathBuf::from), store)
    }

    fn new(anchors: impl Iterator<Item = PathBuf>, store: &'a Store) -> Self {
        Self {
            host: source::host("/".as_ref()),
            depot: &store.depot,
            host_path: &[],
            anchors: anchors.collect(),
        }
    }

    /// Reads what the entry at `at` has at `origin`, until `matches` is content with it.
    fn fetch<T>(
        &self,
        at: &ClosurePath,
        origin: &Origin,
        matches: impl Fn(&Source, &Found) -> Result<Option<T>>,
    ) -> Result<T> {
        let path = origin.path(at);
        let sources: Vec<_> = match origin {
            Origin::Bytecode(_) | Origin::Index(..) | Origin::Generated(_) => Vec::new(),
            Origin::Host(_) => vec![self.host.clone()],
            Origin::Project(_) => {
                self.anchors.iter().map(|anchor| self.host.under(source::project(anchor))).collect()
            }
            Origin::Nix(_) => {
                vec![nix::source(self.depot, self.host_path, &Source::default(), &path)?]
            }
            Origin::Packages(packages) => vec![source::packages(self.depot, packages)?],
        };
        for source in sources {
            if let Some(found) = source.find(&path)?
                && let Some(matched) = matches(&source, &found)?
            {
                return Ok(matched);
            }
        }
        let origin = if origin.packages().is_empty() {
            origin.to_string()
        } else {
            format!("{at} of {origin}")
        };
        Err(LockError::SourceChanged { origin }.into())
    }

    fn fetch_file(&self, at: &ClosurePath, pinned: &lock::File, intake: Intake<'_>) -> Result<()> {
        self.fetch(at, &pinned.origin, |_, found| {
            let Some(on_disk) = found.file() else { return Ok(None) };
            let blob = intake.take(Opened::open(on_disk)?, Some(pinned.blob.executable))?;
            Ok((blob == pinned.blob).then_some(()))
        })
    }

    fn fetch_tree(&self, at: &ClosurePath, pinned: &Tree, intake: Intake<'_>) -> Result<Listing> {
        self.fetch(at, &pinned.origin, |source, found| {
            let scan = (found.node == Node::Folder)
                .then(|| tree::scan(source, &found.path, &pinned.selection, intake));
            let Some(scan) = scan.transpose()? else { return Ok(None) };
            if scan.listing.hash() == pinned.hash {
                return Ok(Some(scan.listing));
            }
            Ok(Some(without_strays(&scan.listing)).filter(|listing| listing.hash() == pinned.hash))
        })
    }

    fn look_up(&self, entry: &Entry) -> Result<()> {
        match &entry.content {
            // A keystore is made of another pin, which is looked up by itself.
            Content::File(file) if file.origin == Origin::Generated(Generated::JavaKeystore) => {
                Ok(())
            }
            Content::File(file) if let Origin::Generated(kind) = file.origin => {
                let contents = kind.contents(|| Ok::<_, crate::Error>(Vec::new()))?;
                is_as_pinned(Hash::of(contents) == file.blob.hash, &file.origin)
            }
            Content::File(file) => self.fetch_file(&entry.path, file, Intake::HashOnly),
            Content::Tree(tree) if tree.maker().is_none() => {
                self.fetch_tree(&entry.path, tree, Intake::HashOnly).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Whether the sources alone could supply `pins`. A registry is taken to keep its packages.
    pub(crate) fn has_all(&self, pins: &Pins) -> bool {
        pins.entries.iter().all(|entry| !entry.packages().is_empty() || self.look_up(entry).is_ok())
    }

    /// The entries whose origins hold something else, or cannot be reached.
    pub(crate) fn unconfirmed(&self, entries: Vec<&Entry>) -> Result<Unconfirmed> {
        let packages: Vec<_> = entries.iter().flat_map(|entry| entry.packages()).cloned().collect();
        // Offline, with only the closure at hand, packages cannot be looked into.
        let has_packages = self
            .depot
            .unpacked(&packages)
            .map(|_| true)
            .or_else(|error| if self.depot.is_offline() { Ok(false) } else { Err(error) })?;
        let (at_hand, away): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| has_packages || entry.packages().is_empty());
        let differing = at_hand.into_par_iter().filter(|entry| self.look_up(entry).is_err());
        Ok(Unconfirmed {
            differing: differing.map(|entry| entry.path.clone()).collect(),
            unchecked: away.len(),
        })
    }

    /// Downloads, all at once, the packages of the entries that the store lacks.
    fn prefetch(&self, session: &Session, entries: &Entries) -> Result<()> {
        let is_missing = |entry: &&Entry| match &entry.content {
            Content::File(file) => !session.store.has(&file.blob),
            Content::Tree(tree) => !matches!(session.store.tree(tree.hash), Ok(Some(_))),
            _ => false,
        };
        let packages = entries
            .iter()
            .filter(|entry| !entry.packages().is_empty())
            .filter(is_missing)
            .flat_map(Entry::packages);
        self.depot.unpacked(&packages.cloned().collect::<Vec<_>>()).map(drop)
    }

    /// The contents of a tree; with `files`, all of them are in the store afterwards.
    fn tree(
        &self,
        session: &Session,
        world: &Entries,
        (top, pinned): (&ClosurePath, &Tree),
        files: bool,
    ) -> Result<Listing> {
        let is_whole = |listing: &Listing| !files || session.store.has_files_of(listing);
        if let Some(listing) = session.store.tree(pinned.hash)?.filter(is_whole) {
            return Ok(listing);
        }
        let listing = self.obtain(session, world, (top, pinned))?;
        is_as_pinned(session.put_tree(&listing)? == pinned.hash, &pinned.origin).map(|()| listing)
    }

    /// Reads a tree at its origin, or has its maker write it.
    fn obtain(
        &self,
        session: &Session,
        world: &Entries,
        (top, tree): (&ClosurePath, &Tree),
    ) -> Result<Listing> {
        match &tree.origin {
            Origin::Bytecode(python) => self.compile(session, world, python, (top, tree)),
            Origin::Index(kind, program) => {
                // Building runs nothing that a project supplies, and shows a program none of it.
                let mut seen = world.clone();
                seen.retain(|entry| !entry.is_of_project());
                index::make(*kind, program, top, self.listing(session, &seen, false)?, session)
            }
            _ => self.fetch_tree(top, tree, Intake::Keep(session)),
        }
    }

    fn compile(
        &self,
        session: &Session,
        world: &Entries,
        python: &ClosurePath,
        (top, bytecode): (&ClosurePath, &Tree),
    ) -> Result<Listing> {
        // The compiler sees its own files and the sources, so nothing else can steer it.
        let tools = world.tools();
        let mut own = world.needed_by(|request| {
            request
                .as_tool()
                .and_then(|name| tools.get(name))
                .is_some_and(|tool| tool.path == *python)
        });
        let is_source = |(entry, tree): &(&Entry, &Tree)| {
            entry.path == *top
                && (&tree.selection, &tree.package) == (&bytecode.selection, &bytecode.package)
                && tree.maker().is_none()
        };
        let Some((entry, tree)) = world.trees().find(is_source) else {
            return Ok(Listing::default());
        };
        let sources = self.tree(session, world, (top, tree), true)?;
        own.insert(entry.clone()).map_err(|rivals| resolve::clash(&rivals))?;
        bytecode::compile(&self.listing(session, &own, false)?, python, top, &sources, session)
    }

    /// The closure of `entries`, with all its files in the store. Bytecode and indexes are in it
    /// only if it is to be `whole`.
    pub(crate) fn listing(
        &self,
        session: &Session,
        entries: &Entries,
        whole: bool,
    ) -> Result<Listing> {
        self.fetch_files(session, entries)?;
        let assembly = assemble(entries, Platform::CURRENT, |entry, tree| match tree.maker() {
            Some(_) if !whole => Ok(Item::Folder(Listing::default())),
            _ => self.tree(session, entries, (&entry.path, tree), true).map(Item::Folder),
        })?;
        assembly.generated.iter().try_for_each(|(contents, executable)| {
            session.put_bytes(contents, *executable).map(drop)
        })?;
        Ok(assembly.listing)
    }

    /// Fills in a tree of bytecode or an index, by making it in the closure of `world`.
    pub(crate) fn made(
        &self,
        session: &Session,
        world: &Entries,
        mut entry: Entry,
    ) -> Result<Entry> {
        if let Content::Tree(tree) = &mut entry.content {
            let listing = self.obtain(session, world, (&entry.path, tree))?;
            (tree.hash, (tree.files, tree.size)) = (listing.hash(), listing.measure());
        }
        Ok(entry)
    }

    /// Makes the indexes among `entries` anew, and returns them.
    pub(crate) fn reindex(&self, session: &Session, entries: &mut Entries) -> Result<Vec<Entry>> {
        let indexes: Vec<_> = entries.iter().filter(|entry| entry.is_index()).cloned().collect();
        let mut made = Vec::new();
        // A cache that knew nothing of the project's own fonts would hide them.
        let is_blind = entries.iter().any(|other| {
            other.is_of_project() && other.path.as_path().iter().any(|name| name == "fonts")
        });
        for entry in indexes {
            let is_cache =
                matches!(entry.origin(), Some(Origin::Index(kind, _)) if kind.is_cache());
            match (!(is_cache && is_blind)).then(|| self.made(session, entries, entry)) {
                Some(Err(error)) if is_cache => tracing::debug!(%error, "a cache is left out"),
                index => made.extend(index.transpose()?),
            }
        }
        entries.drop_indexes();
        for entry in &made {
            entries.insert(entry.clone()).map_err(|rivals| resolve::clash(&rivals))?;
        }
        Ok(made)
    }

    fn fetch_files(&self, session: &Session, entries: &Entries) -> Result<()> {
        let missing = entries.files().filter(|(_, file)| !session.store.has(&file.blob));
        let (generated, others): (Vec<_>, Vec<_>) =
            missing.partition(|(_, file)| matches!(file.origin, Origin::Generated(_)));
        others.into_par_iter().try_for_each(|(entry, file)| {
            self.fetch_file(&entry.path, file, Intake::Keep(session))
        })?;
        let bundle = || {
            let mut files = entries.files();
            let pinned =
                files.find(|(entry, _)| entry.path.as_path() == Path::new(generated::BUNDLE));
            let Some(path) = pinned.map(|(_, file)| session.store.object(&file.blob)) else {
                return Ok(Vec::new());
            };
            std::fs::read(&path).doing("read", &path)
        };
        for (_, file) in generated {
            if let Origin::Generated(kind) = file.origin {
                let blob = session.put_bytes(&kind.contents(bundle)?, false)?;
                is_as_pinned(blob == file.blob, &file.origin)?;
            }
        }
        Ok(())
    }

    /// Completes resolved entries with their digest.
    pub(crate) fn seal(
        &self,
        session: &Session,
        mut entries: Entries,
        platform: Platform,
    ) -> Result<Pins> {
        let open = |entry: &Entry, tree: &Tree| {
            self.tree(session, &entries, (&entry.path, tree), false).map(Item::Folder)
        };
        let listing = assemble(&entries, platform, open)?.listing;
        for (path, tree) in entries.trees_mut() {
            tree.merged =
                listing.get(path.as_path()).map(Item::hash).filter(|merged| *merged != tree.hash);
        }
        Ok(Pins { closure: crate::Digest(listing.hash()), entries, kernel: None })
    }

    /// Builds the closure unless it is there, and in either case checks `pins` against the files
    /// themselves: a lock could otherwise name a stored closure that holds more than it lists.
    pub(crate) fn build(
        &self,
        session: &Session,
        pins: &Pins,
        record: &Record,
        lock: &Path,
    ) -> Result<Closure> {
        let damaged = |why: String| LockError::Damaged { path: lock.into(), why };
        let _turn = session.turn(pins.closure.0)?;
        let stored = session.store.closure(pins.closure)?;
        if stored.is_none() {
            self.prefetch(session, &pins.entries)?;
        }
        let mut sizes: HashMap<Hash, (u64, u64)> = HashMap::new();
        let assembly = assemble(&pins.entries, Platform::CURRENT, |entry, tree| {
            let listing =
                self.tree(session, &pins.entries, (&entry.path, tree), stored.is_none())?;
            sizes.insert(tree.hash, listing.measure());
            Ok(Item::Folder(listing))
        })?;
        if assembly.listing.hash() != pins.closure.0 {
            return Err(damaged("its files do not add up to its `closure` digest".into()).into());
        }
        if let Some((entry, _)) =
            pins.entries.trees().find(|(_, tree)| sizes[&tree.hash] != (tree.files, tree.size))
        {
            return Err(damaged(format!("it misstates the size of {}", entry.path)).into());
        }
        if stored.is_none() {
            self.fetch_files(session, &pins.entries)?;
        }
        pins.entries.files().collect::<Vec<_>>().into_par_iter().try_for_each(
            |(entry, file)| {
                let path = match &stored {
                    Some(closure) => closure.path().join(&entry.path.to_string()[1..]),
                    None => session.store.object(&file.blob),
                };
                let is_listed =
                    |reason: &Reason| reason.role() == Role::Program && reason.need != Need::Loader;
                if !entry.reasons.iter().any(is_listed)
                    && tree::kind_of(&File::open(&path).doing("read", &path)?) == Kind::Program
                {
                    return Err(damaged(format!(
                        "{} is a program, but is not listed as one",
                        entry.path
                    ))
                    .into());
                }
                Ok::<_, crate::Error>(())
            },
        )?;
        if let Some(closure) = stored {
            return session.adopt(pins.closure, record).map(|()| closure);
        }
        tracing::debug!(closure = %pins.closure, "building");
        for (contents, executable) in &assembly.generated {
            session.put_bytes(contents, *executable)?;
        }
        session.put_closure(&assembly.listing, record)?;
        session
            .store
            .closure(pins.closure)?
            .ok_or_else(|| StoreError::NoClosure(pins.closure).into())
    }
}
