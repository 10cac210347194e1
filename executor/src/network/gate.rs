//! What all of a cell's connections share.

use std::sync::{Arc, Mutex, MutexGuard};

use toolcell_policy::HostName;

use super::delivery::Deliveries;
use super::dns::Names;
use super::handshake::Handshakes;
use super::tunnel::Pipes;
use super::upstream::{Routes, Upstream};
use super::{AllowList, Decision, Gateway, NetworkObserver, Verdict};
use crate::alarm::Alarm;
use crate::mutex::lock;

pub(super) struct Gate {
    pub(super) gateway: Arc<Gateway>,
    pub(super) pipes: Pipes,
    pub(super) deliveries: Arc<Deliveries>,
    pub(super) handshakes: Handshakes,
    names: Mutex<Names>,
    routes: Routes,
    observer: Option<Arc<NetworkObserver>>,
    /// Rings when the observer has had enough.
    pub(super) halt: Alarm,
}

impl Gate {
    pub(super) fn new(
        gateway: Arc<Gateway>,
        observer: Option<Arc<NetworkObserver>>,
        halt: Alarm,
    ) -> Self {
        let (pipes, deliveries, handshakes, names) = Default::default();
        Self {
            gateway,
            pipes,
            deliveries,
            handshakes,
            names,
            routes: Routes::of_machine(),
            observer,
            halt,
        }
    }

    pub(super) fn list(&self) -> &AllowList {
        &self.gateway.list
    }

    pub(super) fn names(&self) -> MutexGuard<'_, Names> {
        lock(&self.names)
    }

    pub(super) async fn connect(&self, host: &HostName, port: u16) -> Result<Upstream, Verdict> {
        self.routes.connect(self.list(), host, port).await
    }

    /// Tells the observer, and returns whether the cell may go on.
    pub(super) fn announce(&self, decision: &Decision) -> bool {
        if self.observer.as_ref().is_some_and(|observe| observe(decision).is_break()) {
            self.halt.ring();
        }
        !self.halt.has_rung()
    }
}
