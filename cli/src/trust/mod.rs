//! Nothing runs under a manifest until the user has seen what it grants.

mod ledger;
mod review;
#[cfg(test)]
mod tests;

use toolcell_builder::{Closure, Grant, LockFiles, Request, Update};

pub(crate) use ledger::Ledger;
pub(crate) use review::Review;

use crate::failure::Failure;
use crate::output::can_ask;
use crate::project::Project;

/// Whether to check the grants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    Required,
    /// For this command only: nothing is recorded.
    Skipped,
    /// Nothing is to run.
    Needless,
}

impl Check {
    /// By the flag `--trust`.
    pub(crate) fn unless(is_skipped: bool) -> Self {
        if is_skipped { Self::Skipped } else { Self::Required }
    }
}

impl Project {
    /// The manifest's entries that the user has trusted as they stand.
    pub(crate) fn trusted_entries(&self) -> Result<Vec<Request>, Failure> {
        let (trusted, grants) = (self.ledger().trusted()?, self.grants());
        let entries = grants.iter().filter(|grant| trusted.iter().any(|it| it == *grant));
        Ok(entries.filter_map(Grant::entry).cloned().collect())
    }

    /// The closure that a command may run in: locked, trusted and built.
    pub(crate) fn trusted_closure(
        &self,
        update: &Update,
        check: Check,
    ) -> Result<Closure, Failure> {
        let (ledger, files) = (self.ledger(), LockFiles::read(&self.manifest)?);
        let key = files.key(&self.manifest);
        if (check != Check::Required || ledger.is_current(self, key))
            && let Some(closure) = self.site.dirs.store().ready(key)
        {
            self.refuse_edited_on_disk()?;
            self.hold_kernel(&files)?;
            return Ok(closure);
        }
        if check == Check::Required && !can_ask() {
            // Refused before anything is read or written on the manifest's say-so.
            Review::new(self, None)?.refuse_if_wider()?;
        }
        let builder = self.builder()?;
        if check != Check::Required {
            let pinned = builder.pin(&self.manifest, update)?;
            builder.save(&pinned, None)?;
            self.advise(&pinned);
            self.refuse_edited(&pinned)?;
            if check == Check::Skipped {
                builder.try_own_tools(&self.manifest, &pinned)?;
            }
            self.hold_kernel(pinned.files())?;
            return Ok(builder.build(&self.manifest, &pinned)?);
        }
        let pinned = self.lock_for_use(&builder, update)?;
        // Nobody else is to wait for the user's answer.
        drop(builder);
        Review::new(self, Some(&pinned))?.ask_if_wider()?;
        let builder = self.builder()?;
        builder.try_own_tools(&self.manifest, &pinned)?;
        // A narrower manifest is recorded too, so that going back needs the user again.
        ledger.accept(self, &pinned)?;
        self.hold_kernel(pinned.files())?;
        Ok(builder.build(&self.manifest, &pinned)?)
    }
}
