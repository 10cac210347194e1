//! Downloads, and the cache that keeps them.
//!
//! ```text
//! downloads/HASH     an archive, checked again before each use
//! unpacked/KEY/      an archive's files, laid out as a closure has them; synced before it appears
//! kernels/KEY/       a guest kernel's image and modules; synced before it appears
//! indexes/KEY        a registry's index, by the hash of its address, and KEY.etag
//! indexes/apt/       apt's indexes, converted for searching
//! uv/, npm/          those clients' own caches
//! tmp/               whatever is half made
//! ```

mod config;
mod error;
mod http;
mod location;
pub(crate) mod proxy;
mod resolver;
pub(crate) mod retry;
pub(crate) mod unpack;

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

pub use config::Approvals;
pub(crate) use config::Config;
pub(crate) use error::{Cause, DepotError, Sought};
pub(crate) use location::{Location, basic, netrc_login};
use rayon::prelude::*;
use tempfile::{NamedTempFile, TempDir};

use self::http::{Client, Fetched};
pub use self::resolver::LookUpHost;
use crate::disk;
use crate::error::{IoContext, Result};
use crate::hash::Hash;
use crate::kernel::{self, KernelPin};
use crate::mutex::lock;
use crate::package::{Checksum, Package, Registry};
use crate::progress::Progress;
use crate::registry;

/// Part of each unpacked folder's name. Pins depend on the layout, so a change of it needs a new
/// lock version too.
const LAYOUT: &str = "2";

/// Downloads mostly wait, so there are more of them than processors.
const PARALLEL_DOWNLOADS: usize = 8;
pub(crate) const LARGEST_DOWNLOAD: u64 = 4 << 30;

/// The machine's side of downloading.
#[derive(Debug)]
pub struct Depot {
    cache: PathBuf,
    config_file: PathBuf,
    offline: bool,
    config: OnceLock<Config>,
    client: OnceLock<Client>,
    look_up_host: Option<LookUpHost>,
    /// The indexes that this process has brought up to date.
    fresh: Mutex<HashSet<PathBuf>>,
}

impl Depot {
    /// Keeps downloads in the real folder `cache`, and takes mirrors from `config_file` if there
    /// is one. Neither is touched until it is needed.
    pub fn new(cache: PathBuf, config_file: PathBuf, offline: bool) -> Self {
        Self {
            cache,
            config_file,
            offline,
            config: OnceLock::new(),
            client: OnceLock::new(),
            look_up_host: None,
            fresh: Mutex::default(),
        }
    }

    /// Looks up host names with this function, and not with the C library. A static program needs
    /// that: glibc's own look-up would load the machine's modules into it.
    #[must_use]
    pub fn looking_up_with(self, look_up_host: LookUpHost) -> Self {
        Self { look_up_host: Some(look_up_host), ..self }
    }

    /// Another depot with the same cache and settings.
    pub(crate) fn twin(&self) -> Self {
        let twin = Self::new(self.cache.clone(), self.config_file.clone(), self.offline);
        Self { look_up_host: self.look_up_host, ..twin }
    }

    /// `[approvals]` of the user's config.
    pub fn approvals(&self) -> Result<Approvals> {
        Ok(self.config()?.approvals.clone())
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.offline
    }

    pub(crate) fn agent(&self) -> &ureq::Agent {
        &self.client().0
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| Client::new(self.look_up_host))
    }

    pub(crate) fn config(&self) -> Result<&Config> {
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let config = Config::read(&self.config_file)?;
        Ok(self.config.get_or_init(|| config))
    }

    /// A folder of the cache, which may not exist.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.cache.join(name)
    }

    /// A folder of the cache, made if need be.
    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.path(name);
        fs::create_dir_all(&folder).doing("create", &folder).map(|()| folder)
    }

    pub(crate) fn scratch_folder(&self) -> Result<TempDir> {
        TempDir::new_in(self.folder("tmp")?).doing("write in", &self.cache)
    }

    pub(crate) fn scratch_file(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.folder("tmp")?).doing("write in", &self.cache)
    }

    /// Tries each location until `take` accepts what one of them sends.
    fn first_of<T>(
        &self,
        what: Sought,
        locations: &[Location],
        take: impl Fn(&Client, &Location) -> Result<Result<T, Cause>>,
    ) -> Result<T> {
        let mut failures = Vec::new();
        for location in locations.iter().filter(|location| !self.offline || location.is_local()) {
            match take(self.client(), location)? {
                Ok(taken) => return Ok(taken),
                Err(cause) => failures.push((location.clone(), cause)),
            }
        }
        let config = self.config_file.clone();
        // A local mirror's own fault is worth more than the advice to go online.
        let is_absent = failures.iter().all(|(_, cause)| matches!(cause, Cause::Absent(_)));
        Err(if self.offline && is_absent {
            DepotError::Offline { what: what.to_string() }
        } else {
            DepotError::Unavailable { what, failures, config }
        }
        .into())
    }

    /// An index of up to `most` bytes, from the first location that has it. A cached copy is used if
    /// the server says that it is current, or offline.
    pub(crate) fn index(&self, what: &str, locations: &[Location], most: u64) -> Result<PathBuf> {
        let folder = self.folder("indexes")?;
        let path_of = |location: &Location| folder.join(Hash::of(location.to_string()).to_string());
        let fresh = || lock(&self.fresh);
        let is_usable = |path: &PathBuf| fresh().contains(path) || (self.offline && path.exists());
        if let Some(path) = locations.iter().map(path_of).find(is_usable) {
            return Ok(path);
        }
        let _progress = Progress::start(format!("fetching {what}"), 1);
        self.first_of(Sought::AtMirrors(what.into()), locations, |client, location| {
            let (path, draft) = (path_of(location), self.scratch_file()?);
            let tag_path = path.with_extension("etag");
            let tag = fs::read_to_string(&tag_path).ok().filter(|_| path.exists());
            match client.fetch(location, tag.as_deref(), &draft, most)? {
                Err(why) => return Ok(Err(why)),
                Ok(Fetched::Unchanged) => {}
                Ok(Fetched::New { tag }) => {
                    disk::remove(&tag_path)?;
                    draft
                        .as_file()
                        .sync_data()
                        .and_then(|()| Ok(draft.persist(&path)?))
                        .doing("write", &path)?;
                    tag.map_or(Ok(()), |tag| fs::write(&tag_path, tag))
                        .doing("write", &tag_path)?;
                }
            }
            fresh().insert(path.clone());
            Ok(Ok(path))
        })
    }

    fn download_path(&self, hash: &Checksum) -> PathBuf {
        self.cache.join("downloads").join(hash.to_string().replace(':', "-"))
    }

    fn keep(&self, draft: NamedTempFile, hash: &Checksum) -> Result<PathBuf> {
        let path = self.folder("downloads").map(|_| self.download_path(hash))?;
        draft.persist(&path).doing("write", &path).map(|_| path)
    }

    /// The file with this hash, from the cache or else from the first location that has it.
    pub(crate) fn download(
        &self,
        what: Sought,
        hash: &Checksum,
        locations: impl FnOnce() -> Result<Vec<Location>>,
    ) -> Result<PathBuf> {
        let hash_of = |path: &Path| File::open(path).and_then(|file| hash.recompute(file));
        if hash_of(&self.download_path(hash)).is_ok_and(|found| found == *hash) {
            return Ok(self.download_path(hash));
        }
        self.first_of(what, &locations()?, |client, location| {
            let draft = self.scratch_file()?;
            if let Err(why) = client.fetch(location, None, &draft, LARGEST_DOWNLOAD)? {
                return Ok(Err(why));
            }
            match hash_of(draft.path()).doing("read", draft.path())? {
                found if found == *hash => self.keep(draft, hash).map(Ok),
                found => Ok(Err(Cause::Other(format!("its hash is {found}, not {hash}")))),
            }
        })
    }

    /// A package's archive, from the cache or else from wherever its registry has it.
    pub(crate) fn archive(&self, package: &Package) -> Result<PathBuf> {
        let sought =
            if package.registry == Registry::Url { Sought::AtUrl } else { Sought::AtMirrors };
        self.download(sought(package.to_string()), &package.hash, || {
            registry::locations(self, package)
        })
    }

    /// Downloads a manifest's `url`, whose hash is not known yet, and returns that.
    pub(crate) fn first_download(&self, location: &Location) -> Result<Hash> {
        self.hash_of(Sought::AtUrl("the download".into()), std::slice::from_ref(location))
    }

    /// Downloads a file from the first location that has it, and returns its hash.
    pub(crate) fn hash_of(&self, what: Sought, locations: &[Location]) -> Result<Hash> {
        self.first_of(what, locations, |client, location| {
            let draft = self.scratch_file()?;
            if let Err(why) = client.fetch(location, None, &draft, LARGEST_DOWNLOAD)? {
                return Ok(Err(why));
            }
            let (hash, _) =
                File::open(&draft).and_then(Hash::of_stream).doing("read", draft.path())?;
            self.keep(draft, &Checksum::Sha256(hash)).map(|_| Ok(hash))
        })
    }

    fn unpacked_path(&self, package: &Package) -> PathBuf {
        let key = Hash::of_parts([LAYOUT, &package.to_string(), &package.hash.to_string()]);
        self.cache.join(format!("unpacked/{key}"))
    }

    /// Each package's folder, which stands for a closure's root. Missing ones are fetched together.
    pub(crate) fn unpacked(&self, packages: &[Arc<Package>]) -> Result<Vec<PathBuf>> {
        let missing: HashSet<_> =
            packages.iter().filter(|package| !self.unpacked_path(package).exists()).collect();
        if !missing.is_empty() {
            let progress = Progress::start("downloading packages", missing.len());
            let fetch = |package: &&Arc<Package>| {
                let archive = self.archive(package)?;
                let folder = self.scratch_folder()?;
                registry::unpack(package, &archive, folder.path())?;
                progress.step();
                Ok((folder, self.unpacked_path(package)))
            };
            let done = crate::workers::with(PARALLEL_DOWNLOADS.min(missing.len()), || {
                missing.par_iter().map(fetch).collect::<Result<Vec<_>>>()
            })?;
            // Pins are taken from these files, so a power cut must not leave them hollow.
            let parent = self.folder("unpacked")?;
            nix::unistd::syncfs(File::open(&parent).doing("open", &parent)?)
                .doing("sync", &parent)?;
            for (folder, path) in done {
                // Another process may have been quicker.
                fs::rename(&folder, &path)
                    .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
                    .doing("write", &path)?;
            }
        }
        Ok(packages.iter().map(|package| self.unpacked_path(package)).collect())
    }

    /// Removes the cached packages that are not `live` and all other `kernels`, and returns their size.
    pub(crate) fn collect(
        &self,
        live: &[Arc<Package>],
        kernels: &[KernelPin],
        dry_run: bool,
    ) -> Result<u64> {
        let kept: HashSet<_> = live
            .iter()
            .flat_map(|package| [self.download_path(&package.hash), self.unpacked_path(package)])
            .chain(kernels.iter().map(|pin| self.path(kernel::FOLDER).join(pin.key().to_string())))
            .collect();
        let mut freed = 0;
        for folder in ["downloads", "unpacked", kernel::FOLDER, "tmp"] {
            for path in disk::entries(&self.cache.join(folder))?
                .into_iter()
                .filter(|path| !kept.contains(path))
            {
                let files = walkdir::WalkDir::new(&path)
                    .into_iter()
                    .flatten()
                    .filter_map(|entry| entry.path().symlink_metadata().ok());
                freed += files.filter(fs::Metadata::is_file).map(|file| file.len()).sum::<u64>();
                if !dry_run {
                    // Moved first, or a kill would leave a part of a package that passes for whole.
                    let aside = self.scratch_folder()?;
                    fs::rename(&path, aside.path().join("old")).doing("remove", &path)?;
                }
            }
        }
        Ok(freed)
    }
}
