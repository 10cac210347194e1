//! One manifest's way through the store: pin, save, build.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::build::Supply;
use crate::disk::Draft;
use crate::error::Result;
use crate::grants::{Grant, Grants};
use crate::hash::{Digest, Hash};
use crate::lock::{Contents, Entries, Explanation, Lock, LockFiles, Pins};
use crate::manifest::{Edit, Manifest, Request};
use crate::pin::{self, Update};
use crate::platform::Platform;
use crate::resolve::Sources;
use crate::source;
use crate::store::{Closure, Record, Session, Sharing, Store};

/// The turn to work on one manifest and its lock. Other processes wait for theirs.
#[derive(Debug)]
pub struct Builder {
    session: Session,
    search_path: Vec<PathBuf>,
    _turn: File,
}

/// A lock that answers its manifest.
#[derive(Debug)]
pub struct Pinned {
    lock: Lock,
    previous: Option<Lock>,
    copied: Entries,
    files: LockFiles,
}

impl Builder {
    /// Waits for the turn of the manifest at the real path `manifest`. The host's programs are
    /// sought in the folders of `search_path`.
    pub fn open(store: &Store, manifest: &Path, search_path: Vec<PathBuf>) -> Result<Self> {
        let session = store.session(Sharing::WithOtherWriters)?;
        let turn = session.turn(Hash::of(manifest.as_os_str().as_bytes()))?;
        Ok(Self { session, search_path, _turn: turn })
    }

    /// Works out the manifest's lock, and writes nothing outside the store.
    pub fn pin(&self, manifest: &Manifest, update: &Update) -> Result<Pinned> {
        let mut files = LockFiles::read(manifest)?;
        let sources =
            Sources { base: source::host("/".as_ref()), search_path: self.search_path.clone() };
        let pin::Outcome { lock, previous, copied } =
            pin::pin(manifest, &files, update, &sources, &self.session)?;
        if previous.as_ref() != Some(&lock) {
            files.own.bytes = Some(lock.to_text().into());
        }
        Ok(Pinned { lock, previous, copied, files })
    }

    /// Writes the lock if it has changed, and the manifest if there is an `edit`.
    pub fn save(&self, pinned: &Pinned, edit: Option<&Edit>) -> Result<()> {
        let file = &pinned.files.own;
        self.session.register(&file.path)?;
        // Both are on disk before either is in place, so a full disk changes neither.
        let manifest = edit.map(Edit::draft).transpose()?;
        let bytes = file.bytes.as_ref().filter(|_| pinned.is_changed());
        let lock = bytes.map(|bytes| Draft::new(&file.path, bytes)).transpose()?;
        manifest.into_iter().chain(lock).try_for_each(Draft::commit)
    }

    /// The closure, built if need be. From then on [`Store::ready`] finds it.
    pub fn build(&self, manifest: &Manifest, pinned: &Pinned) -> Result<Closure> {
        let supply = Supply::of_manifest(manifest);
        let anchors = supply.anchors.iter().map(Into::into).collect();
        let record = Record { lock: pinned.lock.to_text(), anchors };
        let closure =
            supply.build(&self.session, pinned.pins(), &record, &pinned.files.own.path)?;
        self.session.mark_ready(pinned.key(manifest), closure.digest())?;
        Ok(closure)
    }
}

impl Pinned {
    /// The lock as it is on disk, if it is sound and answers `manifest`. No store is needed.
    pub fn check(manifest: &Manifest) -> Result<Self> {
        let files = LockFiles::read(manifest)?;
        let lock = pin::check(manifest, &files)?;
        let copied = lock.platforms[&Platform::CURRENT].entries.clone();
        Ok(Self { previous: Some(lock.clone()), lock, copied, files })
    }

    fn pins(&self) -> &Pins {
        &self.lock.platforms[&Platform::CURRENT]
    }

    /// Whether it differs from the lock that was on disk.
    pub fn is_changed(&self) -> bool {
        self.previous.as_ref() != Some(&self.lock)
    }

    /// The closure's digest for this machine.
    pub fn digest(&self) -> Digest {
        self.pins().closure
    }

    /// What [`LockFiles::key`] gives once this is saved.
    pub fn key(&self, manifest: &Manifest) -> Hash {
        self.files.key(manifest)
    }

    /// What the closure holds.
    pub fn contents(&self) -> Contents {
        self.pins().contents()
    }

    /// Why the closure holds `word`: a path in the cell, a tool, or a file's last name.
    pub fn explain(&self, word: &str, store: &Store) -> Vec<Explanation> {
        self.pins().explain(word, store)
    }

    /// Every pin, as something to be trusted.
    pub fn grants(&self) -> Grants {
        Grants::of_pins(&self.pins().entries)
    }

    /// The pins that toolcell has just read from their sources, for entries that are `trusted`.
    /// They are what those entries mean on this machine; other pins come from a lock that
    /// anyone may have written.
    pub fn witnessed(&self, trusted: &Grants) -> Grants {
        let base = Grant::Base { base: self.lock.base.to_string() };
        let is_trusted = |entry: &Request| {
            let from = self.lock.requests[entry].clone();
            trusted.contains(&base)
                && trusted.contains(&Grant::Entry { entry: entry.clone(), from })
        };
        Grants::of_pins(&self.pins().entries.needed_by(is_trusted))
            .without(&Grants::of_pins(&self.copied))
    }
}
