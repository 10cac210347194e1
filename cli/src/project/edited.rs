//! Refuses a lock that pins an earlier version of one of the project's own files.
//!
//! The pin does not move by itself: that would trust whoever has made the edit.

use toolcell_builder::{EditedFile, Pinned};

use super::Project;
use crate::failure::{Cause, Failure, near};
use crate::output::quoted;

impl Project {
    /// Fails if a file of the project is no longer what `pinned` has of it.
    pub(crate) fn refuse_edited(&self, pinned: &Pinned) -> Result<(), Failure> {
        match self.edited(pinned)? {
            Some((problem, hint)) => Err(Failure::new(Cause::Fault, problem).hint(hint)),
            None => Ok(()),
        }
    }

    /// The same for the lock on disk, which is parsed only if the manifest names such a file.
    pub(crate) fn refuse_edited_on_disk(&self) -> Result<(), Failure> {
        if self.manifest.has_project_files() {
            self.refuse_edited(&Pinned::check(&self.manifest)?)?;
        }
        Ok(())
    }

    /// Which files have been edited since `pinned` was written, and the hint that mends it.
    pub(crate) fn edited(&self, pinned: &Pinned) -> Result<Option<(String, String)>, Failure> {
        let edited = pinned.edited_files(&self.manifest, &self.site.dirs.store())?;
        let Some(EditedFile { pinned_by, .. }) = edited.first() else { return Ok(None) };
        let paths: Vec<_> = edited.iter().map(|file| near(&file.path)).collect();
        let in_one_lock = edited.iter().filter(|file| file.pinned_by == *pinned_by);
        let keys: Vec<_> = in_one_lock.map(|file| quoted(&file.entry.key())).collect();
        let update = format!("lock --update {}", keys.join(" "));
        let command = match pinned_by {
            Some(parent) => format!("`toolcell {update} -m {}`", quoted(&near(parent))),
            None => self.command(&update),
        };
        let problem = format!("the lock pins another version of {}", paths.join(", "));
        Ok(Some((problem, format!("to pin what is there now, look it over and run {command}"))))
    }
}
