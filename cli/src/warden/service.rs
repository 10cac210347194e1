//! A manifest that is served to an agent: what all its cells have in common.

mod cell;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use toolcell_builder::{Closure, Update};
use toolcell_executor::{self as executor, Outcome, Plan, Reservation, Spec, Usage};

pub(crate) use self::cell::{Call, Cell, Job};
use super::{Audience, Elicit, Occasion, Warden};
use crate::cell::Protection;
use crate::failure::Failure;
use crate::project::Project;
use crate::review::{Layers, Recording};
use crate::status::Status;
use crate::trust::Check;

/// A manifest that can be served, and has left no trace yet.
pub(crate) struct Prepared {
    project: Project,
    closure: Closure,
    spec: Spec,
    protection: Protection,
    plan: Plan,
}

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
    /// The new sensitive names that the user has been told of.
    told: Mutex<BTreeSet<PathBuf>>,
}

impl Prepared {
    /// This may start the whole command anew, in a scope of its own.
    pub(crate) fn new(project: Project, update: &Update, check: Check) -> Result<Self, Failure> {
        project.refuse_wide_workspace()?;
        let closure = project.trusted_closure(update, check)?;
        let (spec, protection) = project.idle_spec(&closure)?;
        project.enter_scope_for(&spec);
        // A manifest that cannot run is the user's to hear of, and now.
        let plan = Plan::new(&spec).map_err(|error| project.explain(error, &spec))?;
        Ok(Self { project, closure, spec, protection, plan })
    }

    pub(crate) fn reserve_cgroup(&self) -> Result<Option<Reservation>, Failure> {
        self.plan.reserve_cgroup().map_err(|error| self.project.explain(error, &self.spec))
    }
}

impl Service {
    pub(crate) fn open(prepared: Prepared, elicit: Elicit) -> Result<Self, Failure> {
        let Prepared { project, closure, mut spec, protection, plan } = prepared;
        project.warn_of(&plan, &protection);
        let recording =
            Mutex::new(Recording::start(&project, &mut spec, &protection.policy, Layers::Waiting)?);
        let occasion = Occasion { command: "mcp", argv: &[], audience: Audience::Agent(elicit) };
        let warden = Warden::open(&project, &closure, occasion)?;
        let ((writer, usage, told), layers) = (Default::default(), spec.layers);
        Ok(Self(Arc::new(Shared {
            project,
            closure,
            warden,
            recording,
            layers,
            writer,
            usage,
            told,
        })))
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
}
