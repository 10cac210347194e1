//! The flags that pick a project, and the search for its manifest.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use toolcell_builder::{Manifest, Update, nearest};

use super::{DEFAULT_MANIFEST, Project, Site, TOOLSETS};
use crate::dirs::Dirs;
use crate::failure::{Cause, Failure};
use crate::hold::Shelf;
use crate::kernel::CheckedKernel;
use crate::output::quoted;
use crate::workspace::Workspace;

/// The flags that pick a project.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Choice {
    /// The manifest: a file, or NAME for toolsets/NAME.toml [default: the nearest toolcell.toml]
    #[arg(short, long, global = true, value_name = "NAME|FILE")]
    pub(crate) manifest: Option<PathBuf>,
    /// The workspace [default: the nearest folder with .git, else the current one]
    #[arg(short, long, global = true, value_name = "DIR")]
    pub(crate) workspace: Option<PathBuf>,
    /// Download nothing: work from the cache, or fail
    #[arg(long, global = true)]
    pub(crate) offline: bool,
}

/// The flag of every command that locks on its way.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub(crate) struct Locking {
    /// Fail rather than change the lock
    #[arg(long)]
    pub(crate) locked: bool,
}

impl Locking {
    pub(crate) fn update(self) -> Update {
        if self.locked { Update::Forbidden } else { Update::Missing }
    }
}

/// A manifest that does not exist yet. A folder that was made for it goes again if it stays empty.
pub(crate) struct Unwritten {
    pub(crate) path: PathBuf,
    pub(crate) new_folder: Option<PathBuf>,
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        let _ = self.new_folder.as_ref().map(fs::remove_dir);
    }
}

fn is_file_name(word: &OsStr) -> bool {
    word.as_bytes().contains(&b'/') || word.as_bytes().ends_with(b".toml")
}

impl Choice {
    /// The same flags, for another manifest.
    pub(crate) fn with_manifest(&self, manifest: PathBuf) -> Self {
        Self { manifest: Some(manifest), workspace: self.workspace.clone(), offline: self.offline }
    }

    pub(crate) fn site(&self) -> Result<Site, Failure> {
        let here = env::current_dir().map_err(Failure::io("find", "the current folder"))?;
        Ok(Site {
            workspace: Workspace::find(&here, self.workspace.as_deref())?,
            dirs: Dirs::find(self.offline)?,
            here,
        })
    }

    /// The manifest's path, and whether it is sought in the folders above rather than taken as given.
    pub(crate) fn relative_path(&self) -> (PathBuf, bool) {
        match &self.manifest {
            Some(file) if is_file_name(file.as_os_str()) => (file.clone(), false),
            Some(name) => (Path::new(TOOLSETS).join(name).with_added_extension("toml"), true),
            None => (DEFAULT_MANIFEST.into(), true),
        }
    }

    /// The manifest's absolute path, with its links not followed, if anything is there.
    pub(crate) fn find(&self, site: &Site) -> Option<PathBuf> {
        let (path, is_sought) = self.relative_path();
        let folders = site.here.ancestors().chain([site.workspace.root.as_path()]);
        let mut paths =
            folders.take(if is_sought { usize::MAX } else { 1 }).map(|it| it.join(&path));
        // A running cell may have deleted its manifest, and must not get the next one further up.
        paths.find(|path| path.symlink_metadata().is_ok() || Shelf::of(site).has_set_aside(path))
    }

    pub(crate) fn open(&self) -> Result<Project, Failure> {
        let site = self.site()?;
        let path = match self.relative_path() {
            (given, false) => given,
            _ => self.find(&site).ok_or_else(|| self.not_found(&site))?,
        };
        Ok(self.project(site, Manifest::load(&path)?))
    }

    /// Makes the folder in which a new manifest belongs.
    pub(crate) fn make_room(&self, site: &Site) -> Result<Unwritten, Failure> {
        let (path, is_sought) = self.relative_path();
        let path = if is_sought { &site.workspace.start } else { &site.here }.join(path);
        let new_folder = Some(path.with_file_name("")).filter(|folder| !folder.exists());
        if let Some(folder) = &new_folder {
            fs::create_dir_all(folder).map_err(Failure::io("create", folder))?;
        }
        Ok(Unwritten { path, new_folder })
    }

    pub(crate) fn project(&self, site: Site, manifest: Manifest) -> Project {
        Project {
            is_dry_run: false,
            site,
            manifest,
            checked_kernel: CheckedKernel::default(),
            grants_json: OnceLock::new(),
            flags: self.flags(),
        }
    }

    fn flags(&self) -> String {
        let flags = [("-m", &self.manifest), ("-w", &self.workspace)].into_iter();
        let given = flags.filter_map(|(flag, value)| {
            Some([flag.into(), quoted(&value.as_ref()?.to_string_lossy())])
        });
        given.flatten().fold(String::new(), |all, word: String| all + " " + &word)
    }

    fn not_found(&self, site: &Site) -> Failure {
        let files =
            site.here.ancestors().filter_map(|folder| fs::read_dir(folder.join(TOOLSETS)).ok());
        let name = |entry: fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_suffix(".toml")?.to_owned())
        };
        let mut names: Vec<_> = files.flatten().flatten().filter_map(name).collect();
        names.sort();
        let create = format!("to make it, run `toolcell init{} TOOL…`", self.flags());
        let hint = match self
            .manifest
            .as_ref()
            .and_then(|name| nearest(&name.to_string_lossy(), &names))
        {
            Some(name) => format!("did you mean `-m {}`?", quoted(name)),
            None if names.is_empty() => create,
            None => format!("{create}; or pick one with `-m`: {}", names.join(", ")),
        };
        let path = self.relative_path().0;
        Failure::new(
            Cause::Fault,
            format!("there is no {} here or in a folder above", path.display()),
        )
        .hint(hint)
    }
}
