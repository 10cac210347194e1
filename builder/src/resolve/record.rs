//! Collects what the resolver finds, and takes it into the store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rayon::prelude::*;

use super::ResolveError;
use super::data::Scanned;
use crate::closure::Blob;
use crate::error::{Error, Result};
use crate::generated::Generated;
use crate::layout::{ClosurePath, PROJECT};
use crate::lock::{Content, Entries, Entry, File, Origin, Reason, Rivals, Role, Traits, Tree};
use crate::ownership::Ownership;
use crate::progress::Progress;
use crate::selection::Selection;
use crate::source::{Found, Source};
use crate::store::{Intake, Opened, Session};

pub(super) fn closure_path(path: &Path) -> Result<ClosurePath> {
    Ok(ClosurePath::new(path).map_err(ResolveError::BadPath)?)
}

pub(crate) fn clash(rivals: &Rivals) -> Error {
    let (first, second) = (rivals.0.describe(), rivals.1.describe());
    ResolveError::Clash { path: rivals.0.path.as_path().into(), first, second }.into()
}

/// A file whose reasons and traits may still grow.
struct Pending {
    origin: Origin,
    /// `None` until it has been hashed.
    blob: Option<Blob>,
    reasons: BTreeSet<Reason>,
    traits: Traits,
}

pub(super) struct Record<'a> {
    pub(super) session: &'a Session,
    /// Whether this machine can run the programs that are recorded.
    pub(super) can_run: bool,
    pub(super) entries: Entries,
    /// By path in the closure and on disk.
    pending: BTreeMap<(ClosurePath, PathBuf), Pending>,
    /// The trees read so far.
    pub(super) scanned: BTreeMap<(ClosurePath, Origin, Selection, Option<String>), Rc<Scanned>>,
    /// Trees of bytecode, which have no contents until all else is in the store.
    pub(super) uncompiled: Vec<Entry>,
}

impl<'a> Record<'a> {
    pub(super) fn new(session: &'a Session, can_run: bool) -> Self {
        Self {
            session,
            can_run,
            entries: Entries::default(),
            pending: BTreeMap::new(),
            scanned: BTreeMap::new(),
            uncompiled: Vec::new(),
        }
    }

    pub(super) fn entry(&mut self, path: &Path, content: Content, reason: &Reason) -> Result<()> {
        let entry = Entry::new(closure_path(path)?, content, reason.clone());
        self.entries.insert(entry).map_err(|rivals| clash(&rivals))
    }

    /// Records the links and folders on the way to `found`.
    pub(super) fn way(&mut self, found: &Found, reason: &Reason) -> Result<()> {
        for (link, target) in &found.links {
            let not_text =
                || ResolveError::BadPath(format!("the target of {} is not UTF-8", link.display()));
            self.entry(link, Content::Link(target.to_str().ok_or_else(not_text)?.into()), reason)?;
        }
        found.detours.iter().try_for_each(|folder| self.entry(folder, Content::Folder, reason))
    }

    /// Records the file `found`, to lie at `at`.
    pub(super) fn file(
        &mut self,
        source: &Source,
        found: &Found,
        at: &Path,
        reason: &Reason,
    ) -> Result<()> {
        let on_disk =
            found.file().ok_or_else(|| ResolveError::NotAFile { path: found.path.clone() })?;
        let (origin, reasons, traits) =
            (source.origin(&found.path)?, BTreeSet::new(), Traits::default());
        let pending = self.pending.entry((closure_path(at)?, on_disk.into()));
        let pending = pending.or_insert(Pending { origin, blob: None, reasons, traits });
        pending.reasons.insert(reason.clone());
        Ok(())
    }

    /// Records a file that toolcell writes itself.
    pub(super) fn generated(
        &mut self,
        at: &Path,
        kind: Generated,
        contents: &[u8],
        reason: &Reason,
    ) -> Result<()> {
        let (origin, blob) = (Origin::Generated(kind), self.session.put_bytes(contents, false)?);
        let file = File { origin, blob, traits: Traits::default(), package: None };
        self.entry(at, Content::File(file), reason)
    }

    /// The traits of a program that has been recorded at its own path.
    pub(super) fn traits(&mut self, found: &Found) -> Result<&mut Traits> {
        let key = (closure_path(&found.path)?, found.file().unwrap_or(&found.path).into());
        let pending = self
            .pending
            .get_mut(&key)
            .ok_or_else(|| ResolveError::NotAFile { path: found.path.clone() })?;
        Ok(&mut pending.traits)
    }

    /// Asks for the bytecode of a tree that has been recorded.
    pub(super) fn bytecode(
        &mut self,
        top: &Path,
        (selection, package): (&Selection, Option<&str>),
        python: &Path,
        reason: &Reason,
    ) -> Result<()> {
        let origin = Origin::Bytecode(closure_path(python)?);
        let tree = Tree::unmade(origin, selection.clone(), package.map(Into::into));
        // Building runs nothing that a project supplies.
        if self.can_run && !python.starts_with(PROJECT) {
            self.uncompiled.push(Entry::new(
                closure_path(top)?,
                Content::Tree(tree),
                reason.clone(),
            ));
        }
        Ok(())
    }

    /// All that has been recorded so far, with its files in the store.
    pub(super) fn snapshot(&mut self, ownership: &Ownership<'_>) -> Result<Entries> {
        let intake = Intake::Keep(self.session);
        // A checkout may have lost a script's bit, and a declared tool must start.
        let is_program = |it: &Pending| it.reasons.iter().any(|it| it.role() == Role::Program);
        let is_taken =
            |it: &Pending| it.blob.is_some_and(|blob| blob.executable || !is_program(it));
        let new: Vec<_> = self.pending.iter_mut().filter(|(_, it)| !is_taken(it)).collect();
        let progress = Progress::start("reading programs and libraries", new.len());
        new.into_par_iter().try_for_each(|((_, on_disk), pending)| {
            let executable = is_program(pending).then_some(true);
            pending.blob = Some(intake.take(Opened::open(on_disk)?, executable)?);
            progress.step();
            Ok::<_, Error>(())
        })?;
        let mut entries = self.entries.clone();
        for ((path, _), Pending { origin, blob, reasons, traits }) in &self.pending {
            let package = match origin {
                Origin::Host(path) => ownership.host_label(path.as_ref())?,
                _ => None,
            };
            let blob = blob.expect("every file has just been taken");
            let file = File { origin: origin.clone(), blob, traits: traits.clone(), package };
            let (path, reasons) = (path.clone(), reasons.clone());
            let entry = Entry { path, content: Content::File(file), reasons };
            entries.insert(entry).map_err(|rivals| clash(&rivals))?;
        }
        Ok(entries)
    }
}
