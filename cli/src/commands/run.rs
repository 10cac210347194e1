use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use toolcell_builder::{Digest, WorkspaceMode};
use toolcell_executor::{Error, Launch, Outcome, Plan, Standby, is_interactive};

use crate::cell::Notices;
use crate::failure::{Exit, Failure};
use crate::output::Format;
use crate::project::{Choice, Locking};
use crate::status::{Status, StatusFile};
use crate::trust::Check;

/// Run a command in the cell, locking and building first if need be
///
/// Exits as the command did, or with 128+N for signal N (137 at the memory limit); with 124 at the
/// time limit, 125 if toolcell fails or refuses to start, 126 if policy refuses or ends the command,
/// and 127 if it is not in the toolset.
#[derive(Debug, Default, clap::Args)]
#[command(mut_arg("json", |json| json.requires("dry")))]
pub(super) struct Run {
    /// Print the steps that would make the cell, and run nothing
    #[arg(long = "dry-run", conflicts_with = "status_file")]
    dry: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    format: Format,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

/// What `run` and `shell` share.
#[derive(Debug, Default, clap::Args)]
pub(super) struct Flags {
    /// Write how the run ended to this file, as JSON
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,
    /// Skip the trust check this once and record nothing: for reviewed revisions in CI
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    locking: Locking,
}

/// In the order of choice.
const SHELLS: [&str; 5] = ["bash", "zsh", "fish", "sh", "dash"];

impl Run {
    /// `run -- ARGV…`, with no flag.
    pub(super) fn plain(argv: Vec<OsString>) -> Self {
        Self { argv, ..Self::default() }
    }

    /// With no command, it runs the manifest's shell.
    pub(super) fn shell(flags: Flags) -> Self {
        Self { flags, ..Self::default() }
    }

    pub(super) fn execute(self, choice: &Choice) -> Exit {
        let file = match self
            .flags
            .status_file
            .as_deref()
            .map(|path| StatusFile::create(path, choice))
            .transpose()
        {
            Ok(file) => file,
            Err(failure) => {
                failure.show();
                return failure.exit_of_run();
            }
        };
        let mut closure = None;
        let result = self.start(choice, file.as_ref(), &mut closure).inspect_err(Failure::show);
        let status = Status::new(&result, closure);
        match file.map(|file| file.write(&status)) {
            Some(Err(failure)) => {
                failure.show();
                failure.exit_of_run()
            }
            _ => status.exit(),
        }
    }

    fn start(
        self,
        choice: &Choice,
        status_file: Option<&StatusFile>,
        digest: &mut Option<Digest>,
    ) -> Result<Outcome, Failure> {
        // First of all: it works meanwhile, and must precede every thread.
        let standby = (!self.dry).then(Standby::start).flatten();
        let project = choice.open()?;
        if project.manifest.policy().workspace.mode != WorkspaceMode::None {
            project.site.workspace.refuse_if_too_wide()?;
        }
        // A dry run runs nothing, and is a way to see what one would be trusting.
        let check = match (self.dry, self.flags.trust) {
            (true, _) => Check::Needless,
            (_, true) => Check::Skipped,
            _ => Check::Required,
        };
        let closure = project.trusted_closure(&self.flags.locking.update(), check)?;
        *digest = Some(closure.digest());
        let shell = || {
            vec![
                SHELLS
                    .into_iter()
                    .find(|shell| project.declares(shell))
                    .unwrap_or(SHELLS[0])
                    .into(),
            ]
        };
        let (mut spec, shielded) =
            project.spec(&closure, if self.argv.is_empty() { shell() } else { self.argv })?;
        spec.protected.extend(status_file.map(|file| file.path.clone()));
        spec.terminal = is_interactive();
        if !self.dry {
            project.entrust(&mut spec)?;
        }
        let standby = standby.and_then(|standby| standby.keep_for(&spec));
        let mut plan = Plan::new(&spec);
        project.enter_scope_for(plan.as_ref());
        let recording = project.record_if_reviewed(&mut spec)?;
        if recording.is_some() {
            plan = Plan::new(&spec);
        }
        let plan = plan.map_err(|error| project.explain(error, &spec))?;
        if self.dry {
            let (steps, gaps): (_, Vec<_>) =
                (plan.describe(), plan.gaps().iter().map(ToString::to_string).collect());
            let lines = || {
                steps
                    .iter()
                    .cloned()
                    .chain(gaps.iter().map(|gap| format!("not enforced here: {gap}")))
            };
            self.format.report(
                &json!({ "closure": closure.digest(), "steps": steps, "gaps": gaps }),
                lines,
            )?;
            return Ok(Outcome::Exited(0));
        }
        for gap in plan.gaps() {
            project.site.dirs.warn_once(&gap.to_string());
        }
        project.warn_of_hooks();
        project.warn_of_tracked(&spec.hidden);
        let notices = Arc::new(Notices::new(spec.terminal));
        let mut launch = Launch::default();
        launch.standby = standby;
        launch.on_network = Some(notices.observer());
        let result = plan.launch(launch);
        notices.finish();
        project.conclude(recording, &shielded);
        // 127 is what the loader and `env` exit with when they miss something.
        if matches!(result, Ok(Outcome::Exited(127)) | Err(Error::Exec { .. }))
            && let Some(miss) = project.explain_miss(&closure, &spec)
        {
            return Err(miss);
        }
        let outcome = result.map_err(|error| project.explain(error, &spec))?;
        project.explain_limit(outcome).map_or(Ok(outcome), Err)
    }
}
