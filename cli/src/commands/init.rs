use std::fs;

use toolcell_builder::{Addition, Edit};

use crate::failure::{Failure, near};
use crate::output::{self, Format};
use crate::project::Choice;

/// Write a new manifest, lock it and trust it
#[derive(Debug, clap::Args)]
pub(super) struct Init {
    /// What to declare, in any form that `add` takes
    #[arg(value_name = "TOOL")]
    additions: Vec<Addition>,
    #[command(flatten)]
    format: Format,
}

impl Init {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let site = choice.site()?;
        let (path, is_in_workspace) = choice.relative_path();
        let path = if is_in_workspace { &site.workspace.start } else { &site.here }.join(path);
        let folder = path.with_file_name("");
        let is_new_folder = !folder.exists();
        fs::create_dir_all(&folder).map_err(Failure::io("create", &folder))?;
        let write = || {
            let mut edit = Edit::create(&path)?;
            for addition in &self.additions {
                edit.add(addition, &site.here);
            }
            let mut project = choice.project(site, edit.manifest()?);
            let builder = project.builder()?;
            // Another `init` may have had its turn first.
            Edit::create(&path)?;
            let pinned = project.save_edit(&builder, &edit, |grant| !grant.is_pin())?;
            output::say([format!("wrote {}", near(project.manifest.path()))]);
            super::report_lock(&project, &pinned, self.format)
        };
        write().inspect_err(|_| drop(is_new_folder.then(|| fs::remove_dir(&folder))))
    }
}
