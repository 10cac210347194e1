//! One manifest's way through the store: pin, save, build.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::build::{Supply, Unconfirmed};
use crate::depot::Location;
use crate::disk::Draft;
use crate::edited;
use crate::error::{Error, Result};
use crate::grants::{Grant, Grants};
use crate::hash::{Digest, Hash};
use crate::inventory::Inventory;
use crate::layout::ClosurePath;
use crate::lock::{Contents, Entries, Entry, Explanation, Lock, LockFiles, Pins};
use crate::manifest::{Addition, Edit, Manifest, Provider, Request};
use crate::pin::{self, Pinner, Update};
use crate::platform::Platform;
use crate::recipe;
use crate::resolve::{self, MissingTool, Resolved, Setting};
use crate::smoke::{self, Trial};
use crate::store::{Closure, Record, Session, Sharing, Store};

/// The turn to work on one manifest and its lock. Other processes wait for theirs.
pub struct Builder {
    pub(crate) session: Session,
    pub(crate) host_path: Vec<PathBuf>,
    /// The entries whose own files may be run while they are pinned.
    vouched: BTreeSet<Request>,
    _turn: File,
}

/// A lock that answers its manifest.
#[derive(Debug)]
pub struct Pinned {
    lock: Lock,
    previous: Option<Lock>,
    fresh: Entries,
    remade: Vec<Entry>,
    has_fresh_kernel: bool,
    suggested: Vec<MissingTool>,
    withheld: BTreeSet<PathBuf>,
    files: LockFiles,
}

/// A file or folder of the project that is no longer what the lock pins.
#[derive(Debug)]
#[non_exhaustive]
pub struct EditedFile {
    /// Where the project has it.
    pub path: PathBuf,
    /// The manifest's entry that needs it.
    pub entry: Request,
    /// The extended manifest whose lock has the pin, if that is where it must be moved.
    pub pinned_by: Option<PathBuf>,
}

impl Builder {
    /// Waits for the turn of the manifest at the real path `manifest`. The host's programs are
    /// sought in the folders of `search_path`.
    pub fn open(store: &Store, manifest: &Path, search_path: Vec<PathBuf>) -> Result<Self> {
        let session = store.session(Sharing::WithOtherWriters)?;
        let turn = session.turn(Hash::of(manifest.as_os_str().as_bytes()))?;
        Ok(Self { session, host_path: search_path, vouched: BTreeSet::new(), _turn: turn })
    }

    /// Lets these entries be tried while they are pinned, though they be files of the project or
    /// downloads. Call it only for entries that the user has just asked for.
    pub fn vouch_for(&mut self, entries: impl IntoIterator<Item = Request>) {
        self.vouched.extend(entries);
    }

    /// Like [`Self::pin`], for the manifest of `edit`, to which it first adds the tools that the
    /// vouched entries need. Returns those too.
    pub fn pin_with_needs(&mut self, edit: &mut Edit) -> Result<(Pinned, Vec<MissingTool>)> {
        let mut added = Vec::new();
        loop {
            let manifest = edit.manifest()?;
            let pinned = self.pin(&manifest, &Update::Missing);
            let missing = pinned.as_ref().map_or_else(Error::missing_tools, Pinned::suggested);
            let new = self.add_missing(edit, &manifest, missing);
            if new.is_empty() {
                return Ok((pinned?, added));
            }
            added.extend(new);
        }
    }

    /// Declares those of `missing` that a vouched entry needs, and returns them. A network client
    /// that the tool can do without is the user's to choose.
    fn add_missing(
        &mut self,
        edit: &mut Edit,
        manifest: &Manifest,
        missing: &[MissingTool],
    ) -> Vec<MissingTool> {
        let is_due = |tool: &&MissingTool| {
            let entry = Request::Tool(tool.name.clone());
            tool.needed_by.iter().any(|entry| manifest.is_heard(entry, &self.vouched))
                && (tool.is_required || !recipe::is_network_client(tool.name.as_ref()))
                && !manifest.wants.contains_key(&entry)
                && !manifest.removes(&entry)
        };
        let mut new: Vec<_> = missing.iter().filter(is_due).cloned().collect();
        if new.iter().any(|tool| tool.name.as_ref() == "bash") {
            new.retain(|tool| tool.name.as_ref() != "sh");
        }
        for tool in &new {
            edit.add_needed(&tool.name, &tool.from, &tool.users());
            self.vouched.insert(Request::Tool(tool.name.clone()));
        }
        new
    }

    /// Works out the manifest's lock, and writes nothing outside the store.
    pub fn pin(&self, manifest: &Manifest, update: &Update) -> Result<Pinned> {
        let mut files = LockFiles::read(manifest)?;
        let pin::Outcome { lock, previous, fresh, has_fresh_kernel } = Pinner {
            manifest,
            files: &files,
            update,
            host_path: &self.host_path,
            session: &self.session,
            vouched: &self.vouched,
        }
        .pin()?;
        if previous.as_ref() != Some(&lock) {
            files.own.bytes = Some(lock.to_text().into());
            // A lock that would be refused later is better never written.
            files.own.parse()?;
        }
        let Resolved { entries: fresh, remade, trials, suggested, withheld } = fresh;
        let pinned =
            Pinned { lock, previous, fresh, remade, has_fresh_kernel, suggested, withheld, files };
        self.try_tools(manifest, &pinned, trials)?;
        Ok(pinned)
    }

    /// Runs built-in smoke tests, in a root that holds nothing that waits for trust.
    fn try_tools(
        &self,
        manifest: &Manifest,
        pinned: &Pinned,
        mut trials: Vec<Trial>,
    ) -> Result<()> {
        let entries = &pinned.pins().entries;
        let mut waiting = manifest.needs_trust_to_run(entries);
        waiting.retain(|it| !manifest.is_heard(it, &self.vouched));
        let tried: Vec<_> = trials.iter().map(|it| Request::Tool(it.tool.clone())).collect();
        let (mut needs, mut tools) = (entries.with_needs(tried), BTreeSet::new());
        trials.retain(|_| {
            let needed = needs.next().filter(|needed| needed.is_disjoint(&waiting));
            needed.map(|needed| tools.extend(needed)).is_some()
        });
        if trials.is_empty() {
            return Ok(());
        }
        // The other tools' files would make adding one cost as much as all of them.
        let mut tried = entries.needed_by(|request| tools.contains(request));
        tried.drop_indexes();
        let listing = Supply::of_manifest(manifest, &self.session.store, &self.host_path).listing(
            &self.session,
            &tried,
            true,
        )?;
        smoke::run(&trials, self.session.scratch_root(&listing)?.path(), &self.session)
    }

    /// Runs the smoke tests of the project's own recipes, and tries its own files and its downloads.
    /// They are the project's commands, so call this only once it is trusted.
    pub fn try_own_tools(&self, manifest: &Manifest, pinned: &Pinned) -> Result<()> {
        let waiting = manifest.needs_trust_to_run(&pinned.pins().entries);
        let own = manifest.wants.iter().filter(|(request, _)| waiting.contains(request));
        let (mut trials, mut untried) = (Vec::new(), Vec::new());
        for (name, want) in own.filter_map(|(request, want)| Some((request.as_tool()?, want))) {
            match want.recipe.as_ref().and_then(|known| Trial::new(name, want, known)) {
                Some(trial) => trials.push(trial),
                None => untried.extend((want.has_data && want.runtime.is_none()).then_some(name)),
            }
        }
        // A closure that has run before has nothing new to tell.
        if self.session.store.ready(pinned.key(manifest)).is_some() {
            untried.clear();
        }
        if trials.is_empty() && untried.is_empty() {
            return Ok(());
        }
        let closure = self.closure(manifest, pinned)?;
        for tool in untried {
            let attempt = smoke::attempt(tool, closure.path(), &self.session)?;
            let mut missed = attempt.map(|it| it.missed_tools()).unwrap_or_default();
            missed.retain(|name| manifest.tools().all(|declared| declared != name));
            if !missed.is_empty() {
                let names = missed.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" ");
                tracing::warn!(
                    "`{tool}` starts tools that are not declared; to grant them, run `toolcell add {names}`"
                );
            }
        }
        smoke::run(&trials, closure.path(), &self.session)
    }

    /// Looks at the source of an entry that may have been pinned before, and tells whether it
    /// still holds what is pinned. If so, [`Pinned::witnessed`] counts those pins.
    pub fn confirm(&self, manifest: &Manifest, pinned: &mut Pinned, request: &Request) -> bool {
        if pinned
            .fresh
            .iter()
            .flat_map(|it| &it.reasons)
            .any(|it| it.declaration() == Some(request))
        {
            return true;
        }
        let entries = &pinned.pins().entries;
        let own_pins = |entries: &Entries| {
            let mut own = entries.needed_by(|other| other == request);
            own.drop_indexes();
            Grants::of_pins(&own)
        };
        let pins = own_pins(entries);
        let now = resolve::resolve(
            self.setting(manifest, entries),
            |other| other == request,
            &self.session,
        );
        now.map(|now| now.entries)
            .is_ok_and(|now| own_pins(&now) == pins && pinned.fresh.extend(&now).is_ok())
    }

    fn setting<'a>(&'a self, manifest: &'a Manifest, pinned: &'a Entries) -> Setting<'a> {
        Setting {
            manifest,
            platform: Platform::CURRENT,
            pinned,
            dislodged: &[],
            depot: &self.session.store.depot,
            host_path: &self.host_path,
            vouched: &self.vouched,
        }
    }

    /// Applies `additions` to `edit`, like [`Edit::add`], and looks into packages and downloads for
    /// what they leave open: the entry's table and name, and a hash. It vouches for all that they
    /// bring. Returns their own entries, and the tools that it had to declare to look.
    pub fn add(
        &mut self,
        edit: &mut Edit,
        additions: &[Addition],
        typed_in: &Path,
    ) -> Result<(Vec<Request>, Vec<MissingTool>)> {
        let (before, mut added) = (edit.manifest()?, Vec::new());
        let (open, mut settled): (Vec<_>, Vec<_>) =
            additions.iter().cloned().partition(Addition::is_open);
        for addition in &settled {
            edit.add(addition, typed_in);
        }
        for addition in open {
            let Some(request) = addition.request() else { continue };
            self.vouched.insert(request.clone());
            let offer = loop {
                let mut trial = edit.clone();
                trial.add(&addition, typed_in);
                let (manifest, nothing) = (trial.manifest()?, Entries::default());
                let offer =
                    resolve::offer_of(self.setting(&manifest, &nothing), request, &self.session);
                let missing = offer.as_ref().map_or_else(Error::missing_tools, |_| &[]);
                match self.add_missing(edit, &manifest, missing) {
                    new if new.is_empty() => break offer?,
                    new => added.extend(new),
                }
            };
            settled.push(addition.settled(&offer));
            settled.last().inspect(|addition| edit.add(addition, typed_in));
        }
        let (requests, manifest): (Vec<_>, _) =
            (settled.iter().filter_map(Addition::request).cloned().collect(), edit.manifest()?);
        for request in &requests {
            if let Some(Provider::Url { url, sha256: None }) =
                manifest.wants.get(request).map(|want| &want.from)
            {
                edit.set_hash(
                    request,
                    self.session.store.depot.first_download(&Location::anonymous(url)?)?,
                );
            }
        }
        let brought = manifest.wants.into_keys().filter(|it| !before.wants.contains_key(it));
        self.vouched.extend(brought.chain(requests.clone()));
        Ok((requests, added))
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
        let closure = self.closure(manifest, pinned)?;
        self.session.mark_ready(pinned.key(manifest), closure.digest())?;
        Ok(closure)
    }

    fn closure(&self, manifest: &Manifest, pinned: &Pinned) -> Result<Closure> {
        let supply = Supply::of_manifest(manifest, &self.session.store, &self.host_path);
        let record = pinned.record(manifest);
        self.try_caches(pinned.pins(), &record)?;
        supply.build(&self.session, pinned.pins(), &record, &pinned.files.own.path)
    }
}

impl Pinned {
    /// The lock as it is on disk, if it is sound and answers `manifest`. No store is needed.
    pub fn check(manifest: &Manifest) -> Result<Self> {
        let files = LockFiles::read(manifest)?;
        let lock = pin::check(manifest, &files)?;
        Ok(Self {
            previous: Some(lock.clone()),
            lock,
            fresh: Entries::default(),
            remade: Vec::new(),
            has_fresh_kernel: false,
            suggested: Vec::new(),
            withheld: BTreeSet::new(),
            files,
        })
    }

    pub(crate) fn record(&self, manifest: &Manifest) -> Record {
        let anchors: BTreeSet<_> = manifest.project_paths().map(|path| &path.anchor).collect();
        let anchors = anchors.into_iter().map(Into::into).collect();
        Record { lock: self.lock.to_text(), anchors, imported: None }
    }

    pub(crate) fn pins(&self) -> &Pins {
        &self.lock.platforms[&Platform::CURRENT]
    }

    /// Whether it differs from the lock that was on disk.
    pub fn is_changed(&self) -> bool {
        self.previous.as_ref() != Some(&self.lock)
    }

    /// The undeclared tools that some of the work of the newly pinned ones needs.
    pub fn suggested(&self) -> &[MissingTool] {
        &self.suggested
    }

    /// The host's settings that newly pinned tools do without, since they look as if they held a login.
    pub fn withheld(&self) -> &BTreeSet<PathBuf> {
        &self.withheld
    }

    /// The closure's digest for this machine.
    pub fn digest(&self) -> Digest {
        self.pins().closure
    }

    /// What [`LockFiles::key`] gives once this is saved.
    pub fn key(&self, manifest: &Manifest) -> Hash {
        self.files.key(manifest)
    }

    /// The locks as they are once this is saved.
    pub fn files(&self) -> &LockFiles {
        &self.files
    }

    /// What the closure holds.
    pub fn contents(&self) -> Contents {
        self.pins().contents()
    }

    /// Its files and their packages. `build` is called only if it has a folder of the host's.
    pub fn inventory<E: From<Error>>(
        &self,
        build: impl FnOnce() -> Result<Closure, E>,
    ) -> Result<Inventory, E> {
        Inventory::of(self.pins(), &self.lock.base, build)
    }

    /// What the lock on disk pinned before, if anything.
    pub fn previous_contents(&self) -> Option<Contents> {
        self.previous.as_ref()?.platforms.get(&Platform::CURRENT).map(Pins::contents)
    }

    /// Why the closure holds `word`: a path in the cell, a tool, or a file's last name.
    pub fn explain(&self, word: &str, store: &Store) -> Vec<Explanation> {
        self.pins().explain(word, store)
    }

    /// Every pin, as something to be trusted.
    pub fn grants(&self) -> Grants {
        Grants::of_pins(&self.pins().entries).with_kernel(self.pins().kernel.as_ref())
    }

    /// The pins that need no agreement, since toolcell has just read them from the sources of
    /// `trusted` entries. Other pins come from a lock that anyone may have written.
    ///
    /// An agent may have changed a project's file and then deleted the lock, so such files count
    /// only for the entries that the user has `named`.
    pub fn witnessed(&self, trusted: &Grants, named: impl Fn(&Request) -> bool) -> Grants {
        let base = Grant::Base { base: self.lock.base.to_string() };
        let of_project = self.project_requests();
        let counts = |entry: &Request| {
            let from = self.lock.requests[entry].clone();
            trusted.contains(&base)
                && trusted.contains(&Grant::Entry { entry: entry.clone(), from })
                && (named(entry) || !of_project.contains(entry))
        };
        // The base decides on the suite that it comes from.
        let is_witnessed = self.has_fresh_kernel && trusted.contains(&base);
        let kernel = self.pins().kernel.as_ref().filter(|_| is_witnessed);
        let found = self.fresh.needed_by(counts);
        let mut read = found.clone();
        read.drop_indexes();
        let witnessed = Grants::of_pins(&read).with_kernel(kernel);
        let indexes = self.witnessed_indexes(&found, &witnessed.clone().with(trusted));
        witnessed.with(&indexes)
    }

    /// An index is a program's output, so it counts only if all that the program saw is `trusted`,
    /// and if it is among those `found` just now or takes the place of a trusted one.
    fn witnessed_indexes(&self, found: &Entries, trusted: &Grants) -> Grants {
        let known = self.remade.iter().filter(|index| trusted.has_tree_like(index));
        let counted: Vec<_> = found.iter().chain(known).filter(|it| it.is_index()).collect();
        if counted.is_empty() {
            return Grants::default();
        }
        let pins = |keeps: &dyn Fn(&Entry) -> bool| {
            let mut entries = self.pins().entries.clone();
            entries.retain(keeps);
            Grants::of_pins(&entries)
        };
        let seen = pins(&|entry| !entry.is_index() && !entry.is_of_project());
        if !seen.iter().all(|pin| trusted.contains(pin)) {
            return Grants::default();
        }
        pins(&|entry| entry.is_index() && counted.iter().any(|it| it.path == entry.path))
    }

    /// For each entry that pins another version of a file than the project has, the first such file.
    pub fn edited_files(&self, manifest: &Manifest, store: &Store) -> Result<Vec<EditedFile>> {
        let describe = |(entry, path)| {
            let pinned_by = pin::pinning_parent(manifest, &self.files, &entry)?;
            Ok(EditedFile { path, entry, pinned_by })
        };
        edited::find(manifest, &self.pins().entries, store)?.into_iter().map(describe).collect()
    }

    /// The host's files and folders that came along only because they lie beside a tool.
    pub fn unrecorded_data(&self) -> BTreeSet<&ClosurePath> {
        let unrecorded = self.pins().entries.iter().filter(|entry| entry.is_unrecorded_data());
        unrecorded.map(|entry| &entry.path).collect()
    }

    /// The entries that need a file of the project.
    fn project_requests(&self) -> BTreeSet<Request> {
        self.pins().entries.project_requests()
    }

    /// The pins at the paths that `asked` picks, and that this machine does not have at their
    /// origins. The store may hold them all the same.
    pub fn unconfirmed(
        &self,
        manifest: &Manifest,
        store: &Store,
        search_path: &[PathBuf],
        asked: impl Fn(&ClosurePath) -> bool,
    ) -> Result<Unconfirmed> {
        // Keeps `gc` away from the downloads.
        let _session = store.session(Sharing::WithOtherWriters)?;
        let entries = self.pins().entries.iter().filter(|entry| asked(&entry.path));
        Supply::of_manifest(manifest, store, search_path).unconfirmed(entries.collect())
    }
}
