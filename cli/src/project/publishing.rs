//! The check before a closure's files leave this machine.

use toolcell_builder::{Builder, Pinned, Update};

use super::Project;
use crate::failure::{Cause, Failure};

/// The flag of the commands that give a closure's files away.
#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Publishing {
    /// Also give away the files that lie beside a host's tool and that no package lists
    #[arg(long)]
    include_unrecorded: bool,
}

impl Project {
    /// The lock of a closure that is to be given away. No pattern finds every secret, so data that
    /// anyone may have put beside a tool goes only if the user says so.
    pub(crate) fn lock_for_publishing(
        &self,
        builder: &Builder,
        update: &Update,
        publishing: Publishing,
    ) -> Result<Pinned, Failure> {
        let pinned = self.lock_for_use(builder, update)?;
        let unrecorded = pinned.unrecorded_data();
        if unrecorded.is_empty() || publishing.include_unrecorded {
            return Ok(pinned);
        }
        let message =
            "the closure has data of this machine that no package lists, and that may be private:";
        Err(Failure::new(Cause::Fault, message)
            .details(unrecorded.iter().map(|path| format!("  {path}")))
            .hint(format!(
                "look it over in the folder that {} prints, then add `--include-unrecorded`",
                self.command("build --path")
            )))
    }
}
