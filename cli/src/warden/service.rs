//! Cells that live on, and start a fresh process for each call.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use toolcell_builder::{Closure, TOOLS, Update};
use toolcell_executor::{self as executor, Launch, Outcome, Plan, Spawner, Spec, Usage};

use super::{Audience, Elicit, Occasion, Warden};
use crate::failure::{Cause, Failure};
use crate::project::Project;
use crate::review::Recording;
use crate::status::Status;
use crate::trust::Check;

/// One manifest, for as long as one agent is connected.
pub(crate) struct Service(Arc<Shared>);

struct Shared {
    project: Project,
    closure: Closure,
    warden: Arc<Warden>,
    /// A `review` workspace has one set of layers, for all cells in turn.
    recording: Mutex<Option<Recording>>,
    layers: Vec<executor::Layer>,
    writer: Mutex<()>,
    usage: Mutex<Usage>,
}

/// What a fresh process is to do. A relative path starts at the cell's first folder.
pub(crate) enum Job {
    Run { argv: Vec<OsString>, cwd: Option<PathBuf> },
    Read(PathBuf),
    Write(PathBuf),
}

/// Dropping it ends it.
pub(crate) struct Cell {
    shared: Arc<Shared>,
    spec: Arc<Spec>,
    spawner: Spawner,
    remote: UnixStream,
    thread: Option<JoinHandle<Option<Failure>>>,
}

/// A job under way. Its process group is killed once this and its stream are dropped.
pub(crate) struct Call {
    shared: Arc<Shared>,
    spec: Arc<Spec>,
    job: executor::Job,
    line: UnixStream,
}

impl Service {
    pub(crate) fn open(
        project: Project,
        update: &Update,
        check: Check,
        elicit: Option<Elicit>,
    ) -> Result<Self, Failure> {
        project.refuse_wide_workspace()?;
        let closure = project.trusted_closure(update, check)?;
        let (mut spec, _) = project.spec(&closure, vec![TOOLS.into()])?;
        project.enter_scope_for(&spec);
        // A manifest that cannot run is the user's to hear of, and now.
        let plan = Plan::new(&spec).map_err(|error| project.explain(error, &spec))?;
        project.warn_of(&plan, &spec);
        let recording = Mutex::new(project.record_if_reviewed(&mut spec)?);
        let occasion = Occasion { command: "mcp", argv: &[], audience: Audience::Agent(elicit) };
        let warden = Warden::open(&project, &closure, occasion)?;
        let ((writer, usage), layers) = (Default::default(), spec.layers);
        Ok(Self(Arc::new(Shared { project, closure, warden, recording, layers, writer, usage })))
    }

    pub(crate) fn project(&self) -> &Project {
        &self.0.project
    }

    pub(crate) fn warden(&self) -> &Warden {
        &self.0.warden
    }

    /// Its cells must have been dropped.
    pub(crate) fn close(&self) {
        let Shared { project, warden, recording, usage, .. } = &*self.0;
        let result = warden.objection().map_or(Ok(Outcome::Exited(0)), Err);
        warden.close(&Status::new(&result, None), usage.lock().ok().map(|usage| *usage));
        if let Some(recording) = recording.lock().ok().and_then(|mut it| it.take()) {
            recording.finish(project);
        }
    }

    pub(crate) fn cell(&self) -> Result<Cell, Failure> {
        let shared = Arc::clone(&self.0);
        let Shared { project, closure, warden, layers, .. } = &*shared;
        warden.objection().map_or(Ok(()), Err)?;
        // A word with a slash passes the check that the program is a declared one.
        let (mut spec, shielded) = project.spec(closure, vec![TOOLS.into()])?;
        (spec.is_spawner, spec.limits.time, spec.limits.output) = (true, None, None);
        spec.layers.clone_from(layers);
        warden.equip(&mut spec);
        let plan = Plan::new(&spec).map_err(|error| project.explain(error, &spec))?;
        let (spec, (spawner, jobs)) = (Arc::new(spec), Spawner::new()?);
        let (remote, signals) = UnixStream::pair().map_err(Failure::io("make", "a socket"))?;
        let null = File::create("/dev/null").map_err(Failure::io("open", "/dev/null"))?;
        let (own, own_spec) = (Arc::clone(&shared), Arc::clone(&spec));
        let live = move || {
            let _turn = (!own.layers.is_empty()).then(|| own.writer.lock());
            let mut launch = Launch::default();
            launch.streams = Some([jobs.as_fd(), null.as_fd(), null.as_fd()]);
            launch.remote = Some(signals.as_fd());
            let ended = own.warden.launch(&plan, false, launch);
            if own.layers.is_empty() {
                shielded.report_new();
            }
            own.conclude(ended, &own_spec)
        };
        let thread =
            thread::Builder::new().spawn(live).map_err(Failure::io("start", "a thread"))?;
        Ok(Cell { shared, spec, spawner, remote, thread: Some(thread) })
    }
}

impl Shared {
    fn conclude(
        &self,
        ended: Result<(Outcome, Usage), executor::Error>,
        spec: &Spec,
    ) -> Option<Failure> {
        let (outcome, usage) = match ended {
            Ok(ended) => ended,
            Err(error) => return Some(self.project.explain(error, spec)),
        };
        let mut total = self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        (total.cpu, total.memory) = (total.cpu + usage.cpu, total.memory.max(usage.memory));
        self.warden.objection().or_else(|| self.project.explain_limit(outcome))
    }
}

impl Cell {
    pub(crate) fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Ends it, and tells why it had ended by itself, if it had.
    pub(crate) fn finish(&mut self) -> Option<Failure> {
        // A cell that another thread is starting may hold a copy of the socket.
        let _ = self.remote.shutdown(Shutdown::Both);
        self.thread.take()?.join().ok()?
    }

    pub(crate) fn start(&self, job: &Job, streams: [BorrowedFd; 3]) -> Result<Call, Failure> {
        let (Shared { project, warden, .. }, start) = (&*self.shared, &self.spec.command.cwd);
        // The tracer cannot look into a process before it has become the job's program.
        let opened = |path| {
            Some(start.join(path)).inspect(|path| warden.note_open(path)).unwrap_or_default()
        };
        let job = match job {
            Job::Read(path) => Ok(executor::Job::Read(opened(path))),
            Job::Write(path) => Ok(executor::Job::Write(opened(path))),
            Job::Run { argv, cwd } => {
                let cwd = cwd.as_ref().map_or(start.clone(), |cwd| start.join(cwd));
                let word =
                    argv.first().ok_or_else(|| Failure::new(Cause::Usage, "`argv` is empty"))?;
                (project.program(word, &self.spec, &cwd))
                    .inspect(|program| warden.note_exec(&cwd.join(program), &cwd.join(program)))
                    .inspect_err(|_| warden.note_miss(&Path::new(TOOLS).join(word)))
                    .map(|program| executor::Job::Run { program, argv: argv.clone(), cwd })
            }
        };
        let job = warden.objection().map_or(job, Err)?;
        let line = self.spawner.start(&job, streams)?;
        Ok(Call { shared: Arc::clone(&self.shared), spec: Arc::clone(&self.spec), job, line })
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Call {
    /// Ends when the job has.
    pub(crate) fn stream(&self) -> io::Result<UnixStream> {
        self.line.try_clone()
    }

    /// By all that was read from its stream.
    pub(crate) fn outcome(&self, read: &[u8]) -> Result<Outcome, Failure> {
        let Shared { project, warden, .. } = &*self.shared;
        let explain =
            |error| warden.objection().unwrap_or_else(|| project.explain(error, &self.spec));
        self.job.outcome(read).map_err(explain)
    }
}
