use serde_json::json;

use crate::failure::{Cause, Failure};
use crate::output::{self, Format};
use crate::project::{Choice, Site};
use crate::review::{Report, Run, apply};

/// Show, apply or discard what a run has changed in a `review` workspace
#[derive(Debug, clap::Args)]
pub(super) struct Review {
    /// The run's id; needed when several wait
    run: Option<String>,
    /// Make the changes in the workspace, except those that are held back
    #[arg(long, conflicts_with = "discard")]
    apply: bool,
    /// Drop the changes
    #[arg(long)]
    discard: bool,
    #[command(flatten)]
    format: Format,
}

impl Review {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let site = choice.site()?;
        let waiting = Run::waiting(&site);
        let wrong = |message: String| {
            let hint = if waiting.is_empty() {
                "runs wait where the manifest has `mode = \"review\"` under [workspace]".into()
            } else {
                format!("name one of these: {}", waiting.join(", "))
            };
            Err(Failure::new(Cause::Usage, message).hint(hint))
        };
        let id = match (&self.run, waiting.as_slice()) {
            (Some(id), _) if waiting.contains(id) => id,
            (Some(id), _) => return wrong(format!("no run `{id}` waits in this workspace")),
            (None, [id]) => id,
            _ if !self.apply && !self.discard => return self.list(&site, &waiting),
            (None, []) => return wrong("no run waits in this workspace".into()),
            (None, _) => return wrong("several runs wait in this workspace".into()),
        };
        let run = Run::open(&site, id)?.ok_or_else(|| {
            Failure::new(Cause::Finding, format!("run {id} is still running, or being reviewed"))
                .hint("wait until it ends")
        })?;
        if self.discard {
            run.discard()?;
            return self.format.report(&json!({ "run": id }), || [format!("discarded run {id}")]);
        }
        let report = Report::of(&run, !self.apply)?;
        if self.apply {
            apply(run)?;
            let lines = || report.held_back().chain([format!("applied run {id}")]);
            return self.format.report(&report, lines);
        }
        self.format.report(&report, || report.lines())?;
        output::say([format!("to finish run {id}, add `--apply` or `--discard`")]);
        Ok(())
    }

    fn list(&self, site: &Site, waiting: &[String]) -> Result<(), Failure> {
        let state = |id| match Run::open(site, id) {
            Ok(Some(_)) => "waiting",
            Ok(None) => "running",
            Err(_) => "damaged",
        };
        let rows: Vec<_> = waiting.iter().map(|id| [id.clone(), state(id).into()]).collect();
        let runs: Vec<_> =
            rows.iter().map(|[id, state]| json!({ "run": id, "state": state })).collect();
        if rows.is_empty() {
            output::say(["no run waits in this workspace"]);
        }
        self.format.report(&json!({ "runs": runs }), || output::table(rows))
    }
}
