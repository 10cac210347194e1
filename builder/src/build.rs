//! From pins to a closure in the store. Sources are consulted only for what the store lacks.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::bytecode;
use crate::closure::{Item, Listing, assemble};
use crate::error::{IoContext, Result};
use crate::hash::Hash;
use crate::layout::ClosurePath;
use crate::lock::{
    self, Content, Entries, Entry, LockError, Need, Origin, Pins, Reason, Role, Tree,
};
use crate::manifest::Manifest;
use crate::platform::Platform;
use crate::resolve::{Kind, tree};
use crate::source::{self, Found, Node, Source};
use crate::store::{Closure, Intake, Opened, Record, Session, StoreError};

/// Where a lock's origins are to be had on this machine.
pub(crate) struct Supply {
    host: Source,
    pub(crate) anchors: BTreeSet<PathBuf>,
}

impl Supply {
    pub(crate) fn of_manifest(manifest: &Manifest) -> Self {
        Self::new(manifest.project_paths().map(|path| path.anchor.clone()))
    }

    pub(crate) fn of_record(record: &Record) -> Self {
        Self::new(record.anchors.iter().map(PathBuf::from))
    }

    fn new(anchors: impl Iterator<Item = PathBuf>) -> Self {
        Self { host: source::host("/".as_ref()), anchors: anchors.collect() }
    }

    /// Reads what lies at `origin`, until `matches` is content with it.
    fn fetch<T>(
        &self,
        origin: &Origin,
        matches: impl Fn(&Source, &Found) -> Result<Option<T>>,
    ) -> Result<T> {
        let sources: Vec<_> = match origin {
            Origin::Bytecode(_) => Vec::new(),
            Origin::Host(_) => vec![self.host.clone()],
            Origin::Project(_) => {
                self.anchors.iter().map(|anchor| self.host.under(source::project(anchor))).collect()
            }
        };
        let path = origin.path();
        for source in sources {
            if let Some(found) = source.find(&path)?
                && let Some(matched) = matches(&source, &found)?
            {
                return Ok(matched);
            }
        }
        Err(LockError::SourceChanged { origin: origin.to_string() }.into())
    }

    fn fetch_file(&self, pinned: &lock::File, intake: Intake<'_>) -> Result<()> {
        self.fetch(&pinned.origin, |_, found| {
            let Some(on_disk) = found.file() else { return Ok(None) };
            let blob = intake.take(Opened::open(on_disk)?, Some(pinned.blob.executable))?;
            Ok((blob == pinned.blob).then_some(()))
        })
    }

    fn fetch_tree(&self, pinned: &Tree, intake: Intake<'_>) -> Result<Listing> {
        self.fetch(&pinned.origin, |source, found| {
            let scan = (found.node == Node::Folder)
                .then(|| tree::scan(source, &found.path, &pinned.selection, intake));
            Ok(scan
                .transpose()?
                .map(|scan| scan.listing)
                .filter(|listing| listing.hash() == pinned.hash))
        })
    }

    /// Whether the sources alone could supply `pins`.
    pub(crate) fn has_all(&self, pins: &Pins) -> bool {
        self.unconfirmed(pins.entries.iter()).is_empty()
    }

    /// The entries that this machine does not have at their origins.
    pub(crate) fn unconfirmed<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Vec<&'a Entry> {
        let differs = |entry: &&Entry| match &entry.content {
            Content::File(file) => self.fetch_file(file, Intake::HashOnly).is_err(),
            Content::Tree(tree) if tree.compiler().is_none() => {
                self.fetch_tree(tree, Intake::HashOnly).is_err()
            }
            _ => false,
        };
        entries.filter(differs).collect()
    }

    /// The contents of a tree; with `files`, all of them are in the store afterwards.
    fn tree(
        &self,
        session: &Session,
        world: &Entries,
        (top, pinned): (&ClosurePath, &Tree),
        files: bool,
    ) -> Result<Listing> {
        let is_whole = |listing: &Listing| {
            !files || listing.blobs().par_iter().all(|blob| session.store.has(blob))
        };
        if let Some(listing) = session.store.tree(pinned.hash)?.filter(is_whole) {
            return Ok(listing);
        }
        let listing = match pinned.compiler() {
            Some(python) => self.compile(session, world, python, (top, pinned))?,
            None => self.fetch_tree(pinned, Intake::Keep(session))?,
        };
        if session.put_tree(&listing)? != pinned.hash {
            return Err(LockError::SourceChanged { origin: pinned.origin.to_string() }.into());
        }
        Ok(listing)
    }

    fn compile(
        &self,
        session: &Session,
        world: &Entries,
        python: &ClosurePath,
        (top, bytecode): (&ClosurePath, &Tree),
    ) -> Result<Listing> {
        self.fetch_files(session, world)?;
        let mut sources = Listing::default();
        let assembly = assemble(world, Platform::CURRENT, |entry, tree| {
            if tree.compiler().is_some() {
                return Ok(Item::Folder(Listing::default()));
            }
            let listing = self.tree(session, world, (&entry.path, tree), true)?;
            if entry.path == *top && tree.selection == bytecode.selection {
                sources = listing.clone();
            }
            Ok(Item::Folder(listing))
        })?;
        assembly
            .generated
            .iter()
            .try_for_each(|contents| session.put_bytes(contents, false).map(drop))?;
        bytecode::compile(&assembly.listing, python, top, &sources, session)
    }

    /// Fills in a tree of bytecode, by compiling it in the closure of `world`.
    pub(crate) fn compiled(
        &self,
        session: &Session,
        world: &Entries,
        mut entry: Entry,
    ) -> Result<Entry> {
        if let Content::Tree(tree) = &mut entry.content
            && let Some(python) = tree.compiler()
        {
            let listing = self.compile(session, world, python, (&entry.path, tree))?;
            (tree.hash, (tree.files, tree.size)) = (listing.hash(), listing.measure());
        }
        Ok(entry)
    }

    fn fetch_files(&self, session: &Session, entries: &Entries) -> Result<()> {
        let missing: Vec<_> = entries
            .files()
            .map(|(_, file)| file)
            .filter(|file| !session.store.has(&file.blob))
            .collect();
        missing.into_par_iter().try_for_each(|file| self.fetch_file(file, Intake::Keep(session)))
    }

    /// Completes resolved entries with their digest.
    pub(crate) fn seal(&self, session: &Session, mut entries: Entries) -> Result<Pins> {
        let open = |entry: &Entry, tree: &Tree| {
            self.tree(session, &entries, (&entry.path, tree), false).map(Item::Folder)
        };
        let listing = assemble(&entries, Platform::CURRENT, open)?.listing;
        for (path, tree) in entries.trees_mut() {
            tree.merged =
                listing.get(path.as_path()).map(Item::hash).filter(|merged| *merged != tree.hash);
        }
        Ok(Pins { closure: crate::Digest(listing.hash()), entries })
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
            return Ok(closure);
        }
        tracing::debug!(closure = %pins.closure, "building");
        for contents in &assembly.generated {
            session.put_bytes(contents, false)?;
        }
        session.put_closure(&assembly.listing, record)?;
        session
            .store
            .closure(pins.closure)?
            .ok_or_else(|| StoreError::NoClosure(pins.closure).into())
    }
}
