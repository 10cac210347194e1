//! A shared folder: an archive per closure, named by its digest.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::index::{Index, Wanted};
use super::{Transfer, archive};
use crate::disk::{self, if_present};
use crate::error::{IoContext, Result};
use crate::hash::{Digest, Hash, Tally};
use crate::lock::Pins;
use crate::store::{Record, Session};

fn path_of(folder: &Path, closure: Digest) -> PathBuf {
    folder.join(format!("closure-{}.tar.zst", closure.0))
}

fn transfer(closure: Digest, path: &Path, moved: Option<u64>) -> Transfer {
    let (reference, bytes) = (path.display().to_string(), moved.unwrap_or(0));
    Transfer { closure, reference, image: None, parts: 1, moved: moved.iter().len(), bytes }
}

pub(super) fn push(folder: &Path, index: &Index, root: &Path) -> Result<Transfer> {
    let path = path_of(folder, index.closure);
    let mut builder = tempfile::Builder::new();
    // The umask decides who else may read it.
    builder.prefix(".toolcell-draft-").permissions(Permissions::from_mode(0o666));
    let draft = fs::create_dir_all(folder).and_then(|()| builder.tempfile_in(folder));
    let draft = draft.doing("write in", folder)?;
    let mut tally = Tally::new(draft.as_file());
    archive::write(index, root, &mut tally)?;
    let sum = tally.sum();
    // A sound one may be another user's, and a damaged one must not stay for ever.
    if disk::open_regular(&path).and_then(Hash::of_stream).is_ok_and(|present| present == sum) {
        return Ok(transfer(index.closure, &path, None));
    }
    draft.as_file().sync_data().and_then(|()| Ok(draft.persist(&path)?)).doing("write", &path)?;
    Ok(transfer(index.closure, &path, Some(sum.1)))
}

/// `None` if the folder does not have it.
pub(super) fn pull(
    session: &Session,
    folder: &Path,
    pins: &Pins,
    record: Record,
) -> Result<Option<Transfer>> {
    let path = path_of(folder, pins.closure);
    let read = |file: File| {
        let size = file.metadata().doing("read", &path)?.len();
        archive::read(session, file, Wanted::by(pins), |_| record)?;
        Ok(transfer(pins.closure, &path, Some(size)))
    };
    if_present(disk::open_regular(&path)).doing("read", &path)?.map(read).transpose()
}
