use toolcell_builder::{Addition, Grant};

use crate::failure::Failure;
use crate::output::Format;
use crate::project::Choice;

/// Declare tools, libraries or files, lock them and trust them
#[derive(Debug, clap::Args)]
pub(super) struct Add {
    /// A tool (`jq`, `path:scripts/deploy`, `NAME=SOURCE`), a library (`libz.so.1`) or data
    /// (`/usr/share/zoneinfo`)
    #[arg(value_name = "TOOL", required = true)]
    additions: Vec<Addition>,
    #[command(flatten)]
    format: Format,
}

impl Add {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let mut project = choice.open()?;
        let (builder, mut edit) = project.edit()?;
        for addition in &self.additions {
            edit.add(addition, &project.site.here);
        }
        let is_own = |grant: &Grant| {
            self.additions.iter().any(|added| grant.entry() == Some(added.request()))
        };
        let pinned = project.save_edit(&builder, &edit, is_own)?;
        super::report_lock(&project, &pinned, self.format)
    }
}
