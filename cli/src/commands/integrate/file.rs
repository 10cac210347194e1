//! Reads and replaces a file of the workspace, where a cell may have left a link or a FIFO.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::setting::refusal;
use crate::failure::Failure;
use crate::output::Draft;
use crate::workspace::bounded;
use crate::workspace::place::Place;

const LARGEST: u64 = 1 << 20;

/// The text at `inner`, which is empty if there is no file.
pub(super) fn read(root: &Path, inner: &str) -> Result<String, Failure> {
    let read = || {
        let bytes = bounded::contents(Place::at(root, inner.as_ref())?.read()?, LARGEST)?;
        String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8"))
    };
    // Only for the message: `Place` has refused it already.
    let link = || Path::new(inner).ancestors().find(|part| root.join(part).is_symlink());
    read().or_else(|error| match link() {
        Some(link) => {
            Err(refusal(inner, format!("{} is a link, which a cell may have made", link.display())))
        }
        None if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        None => Err(refusal(inner, error)),
    })
}

/// A file's new text, safe on disk beside it.
pub(super) struct Replacement {
    // Before the place, whose descriptor its path leads through.
    draft: Draft,
    _place: Place,
    target: PathBuf,
}

impl Replacement {
    pub(super) fn new(root: &Path, inner: &str, text: &str) -> Result<Self, Failure> {
        let target = root.join(inner);
        let write = || {
            let folder = target.with_file_name("");
            if !folder.exists() {
                fs::create_dir(folder)?;
            }
            let place = Place::at(root, inner.as_ref())?;
            let draft = Draft::of(&place.path)?;
            draft.file().write_all(text.as_bytes())?;
            draft.file().sync_data().map(|()| (draft, place))
        };
        let (draft, place) = write().map_err(Failure::io("write", &target))?;
        Ok(Self { draft, _place: place, target })
    }

    pub(super) fn commit(self) -> Result<(), Failure> {
        self.draft.commit().map_err(Failure::io("write", &self.target))
    }
}
