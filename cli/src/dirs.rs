//! Where toolcell keeps its own files.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use toolcell_builder::{Depot, Hash, Store};

use crate::cell::Cells;
use crate::failure::{Cause, Failure};

pub(crate) struct Dirs {
    store: PathBuf,
    pub(crate) state: PathBuf,
    config: PathBuf,
    cache: PathBuf,
    is_offline: bool,
}

/// The XDG specification has relative paths ignored.
pub(crate) fn xdg(variable: &str, below_home: &str) -> Option<PathBuf> {
    let absolute = |path: &PathBuf| path.is_absolute();
    let set = env::var_os(variable).map(PathBuf::from).filter(absolute);
    set.or_else(|| Some(env::home_dir().filter(absolute)?.join(below_home)))
}

/// The real path of a folder, made if need be: a cell must not be able to make it first.
fn real(folder: &Path) -> Result<PathBuf, Failure> {
    let make = |_| {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .and_then(|()| fs::canonicalize(folder))
    };
    fs::canonicalize(folder).or_else(make).map_err(|error| {
        Failure::io("create", folder)(error)
            .hint("set TOOLCELL_HOME to a folder that you can write to")
    })
}

impl Dirs {
    pub(crate) fn find(is_offline: bool) -> Result<Self, Failure> {
        let home = env::var_os("TOOLCELL_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let folder = |name: &str, variable: &str, below_home: &str| match &home {
            Some(home) => real(&home.join(name)),
            None => real(&xdg(variable, below_home).ok_or_else(no_home)?.join("toolcell")),
        };
        Ok(Self {
            store: folder("store", "XDG_DATA_HOME", ".local/share")?,
            state: folder("state", "XDG_STATE_HOME", ".local/state")?,
            config: folder("config", "XDG_CONFIG_HOME", ".config")?,
            cache: folder("cache", "XDG_CACHE_HOME", ".cache")?,
            is_offline,
        })
    }

    pub(crate) fn depot(&self) -> Depot {
        Depot::new(self.cache.clone(), self.config.join("config.toml"), self.is_offline)
            .looking_up_with(toolcell_executor::nss::addresses)
    }

    pub(crate) fn store(&self) -> Store {
        Store::at(self.store.clone(), self.depot(), Cells)
    }

    /// Gives a warning the first time only: agents read every line that a command prints.
    pub(crate) fn warn_once(&self, warning: &str) {
        let mark = self.state.join(format!("warned-{}", Hash::of(warning)));
        if !mark.exists() {
            tracing::warn!("{warning}");
            // At worst it is said again.
            let _ = fs::write(mark, warning);
        }
    }

    /// The kept home of the project and manifest with this key.
    pub(crate) fn home_of(&self, key: Hash) -> Result<PathBuf, Failure> {
        real(&self.state.join(format!("homes/{key}")))
    }

    /// The kept cache of `tool`, for the project and manifest with this key.
    pub(crate) fn cache_of(&self, key: Hash, tool: &str) -> Result<PathBuf, Failure> {
        real(&self.state.join(format!("homes/{key}-{tool}")))
    }

    /// Holds the folders that `env` puts on `PATH`.
    pub(crate) fn launchers(&self) -> PathBuf {
        self.state.join("launchers")
    }

    /// The folders that no cell may see.
    pub(crate) fn all(&self) -> Vec<PathBuf> {
        vec![self.store.clone(), self.state.clone(), self.config.clone(), self.cache.clone()]
    }
}

fn no_home() -> Failure {
    Failure::new(Cause::Fault, "there is no home folder to keep the store in")
        .hint("set HOME or TOOLCELL_HOME")
}
