//! What a cell may reach. Nothing here touches the system.

use std::net::IpAddr;

use toolcell_policy::{Allow, HostName, HostPattern, HttpRequest, Reach, is_plain_path};

use super::address::Class;
use super::{Denial, Secret};

/// All that leads into or out of a cell's network.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct AllowList {
    /// Where the cell may connect to.
    pub allow: Vec<Allow>,
    /// The hosts that need not be public. The narrowest pattern counts.
    pub hosts: Vec<(HostPattern, Reach)>,
    /// The ports of the host's loopback that the cell has on its own.
    pub connect: Vec<u16>,
    /// The ports of the cell's loopback that the host has on its own.
    pub publish: Vec<u16>,
    /// What stands for placeholders in requests.
    pub secrets: Vec<Secret>,
}

/// How much of a port is open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Whole,
    SomeRequests,
}

impl AllowList {
    /// Whether any TLS is looked into.
    pub(super) fn ends_tls(&self) -> bool {
        let is_ruled = |allow: &Allow| allow.requests.as_ref().is_some_and(|it| it.is_tls);
        !self.secrets.is_empty() || self.allow.iter().any(is_ruled)
    }

    pub(super) fn access(&self, host: &HostName, port: u16) -> Result<Access, Denial> {
        let rules = self.allow.iter().filter(|allow| allow.leads_to(host, port));
        match rules.map(|allow| allow.requests.is_none()).max() {
            Some(true) => Ok(Access::Whole),
            Some(false) => Ok(Access::SomeRequests),
            None if self.allow.iter().any(|allow| allow.hosts.matches(host)) => Err(Denial::Port),
            None => Err(Denial::Host),
        }
    }

    /// Decides on one request to a port of which only some requests are open.
    pub(super) fn check(
        &self,
        host: &HostName,
        port: u16,
        request: HttpRequest,
    ) -> Result<(), Denial> {
        if self.allow.iter().any(|allow| allow.matches(host, port, request)) {
            Ok(())
        } else if is_plain_path(request.path) {
            Err(Denial::Request { is_tls: request.is_tls, is_upgrade: request.is_upgrade })
        } else {
            Err(Denial::AmbiguousPath)
        }
    }

    pub(super) fn reach(&self, host: &HostName) -> Option<Reach> {
        Reach::of(host, &self.hosts)
    }

    /// Whether `host` may be at `address`, to which it has resolved.
    pub(super) fn admit(&self, host: &HostName, address: IpAddr) -> Result<(), Denial> {
        let address = address.to_canonical();
        match (self.reach(host), Class::of(address)) {
            (Some(Reach::Range(range)), _) if range.contains(&address) => Ok(()),
            (Some(_), _) => Err(Denial::Address { address, kind: "outside its range" }),
            (None, Class::Public) => Ok(()),
            (None, class) => Err(Denial::Address { address, kind: class.adjective() }),
        }
    }

    pub(super) fn secrets_for<'a>(
        &'a self,
        host: &'a HostName,
    ) -> impl Iterator<Item = &'a Secret> {
        self.secrets.iter().filter(|secret| secret.is_for(host))
    }
}
