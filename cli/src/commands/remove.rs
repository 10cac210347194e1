use toolcell_builder::Grant;

use crate::failure::Failure;
use crate::output::{Format, quoted};
use crate::project::Choice;

/// Take tools, libraries or files out of the manifest and the lock
#[derive(Debug, clap::Args)]
pub(super) struct Remove {
    /// The entry's key in the manifest
    #[arg(value_name = "TOOL", required = true)]
    keys: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl Remove {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let mut project = choice.open()?;
        let (builder, mut edit) = project.edit()?;
        let keys = std::collections::BTreeSet::from_iter(&self.keys);
        let removed =
            keys.into_iter().map(|key| edit.remove(key)).collect::<Result<Vec<_>, _>>()?;
        let is_own = |grant: &Grant| grant.entry().is_some_and(|entry| removed.contains(entry));
        let pinned = project.save_edit(&builder, &edit, is_own)?;
        if let left @ [_, ..] = &edit.added_for(&removed)[..] {
            let words: Vec<_> = left.iter().map(|key| quoted(key)).collect();
            let remove = project.command(&format!("remove {}", words.join(" ")));
            tracing::warn!(
                "the tools that were added for it stay; to take them away, run {remove}"
            );
        }
        super::report_lock(&project, &pinned, self.format)
    }
}
