//! Masks the logins in git's logs.
//!
//! `git pull https://me:TOKEN@…` notes its whole command line in the reflog, where git never looks
//! for a login again. A cell must be able to append to a log and to rename it, so a copy that is
//! mounted over it will not do. The login is overwritten where it stands, which leaves every other
//! byte in place, also while git appends.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::harmless::without_login;
use crate::workspace::bounded;
use crate::workspace::place::Place;

const LARGEST_LOG: u64 = 256 << 20;
const MASK: u8 = b'*';

/// The logs in `git_folder` that may have got a login, as far as `is_changed` tells.
pub(crate) fn changed_in(git_folder: &Path, is_changed: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    // A fetch or a pull ends by writing one of these two, so the others need no look until then.
    let mut logs = Vec::from(["FETCH_HEAD", "logs/HEAD"].map(|name| git_folder.join(name)));
    logs.retain(|it| is_changed(it));
    let mut pending = Vec::from_iter((!logs.is_empty()).then(|| git_folder.join("logs/refs")));
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|it| it.is_dir()) {
                pending.push(entry.path());
            } else if is_changed(&entry.path()) {
                logs.push(entry.path());
            }
        }
    }
    logs
}

/// Overwrites the logins in the log at `path`, and tells whether it had any. It fails if one stays,
/// as it does unless it `may_write`.
pub(crate) fn mask_logins(path: &Path, may_write: bool) -> io::Result<bool> {
    // A cell can read no more of it than this process can.
    let Ok(place) = Place::of(path) else { return Ok(false) };
    let is_file = place.path.symlink_metadata().is_ok_and(|it| it.is_file());
    let Some(Ok(file)) = is_file.then(|| place.read()) else { return Ok(false) };
    let logins = logins_in(&bounded::contents(file, LARGEST_LOG)?);
    if logins.is_empty() {
        return Ok(false);
    }
    if !may_write {
        return Err(io::ErrorKind::ReadOnlyFilesystem.into());
    }
    // git may have replaced the file meanwhile, so the places are taken from the one that is written.
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let file =
        File::options().read(true).write(true).custom_flags(flags.bits()).open(&place.path)?;
    for login in logins_in(&bounded::contents(file.try_clone()?, LARGEST_LOG)?) {
        file.write_all_at(&vec![MASK; login.len()], login.start as u64)?;
    }
    Ok(true)
}

/// Where `text` has the login of an address that is not yet masked.
fn logins_in(text: &[u8]) -> Vec<Range<usize>> {
    let login_after = |separator: usize| {
        let start = separator + "://".len();
        let host = text[start..].split(|it| *it == b'/' || it.is_ascii_whitespace()).next()?;
        let end = start + memchr::memrchr(b'@', host)?;
        let scheme = text[..separator].rsplit(|it| !it.is_ascii_alphabetic()).next()?;
        let address = String::from_utf8_lossy(&text[separator - scheme.len()..=end]);
        without_login(&address)?;
        text[start..end].iter().any(|it| *it != MASK).then_some(start..end)
    };
    memchr::memmem::find_iter(text, "://").filter_map(login_after).collect()
}
