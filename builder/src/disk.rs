//! Reading files that anyone may have made, and replacing files whole.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use crate::error::{IoContext, Result};

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Opens a regular file, through links too.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    open_with_metadata(path).map(|(file, _)| file)
}

fn open_with_metadata(path: &Path) -> io::Result<(File, fs::Metadata)> {
    // Opening a FIFO would otherwise wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    regular(&file).map(|metadata| (file, metadata))
}

/// Reads a regular file, or returns `None` if it is longer than `limit`.
pub(crate) fn read_at_most(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let (file, metadata) = open_with_metadata(path)?;
    if metadata.len() > limit {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(usize::try_from(metadata.len()).unwrap_or(0) + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

/// Opens a regular file by a path that held no link when it was walked, and must hold none now:
/// a running agent could swap one in to have a private file pinned.
pub(crate) fn open_exactly(path: &Path) -> io::Result<(File, fs::Metadata)> {
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let file = match openat2(AT_FDCWD, path, how) {
        Ok(descriptor) => File::from(descriptor),
        // Some container runtimes filter the call. They cannot host an agent's cell either.
        Err(Errno::ENOSYS) => {
            OpenOptions::new().read(true).custom_flags(flags.bits()).open(path)?
        }
        Err(errno) => return Err(errno.into()),
    };
    let metadata = regular(&file)?;
    Ok((file, metadata))
}

fn regular(file: &File) -> io::Result<fs::Metadata> {
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok(metadata) } else { Err(io::Error::other("not a regular file")) }
}

/// New contents for a file, safe on disk beside it but not yet in its place.
///
/// The draft has a fixed name, so the next writer clears away what a killed one left.
/// Writers of one path must therefore exclude each other.
#[derive(Debug)]
pub(crate) struct Draft {
    at: PathBuf,
    target: PathBuf,
}

impl Draft {
    pub(crate) fn new(target: &Path, contents: &[u8]) -> Result<Self> {
        let mut name = OsString::from(".");
        name.push(target.file_name().unwrap_or_default());
        name.push(".toolcell-draft");
        let draft = Self { at: target.with_file_name(name), target: target.into() };
        draft.fill(contents).doing("write", target)?;
        Ok(draft)
    }

    fn fill(&self, contents: &[u8]) -> io::Result<()> {
        if_present(fs::remove_file(&self.at))?;
        let mut file = File::create_new(&self.at)?;
        if let Some(old) = if_present(fs::metadata(&self.target))? {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(contents)?;
        file.sync_data()
    }

    pub(crate) fn commit(self) -> Result<()> {
        fs::rename(&self.at, &self.target).doing("write", &self.target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // Gone already after a commit.
        let _ = fs::remove_file(&self.at);
    }
}

/// The entries of a folder; none if it does not exist.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = if_present(fs::read_dir(folder)).doing("list", folder)?;
    let paths = listing.into_iter().flatten().map(|entry| entry.map(|entry| entry.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>().doing("list", folder)?;
    paths.sort();
    Ok(paths)
}

/// Lets the owner empty every folder of a tree.
fn open_up(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        if entry.file_type()?.is_dir() { open_up(&entry.path()) } else { Ok(()) }
    })
}

/// Removes a file, link or folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir_all(path)
            .or_else(|_| open_up(path).and_then(|()| fs::remove_dir_all(path))),
        other => other,
    };
    if_present(removed).map(drop).doing("remove", path)
}
