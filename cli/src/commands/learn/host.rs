//! Runs the work in the learning cell.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolcell_builder::{Closure, Contents, TOOLS, Update};
use toolcell_executor::{Error, Event, Launch, Outcome, Plan, Spec, Usage, View};

use super::programs::Programs;
use super::record::Record;
use super::system::System;
use crate::failure::{Cause, Failure};
use crate::project::Project;
use crate::status::Status;
use crate::warden::{Audience, Occasion, Warden};

/// What the work did, and where.
pub(super) struct Trace {
    pub(super) outcome: Outcome,
    pub(super) record: Record,
    pub(super) system: System,
    pub(super) programs: Programs,
}

/// Runs `argv` under the manifest's policy, with the host's system around `closure`.
pub(super) fn trace(
    project: &Project,
    closure: &Closure,
    argv: &[OsString],
    protected: Option<&Path>,
) -> Result<Trace, Failure> {
    let (mut spec, shielded) = project.idle_spec(closure)?;
    let declared = project.program(&argv[0], &spec, &spec.command.cwd);
    spec.protected.extend(protected.map(PathBuf::from));
    let contents = project.builder()?.pin(&project.manifest, &Update::Missing)?.contents();
    let mut programs = Programs::of(project, &contents, &argv[0]);
    let system = survey(project, &spec, &contents, &programs.folders);
    programs.folders.retain(|folder| system.names(folder));

    let state = &project.site.dirs.state;
    let root = tempfile::Builder::new().prefix("learn-").tempdir_in(state);
    let root = root.map_err(Failure::io("make a folder in", state))?;
    system.lay_out(root.path(), closure.path()).map_err(Failure::io("fill", root.path()))?;
    spec.root = root.path().into();

    let mut record = Record::new(&spec);
    widen_path(&mut spec, &programs.folders);
    spec.mounts.extend(system.mounts());
    spec.command.program = declared.or_else(|_| hosts_program(&argv[0], &programs))?;
    spec.command.argv = argv.into();
    spec.is_traced = true;
    let recording = project.record_if_reviewed(&mut spec)?;
    let occasion = Occasion { command: "learn", argv, audience: Audience::Streams };
    let warden = Warden::open(project, closure, occasion)?;
    warden.equip(&mut spec);
    let launched = warden
        .screen_command(argv)
        .and_then(|()| launch(project, &warden, &spec, &mut record, &system));
    project.conclude(recording, &shielded);
    let usage = launched.as_ref().ok().map(|(_, usage)| *usage);
    let result = warden.objection().map_or(launched.map(|(outcome, _)| outcome), Err);
    warden.close(&Status::new(&result, None), usage);
    record.finish();
    Ok(Trace { outcome: result?, record, system, programs })
}

fn launch(
    project: &Project,
    warden: &Arc<Warden>,
    spec: &Spec,
    record: &mut Record,
    system: &System,
) -> Result<(Outcome, Usage), Failure> {
    let plan = Plan::new(spec).map_err(|error| project.explain(error, spec))?;
    project.warn_of_gaps(&plan);
    let (input, errors) = (io::stdin(), io::stderr());
    let mut observe = |event: &Event, view: &View| {
        record.observe(event, view, system);
        ControlFlow::Continue(())
    };
    let mut launch = Launch::default();
    launch.streams = Some([input.as_fd(), errors.as_fd(), errors.as_fd()]);
    launch.on_call = Some(&mut observe);
    warden.launch(&plan, true, launch).map_err(|error| match error {
        // `explain` would blame the toolset, which this cell does not depend on.
        Error::Exec { ref source, .. } if source.kind() == io::ErrorKind::NotFound => error.into(),
        error => project.explain(error, spec),
    })
}

fn survey(project: &Project, spec: &Spec, contents: &Contents, search_path: &[PathBuf]) -> System {
    let workspace = &project.site.workspace;
    let mut excluded: BTreeSet<_> = spec.concealed.iter().cloned().collect();
    excluded.extend(spec.mounts.iter().flat_map(|mount| [&mount.source, &mount.target]).cloned());
    // Under `mode = "none"` it is no mount, and may still lie in `/usr/src`.
    excluded.extend(workspace.exposes(&workspace.root).then(|| workspace.root.clone()));
    // The closure supplies its tools' links, and what the manifest has put in another place.
    excluded.extend(Path::new(TOOLS).parent().map(PathBuf::from));
    let moved = contents.parts.iter().filter(|part| {
        part.origin.as_ref().is_some_and(|origin| *origin != format!("host:{}", part.path))
    });
    excluded.extend(moved.map(|part| part.path.as_path().into()));
    let folders = contents.tools.values().filter_map(|program| program.as_path().parent());
    System::survey(search_path.iter().map(PathBuf::as_path).chain(folders), excluded)
}

/// Puts the host's folders last on the cell's `PATH`.
fn widen_path(spec: &mut Spec, search_path: &[PathBuf]) {
    if let Some((_, path)) = spec.command.env.iter_mut().find(|(name, _)| name == "PATH") {
        path.extend(search_path.iter().flat_map(|folder| [":".as_ref(), folder.as_os_str()]));
    }
}

fn hosts_program(word: &OsStr, programs: &Programs) -> Result<PathBuf, Failure> {
    programs.find(word).ok_or_else(|| {
        let hint = if word.as_bytes().contains(&b' ') {
            "give a program and its arguments as separate words, or use `bash -c`"
        } else {
            "install it, or put its `bin` folder on PATH"
        };
        let message = format!("the host has no program `{}` to learn from", word.display());
        Failure::new(Cause::Fault, message).hint(hint)
    })
}
