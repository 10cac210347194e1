//! A run's folder, `reviews/WORKSPACE/ID` in the state. Whoever works on it holds a lock on it.
//!
//! - `run.json`: how it started. Written last and removed first, so a run is whole or absent.
//! - `upper-N`, `work-N`: the layers.
//! - `changes.json`: what they change, and what the workspace had there when the run ended.
//! - `applying`: present once an apply has begun.
//! - `closing`: present once only the folders' modes are left to apply.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::time::TimeSpec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolcell_builder::Hash;
use toolcell_executor::Layer;

use super::guard::Guard;
use super::scan::{Change, MOST_PATHS, scan};
use crate::failure::{Cause, Failure};
use crate::project::Site;
use crate::workspace::place::chmod;

const START: &str = "run.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) time: (i64, i64),
    roots: Vec<OsString>,
    pub(super) guard: Guard,
}

/// A run that this process has to itself.
pub(crate) struct Run {
    pub(crate) id: String,
    pub(super) folder: PathBuf,
    pub(super) roots: Vec<PathBuf>,
    pub(super) start: Start,
    _lock: File,
}

fn shelf(site: &Site) -> PathBuf {
    let key = Hash::of(site.workspace.root.as_os_str().as_bytes());
    site.dirs.state.join(format!("reviews/{key}"))
}

fn save(path: &Path, value: &impl Serialize, is_durable: bool) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    if is_durable {
        file.sync_all()?;
    }
    fs::rename(draft, path)
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    let read = || -> io::Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    read().map_err(|error| {
        Failure::io("read", path)(error).hint("to give the run up, delete that file's folder")
    })
}

/// Overlayfs leaves a folder of mode 000, and a cell may leave more.
fn remove_tree(top: &Path) -> io::Result<()> {
    // What lies deeper moves to the top: no path may be long, and each level takes a descriptor.
    let (longest, mut moved) = (top.as_os_str().len() + 256, 0_u64);
    let mut pending = vec![top.to_owned()];
    while let Some(mut folder) = pending.pop() {
        // What matters shows when it is removed.
        let _ = chmod(&folder, 0o700);
        if folder.as_os_str().len() > longest {
            // A removal that was killed may have taken some names.
            let shallow = loop {
                moved += 1;
                let shallow = top.join(format!("deep-{moved}"));
                if !shallow.exists() {
                    break shallow;
                }
            };
            fs::rename(&folder, &shallow)?;
            folder = shallow;
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(folders.map(|entry| entry.path()));
    }
    fs::remove_dir_all(top)
}

/// Removes what is left of runs whose making or removal was killed. While the returned lock is
/// held, a new run's folder is not taken for one of those.
fn sweep(shelf: &Path) -> io::Result<File> {
    let turn = File::open(shelf)?;
    turn.lock()?;
    for folder in fs::read_dir(shelf)?.flatten().map(|entry| entry.path()) {
        if !folder.join(START).try_exists().unwrap_or(true)
            && let Ok(lock) = File::open(&folder)
            && lock.try_lock().is_ok()
        {
            // What stays only takes room, and is tried again.
            let _ = remove_tree(&folder);
        }
    }
    Ok(turn)
}

impl Run {
    pub(super) fn create(site: &Site, roots: &[&Path], guard: Guard) -> Result<Self, Failure> {
        let shelf = shelf(site);
        let make = || -> io::Result<Self> {
            fs::create_dir_all(&shelf)?;
            let _turn = sweep(&shelf)?;
            let folder = tempfile::Builder::new().prefix("").tempdir_in(&shelf)?;
            let lock = File::open(folder.path())?;
            lock.lock()?;
            for (index, root) in roots.iter().enumerate() {
                let upper = folder.path().join(format!("upper-{index}"));
                fs::create_dir(folder.path().join(format!("work-{index}")))?;
                fs::create_dir(&upper)?;
                // The cell sees this mode as the workspace's.
                chmod(&upper, root.metadata()?.mode())?;
            }
            let now = std::time::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
            let now = TimeSpec::from_duration(now);
            let time = (now.tv_sec(), now.tv_nsec());
            let start = Start { time, roots: roots.iter().map(OsString::from).collect(), guard };
            save(&folder.path().join(START), &start, false)?;
            Ok(Self::new(folder.keep(), start, lock))
        };
        make().map_err(|error| {
            Failure::io("make a layer in", &shelf)(error)
                .hint("set TOOLCELL_HOME to a folder that you can write to")
        })
    }

    fn new(folder: PathBuf, start: Start, lock: File) -> Self {
        let id = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let roots = start.roots.iter().map(PathBuf::from).collect();
        Self { id, folder, roots, start, _lock: lock }
    }

    /// The ids of the workspace's runs, oldest first.
    pub(crate) fn waiting(site: &Site) -> Vec<String> {
        // Most workspaces have no shelf.
        let _ = sweep(&shelf(site));
        let dated = |entry: fs::DirEntry| {
            let time = entry.path().join(START).metadata().ok()?.modified().ok()?;
            Some((time, entry.file_name().into_string().ok()?))
        };
        let entries = fs::read_dir(shelf(site)).into_iter().flatten().flatten();
        let mut runs: Vec<_> = entries.filter_map(dated).collect();
        runs.sort();
        runs.into_iter().map(|(_, id)| id).collect()
    }

    /// `None` while another process has it.
    pub(crate) fn open(site: &Site, id: &str) -> Result<Option<Self>, Failure> {
        let folder = shelf(site).join(id);
        let lock = File::open(&folder).map_err(Failure::io("open", &folder))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self::new(folder.clone(), load(&folder.join(START))?, lock))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Failure::io("lock", folder)(error)),
        }
    }

    pub(super) fn upper(&self, layer: usize) -> PathBuf {
        self.folder.join(format!("upper-{layer}"))
    }

    pub(super) fn layers(&self) -> Vec<Layer> {
        let layer = |(index, root): (usize, &PathBuf)| Layer {
            target: root.clone(),
            upper: self.upper(index),
            work: self.folder.join(format!("work-{index}")),
        };
        self.roots.iter().enumerate().map(layer).collect()
    }

    /// Parents first. They are found once: when the run ends, or if it was killed, when first asked.
    pub(super) fn changes(&self) -> Result<Vec<Change>, Failure> {
        let path = self.folder.join("changes.json");
        if !path.exists() {
            let changes = scan(self, MOST_PATHS)?;
            save(&path, &changes, !changes.is_empty()).map_err(Failure::io("write", &path))?;
            return Ok(changes);
        }
        let changes: Vec<Change> = load(&path)?;
        if changes.iter().any(|change| change.layer >= self.roots.len()) {
            return Err(Failure::new(Cause::Fault, format!("{} is damaged", path.display()))
                .hint("delete it, and it is made again"));
        }
        Ok(changes)
    }

    pub(super) fn mark(&self) -> PathBuf {
        self.folder.join("applying")
    }

    pub(super) fn closing_mark(&self) -> PathBuf {
        self.folder.join("closing")
    }

    /// Takes it off the list of runs that wait. Once its lock is free, it is swept away.
    pub(super) fn unlist(&self) -> Result<(), Failure> {
        match fs::remove_file(self.folder.join(START)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Failure::io("remove", &self.folder)),
        }
    }

    pub(crate) fn discard(self) -> Result<(), Failure> {
        self.unlist()?;
        remove_tree(&self.folder).map_err(Failure::io("remove", &self.folder))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_scan_ends_at_its_limit() {
        let (folder, root) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let guard = json!({ "protected": [], "hidden": [], "inputs": [], "hide": [], "protect": [], "unprotect": [] });
        let guard = serde_json::from_value(guard).unwrap();
        let start = Start { time: (0, 0), roots: vec![root.path().into()], guard };
        let run = Run::new(folder.path().into(), start, File::open(folder.path()).unwrap());
        for name in ["a", "b", "c"] {
            fs::create_dir_all(run.upper(0)).unwrap();
            fs::write(run.upper(0).join(name), "").unwrap();
        }
        assert_eq!(scan(&run, 3).unwrap().len(), 3);
        assert!(scan(&run, 2).is_err_and(|it| it.message.contains("more than 2 paths")));
    }
}
