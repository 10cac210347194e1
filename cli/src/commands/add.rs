use toolcell_builder::{Addition, Edit, Grant, Grants};

use crate::failure::Failure;
use crate::output::Format;
use crate::project::Choice;

/// Declare tools, libraries or files, lock them and trust them
#[derive(Debug, clap::Args)]
pub(super) struct Add {
    /// A tool (`jq`, `git[https]`, `path:scripts/deploy`, `NAME=SOURCE`), a package
    /// (`pypi:requests`), an address to download, a preset
    /// (`preset:shell`), a library (`libz.so.1`) or data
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
        let grants = |edit: &Edit| {
            edit.manifest()
                .map(|manifest| Grants::of_manifest(&manifest, &project.site.workspace.root))
        };
        let before = grants(&edit)?;
        let named = builder.add(&mut edit, &self.additions, &project.site.here)?;
        let brought = grants(&edit)?.without(&before);
        let is_own = |grant: &Grant| {
            grant.entry().is_some_and(|entry| named.contains(entry))
                || brought.iter().any(|new| new == grant)
        };
        let pinned = project.save_edit(&builder, &edit, is_own)?;
        super::report_lock(&project, &pinned, self.format)
    }
}
