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
    /// What supplies libc and the tools: host, conda or apt:SUITE
    #[arg(long, default_value = "host")]
    base: String,
    #[command(flatten)]
    format: Format,
}

impl Init {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let site = choice.site()?;
        let room = choice.make_room(&site)?;
        let mut edit = Edit::create(&room.path, &self.base)?;
        let mut project = choice.project(site, edit.manifest()?);
        let mut builder = project.builder()?;
        // Another `init` may have had its turn first.
        Edit::create(&room.path, &self.base)?;
        let pinned =
            project.declare(&mut builder, &mut edit, &self.additions, |it| !it.is_pin())?;
        output::say([format!("wrote {}", near(project.manifest.path()))]);
        super::report_lock(&project, &pinned, self.format)?;
        if self.base == "host" {
            output::say([
                r#"note: these pins are this machine's files; for a lock that a team can share, set `base = "conda"`"#,
            ]);
        }
        Ok(())
    }
}
