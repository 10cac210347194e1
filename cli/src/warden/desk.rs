//! The requests that wait for `approve` or `deny`.
//!
//! Each is a file in the state folder, which no cell sees. Its run holds a lock on it, so one that
//! is free is a dead run's. The answer is a link beside it, which only the first to answer can make.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::dirs::Dirs;
use crate::failure::Failure;
use crate::output::printable;

const APPROVED: &str = "approved";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub(crate) id: String,
    /// With its escapes.
    pub(crate) command: String,
    pub(crate) folder: String,
    pub(crate) manifest: String,
    pub(crate) reason: Option<String>,
}

impl Waiting {
    pub(crate) fn lines(&self) -> Vec<String> {
        let lines = [
            Some(format!("toolcell: an agent asks for approval ({})", self.id)),
            Some(format!("  toolset: {}", self.manifest)),
            Some(format!("  folder:  {:.200}", self.folder)),
            self.reason.as_ref().map(|reason| format!("  reason:  {reason}")),
            Some(format!("  command: {}", self.command)),
        ];
        lines.into_iter().flatten().map(printable).collect()
    }
}

pub(crate) struct Desk(PathBuf);

/// Dropping it withdraws the request.
pub(super) struct Posted {
    path: PathBuf,
    _lock: File,
}

fn answer_to(request: &Path) -> PathBuf {
    request.with_extension("answer")
}

fn withdraw(request: &Path) {
    // What stays is cleared away by the next look.
    let _ = (fs::remove_file(request), fs::remove_file(answer_to(request)));
}

impl Desk {
    pub(crate) fn of(dirs: &Dirs) -> Self {
        Self(dirs.state.join("approvals"))
    }

    fn path(&self, request: &Waiting) -> PathBuf {
        self.0.join(format!("{}.json", request.id))
    }

    pub(super) fn post(&self, request: &Waiting) -> Result<Posted, Failure> {
        let path = self.path(request);
        let post = || -> io::Result<File> {
            fs::create_dir_all(&self.0)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(&serde_json::to_vec(request)?)?;
            file.as_file().lock()?;
            Ok(file.persist(&path)?)
        };
        let lock = post().map_err(Failure::io("post a request for approval in", &self.0))?;
        Ok(Posted { path, _lock: lock })
    }

    /// Oldest first.
    pub(crate) fn waiting(&self) -> Vec<Waiting> {
        let read = |path: PathBuf| {
            let file = File::open(&path)
                .ok()
                .filter(|_| path.extension().is_some_and(|it| it == "json"))?;
            if file.try_lock_shared().is_ok() {
                withdraw(&path);
                return None;
            }
            let request = serde_json::from_reader(io::BufReader::new(&file)).ok();
            Some((
                file.metadata().ok()?.modified().ok(),
                request.filter(|_| !answer_to(&path).is_symlink())?,
            ))
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.filter_map(|entry| read(entry.path())).collect();
        all.sort_by_key(|(time, _)| *time);
        all.into_iter().map(|(_, request)| request).collect()
    }

    /// False if it no longer waits.
    pub(crate) fn answer(&self, request: &Waiting, approves: bool) -> Result<bool, Failure> {
        let path = self.path(request);
        if !path.exists() {
            return Ok(false);
        }
        match symlink(if approves { APPROVED } else { "denied" }, answer_to(&path)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|()| true).map_err(Failure::io("write an answer in", &self.0)),
        }
    }
}

impl Posted {
    pub(super) fn answer(&self) -> Option<bool> {
        fs::read_link(answer_to(&self.path)).ok().map(|answer| answer == Path::new(APPROVED))
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        withdraw(&self.path);
    }
}
