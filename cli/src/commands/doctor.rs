mod profile;
mod report;
mod trial;

use self::profile::Profile;
use self::report::Report;
use self::trial::Trials;
use crate::failure::{Cause, Failure};
use crate::output::{self, Format};
use crate::project::Choice;
use crate::scope;

/// Try a real cell, and tell what this machine enforces and how to mend the rest
///
/// Needs no manifest. Exits 1 if no cell can start.
#[derive(Debug, clap::Args)]
pub(super) struct Doctor {
    /// Print a profile that lets cells start, and try nothing
    #[arg(long, value_name = "PROFILE", conflicts_with = "json")]
    print: Option<Profile>,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        if let Some(profile) = self.print {
            return output::print_bytes(profile.text()?.as_bytes());
        }
        let site = choice.site()?;
        let trials = Trials::run(&site)?;
        // `run` would ask systemd for a scope, so that is where to look.
        if trials.lack_a_cgroup() {
            scope::restart(&site.search_path());
        }
        let report = Report::new(&trials, &site);
        self.format.report(&report, || report.lines())?;
        trials.cell.map(drop).map_err(|error| {
            let mut failure = Failure::from(error).because(Cause::Finding);
            failure.message.insert_str(0, "no cell can start here: ");
            failure
        })
    }
}
