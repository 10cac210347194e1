use serde_json::json;
use toolcell_builder::{Manifest, Pinned, Update};

use crate::failure::{Cause, Failure};
use crate::output::Format;
use crate::project::{Choice, Locking, Project};

/// Pin every file that the manifest needs
///
/// Pins that the lock has already stay as they are, unless `--update` is given.
#[derive(Debug, clap::Args)]
pub(super) struct Lock {
    /// Only compare the lock with the manifest and the project's files; exit 1 if they disagree
    #[arg(long, conflicts_with_all = ["update", "locked"])]
    check: bool,
    /// Pin these entries afresh, or all of them
    #[arg(long, value_name = "TOOL", num_args = 0.., conflicts_with = "locked")]
    update: Option<Vec<String>>,
    #[command(flatten)]
    locking: Locking,
    #[command(flatten)]
    format: Format,
}

impl Lock {
    /// Tells `--json` why the check has failed.
    fn report_problem(&self, project: &Project, problem: &str) -> Result<(), Failure> {
        let lock = project.manifest.lock_path().display().to_string();
        self.format.report(&json!({ "lock": lock, "problem": problem }), Vec::<String>::new)
    }

    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let mut project = choice.open()?;
        let update = match &self.update {
            None => self.locking.update(),
            Some(keys) if keys.is_empty() => Update::All,
            Some(keys) => Update::Only(
                keys.iter()
                    .map(|key| project.manifest.request_named(key))
                    .collect::<Result<_, _>>()?,
            ),
        };
        if update == Update::All {
            project.manifest = Manifest::load_for_update(project.manifest.path())?;
        }
        let pinned = match self.check.then(|| Pinned::check(&project.manifest)) {
            None => {
                let mut builder = project.builder()?;
                builder.vouch_for(
                    project.trusted_entries()?.into_iter().filter(|it| update.names(it)),
                );
                project.lock(&builder, &update)?
            }
            Some(Err(error)) if error.is_lock_mismatch() => {
                self.report_problem(&project, &error.to_string())?;
                return Err(Failure::from(error).because(Cause::Finding));
            }
            Some(checked) => checked?,
        };
        match project.edited(&pinned)? {
            Some((problem, hint)) if self.check => {
                self.report_problem(&project, &problem)?;
                return Err(Failure::new(Cause::Finding, problem).hint(hint));
            }
            // The pins that were asked for have moved. Whatever uses the others refuses them.
            Some((problem, hint)) if self.update.is_some() => tracing::warn!("{problem}; {hint}"),
            Some((problem, hint)) => return Err(Failure::new(Cause::Fault, problem).hint(hint)),
            None => {}
        }
        if let (Some(old), true) =
            (pinned.previous_contents(), self.update.is_some() && !self.format.json)
        {
            crate::output::print(crate::changes::between_locks(&old, &pinned.contents()))?;
        }
        super::report_lock(&project, &pinned, self.format)
    }
}
