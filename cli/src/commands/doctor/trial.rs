//! Starts real cells that hold no program. One that gets as far as missing its command has passed
//! every step before that.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use toolcell_executor::{Access, Command, Error, Gap, Layer, Mount, Plan, Spec, Stage};

use crate::cell::limits::named_cgroup;
use crate::failure::Failure;

/// What the cell went without, or why it did not start.
pub(super) type Trial = Result<Vec<Gap>, Error>;

pub(super) struct Trials {
    pub(super) cell: Trial,
    /// These two are not tried where a plain cell fails.
    pub(super) layer: Option<Trial>,
    pub(super) limits: Option<Trial>,
}

const WORKSPACE: &str = "/workspace";

impl Trials {
    /// Works in `state`, since that is the file system that real layers lie on.
    pub(super) fn run(state: &Path) -> Result<Self, Failure> {
        let unwritable = |error| {
            Failure::io("make a folder in", state)(error)
                .hint("set TOOLCELL_HOME to a folder that you can write to")
        };
        let scratch =
            tempfile::Builder::new().prefix("doctor-").tempdir_in(state).map_err(unwritable)?;
        let folders = ["root", "lower", "upper", "work"].map(|name| scratch.path().join(name));
        folders.iter().try_for_each(fs::create_dir).map_err(unwritable)?;
        let [root, lower, upper, work] = folders;

        let command = Command {
            program: "/absent".into(),
            argv: vec!["absent".into()],
            env: Vec::new(),
            cwd: WORKSPACE.into(),
        };
        let mut spec = Spec::new(root, command);
        spec.mounts.push(Mount {
            source: lower,
            target: WORKSPACE.into(),
            access: Access::Write,
            exec: false,
        });
        spec.limits.time = Some(Duration::from_mins(1));
        let cell = start(&spec);
        let layer = Layer { target: WORKSPACE.into(), upper, work };
        let layer = cell.is_ok().then(|| with_layer(spec.clone(), &layer));
        let limits = cell.is_ok().then(|| with_limits(spec));
        Ok(Self { cell, layer, limits })
    }

    pub(super) fn lack_a_cgroup(&self) -> bool {
        let mut gaps = self.limits.iter().flatten().flatten();
        gaps.any(|gap| matches!(gap, Gap::Approximate(_)))
    }
}

fn with_layer(mut spec: Spec, layer: &Layer) -> Trial {
    spec.layers.push(layer.clone());
    let trial = start(&spec);
    // The kernel leaves this without permissions, which would keep the rest from being removed.
    let _ = fs::remove_dir(layer.work.join("work"));
    let gaps = trial?;
    // Without attributes the layer mounts all the same, and fails when a folder is replaced.
    xattr::set(&layer.upper, "user.toolcell", b"").map_err(|source| Error::Step {
        step: "set an extended attribute in the state folder".into(),
        stage: Stage::Layer,
        source,
    })?;
    Ok(gaps)
}

fn with_limits(mut spec: Spec) -> Trial {
    spec.limits.memory = Some(256 << 20);
    spec.limits.millicpus = Some(1000);
    spec.limits.processes = Some(16);
    spec.limits.scratch = Some(1 << 20);
    spec.limits.output = Some(1 << 20);
    spec.cgroup = named_cgroup();
    start(&spec)
}

fn start(spec: &Spec) -> Trial {
    let plan = Plan::new(spec)?;
    match plan.run() {
        Err(Error::Exec { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(plan.gaps()),
        Err(error) => Err(error),
        Ok(outcome) => Err(Error::Supervise {
            action: "bring a cell as far as its command",
            source: std::io::Error::other(format!("it ended first: {outcome:?}")),
        }),
    }
}
