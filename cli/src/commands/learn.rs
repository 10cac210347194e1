mod candidate;
mod evidence;
mod host;
mod input;
mod layout;
mod line;
mod misses;
mod obstacles;
mod programs;
mod record;
mod registry;
mod relay;
mod search;
mod supply;
mod system;
mod transcript;
mod work;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;
use toolcell_builder::{Edit, Grant, Update};
use toolcell_executor::Outcome;

use self::candidate::{Proposal, Workshop};
use self::work::Work;
use crate::failure::{Cause, Exit, Failure, near};
use crate::output::{self, Format, background, count, quoted};
use crate::project::{Choice, Project, Unwritten};
use crate::status::Status;
use crate::trust::Check;

/// Trace real work, and propose the manifest lines that it needs
///
/// The work runs more than once. First it is traced, and its changes to the workspace are thrown
/// away. If it succeeds, it runs under the proposal, for real. Its output goes to standard error. If
/// it fails, `learn` still proposes what it has found, and exits with 1.
#[derive(Debug, clap::Args)]
pub(super) struct Learn {
    /// Add the lines to the manifest, or to a new one, and lock it; this does not trust them
    #[arg(long)]
    write: bool,
    /// Skip the trust check of the present manifest this once, and record nothing
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    format: Format,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

/// What the exploring runs have found.
struct Findings {
    proposal: Proposal,
    /// How the last of them ended. `None` if they were given up before the work had all it sought.
    outcome: Option<Outcome>,
    /// What the lines leave out, and why.
    notes: Vec<String>,
    /// The host's files that the work sought, and the learning cell did not show.
    withheld: Vec<PathBuf>,
}

impl Learn {
    pub(super) fn execute(self, choice: &Choice) -> Exit {
        let exit = self.learn(choice).map_or_else(|it| super::failed(&it), |()| Exit::SUCCESS);
        // Messages still wait only if the work has run out of time, or was asked to end.
        background::finish(Some(Instant::now()));
        exit
    }

    fn learn(self, choice: &Choice) -> Result<(), Failure> {
        let (mut project, unwritten) = open(choice)?;
        project.refuse_wide_workspace()?;
        let (is_new, check) = (unwritten.is_some(), Check::unless(self.trust));
        // The manifest's policy shapes every cell in which the work runs, so it needs trust.
        let _trusted =
            (!is_new).then(|| project.trusted_closure(&Update::Missing, check)).transpose()?;
        let present = Proposal::from(Workshop::open(&project)?.build([])?);
        let new_folder = unwritten.as_ref().and_then(|manifest| manifest.new_folder.clone());
        let mut work = Work::new(&project, choice, &self.argv, check, new_folder)?;
        let findings = if project.grants().iter().any(is_host_base) {
            host::learn(&project, &mut work, &present)?
        } else {
            registry::learn(&project, &mut work, present)?
        };
        let (last_run, verdict) = confirm(&project, &mut work, &findings);
        work.refuse_planted()?;

        let writes = self.write && (is_new || !findings.proposal.lines.is_empty());
        if writes {
            let Workshop { builder, edit, .. } = Workshop::open(&project)?;
            let (edit, ..) = candidate::pin(&builder, &edit, &mut findings.proposal.lines.clone())?;
            // The work chose these lines, and it may be a script that nobody has read.
            project.save_edit(&builder, &edit, |_| false)?;
        }
        let Findings { proposal: Proposal { lines, .. }, notes, .. } = &findings;
        let report = json!({
            "work": last_run,
            "lines": lines,
            "notes": notes,
            "complete": verdict.is_ok(),
            "written": writes,
        });
        self.format.report(&report, || line::toml(lines))?;
        let notes = notes.iter().map(|note| format!("note: {note}"));
        output::say(notes.chain([summary(&project, lines.len(), writes)]));
        verdict
    }
}

fn is_host_base(grant: &Grant) -> bool {
    matches!(grant, Grant::Base { base } if base == "host")
}

/// Runs the work under the proposal, if it has succeeded while exploring. Returns how its last run
/// ended, and a failure unless the proposal has proved complete.
fn confirm(
    project: &Project,
    work: &mut Work,
    findings: &Findings,
) -> (Option<Status>, Result<(), Failure>) {
    let explored = findings.outcome.map(|outcome| Status::new(&Ok(outcome), None));
    if let Some(entry) = work.untrusted_entry(&findings.proposal) {
        let message = format!(
            "the proposal is untested: {entry} has a recipe of the project's, which is not trusted"
        );
        let add = project.command(&format!("add {}", quoted(&entry.key())));
        let hint = format!("run {add} and {}, then learn again", project.command("trust"));
        return (explored, Err(Failure::new(Cause::Finding, message).hint(hint)));
    }
    match findings.outcome {
        Some(Outcome::Exited(0)) => {}
        Some(outcome) => return (explored, Err(failed_exploring(outcome, &findings.withheld))),
        None => {
            let failure = Failure::new(Cause::Finding, "the proposal is incomplete");
            return (None, Err(failure.hint("add these lines with `--write`, then learn again")));
        }
    }
    output::say(["running the work under the proposal"]);
    let result = work.confirm(&findings.proposal);
    let status = Status::new(&result, None);
    let why = match result {
        Ok(Outcome::Exited(0)) => return (Some(status), Ok(())),
        Ok(outcome) => format!("the work {} under it", ending(outcome)),
        Err(failure) => failure.message,
    };
    let failure = Failure::new(Cause::Finding, format!("the proposal is incomplete: {why}"))
        .hint("add by hand what its output or a note names; or the work may not bear repeating");
    (Some(status), Err(failure))
}

fn summary(project: &Project, lines: usize, is_written: bool) -> String {
    let (counted, manifest) = (count(lines, "line"), near(project.manifest.path()));
    if is_written {
        let trust = project.command("trust");
        format!("wrote {counted} to {manifest}; to review and trust the change, run {trust}")
    } else if lines == 0 {
        format!("there is nothing to add to {manifest}")
    } else {
        format!("to add {counted} to {manifest}, run this again with `--write`")
    }
}

/// The project, with an empty manifest where `init` would write one if there is none.
fn open(choice: &Choice) -> Result<(Project, Option<Unwritten>), Failure> {
    let site = choice.site()?;
    if choice.find(&site).is_some() {
        return Ok((choice.open()?, None));
    }
    let unwritten = choice.make_room(&site)?;
    let manifest = Edit::create(&unwritten.path, "host")?.manifest()?;
    Ok((choice.project(site, manifest), Some(unwritten)))
}

fn ending(outcome: Outcome) -> String {
    match outcome {
        Outcome::Exited(code) => format!("exited with {code}"),
        Outcome::Signaled(signal) => format!("was ended by signal {signal}"),
        Outcome::Exceeded(limit) => format!("reached the limit on `{limit}`"),
        Outcome::Halted => "was ended".into(),
        Outcome::TimedOut => "ran out of time".into(),
    }
}

fn failed_exploring(outcome: Outcome, withheld: &[PathBuf]) -> Failure {
    let withheld = withheld.iter().map(|path| {
        format!(
            "  it looked for {}, which is private or outside the system's folders",
            path.display()
        )
    });
    let message = format!("the work {}, so the proposal may be incomplete", ending(outcome));
    Failure::new(Cause::Finding, message).details(withheld).hint(
        "the learning cell has no home, and only the manifest's network, `[mounts]` and `[env]`",
    )
}
