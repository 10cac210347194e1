//! A cell's way out.
//!
//! The cell keeps its own network namespace, in which every address is local. PID 1 lends the
//! launcher some sockets there, and a thread of the launcher serves them:
//!
//! ```text
//! client ──lookup──▶ dns: any name gets a made-up address, and nothing is resolved
//!        ──connect─▶ connection: address → name → policy → first bytes ─┬─▶ tunnel ──▶ dial
//!                                                                       └─▶ http ────▶ dial
//! ```
//!
//! So a client needs no proxy setting, and the name that it asked for is always known.

mod address;
mod bundle;
mod connection;
mod decision;
mod delivery;
mod dial;
mod dns;
mod end;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gate;
mod handshake;
mod http;
mod inside;
mod mask;
mod mirror;
mod opening;
mod pace;
mod packet;
mod policy;
mod proxy;
mod request;
mod secret;
mod tls;
mod tunnel;
mod unsent;
mod upstream;

use std::fs;
use std::sync::Arc;

pub use self::decision::{Decision, Denial, NetworkObserver, Verdict};
pub use self::delivery::Loss;
pub(crate) use self::dns::{LONGEST_DATAGRAM, SERVER as NAME_SERVER};
pub(crate) use self::end::{LONGEST_STALL, QUEUE_POLL, is_reset};
pub(crate) use self::inside::{Lender, Ports, Refusal, Sockets, is_refusal, refused};
pub use self::policy::AllowList;
pub(crate) use self::proxy::{Proxy, Published, use_all_descriptors};
pub use self::secret::Secret;
use self::tls::Authority;
use crate::{Access, Error, HOSTNAME, Mount, Spec};

/// Where a cell with a network has the certificates to trust.
pub const CERTIFICATES: &str = "/etc/toolcell-ca.pem";

/// What a cell can reach.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Network {
    /// Only its own loopback.
    #[default]
    None,
    /// What the list names.
    Filtered(AllowList),
    /// All that the host can: the cell shares its network namespace.
    Open,
}

/// What a plan keeps for its proxy.
pub(crate) struct Gateway {
    list: AllowList,
    /// `None` where no TLS is looked into.
    authority: Option<Authority>,
}

impl Gateway {
    /// Adds the network's files to `spec`, and makes the run's authority if it needs one.
    pub(crate) fn prepare(spec: &mut Spec) -> Result<Option<Arc<Self>>, Error> {
        let mut certificates = None;
        let mut add = |name: &str, text: String| spec.etc.push((name.into(), text));
        let gateway = match &spec.network {
            Network::None => return Ok(None),
            Network::Open => {
                let hosts_own =
                    |name| fs::read_to_string(format!("/etc/{name}")).unwrap_or_default();
                add("resolv.conf", hosts_own("resolv.conf"));
                add("hosts", format!("{}\n127.0.1.1 {HOSTNAME}\n", hosts_own("hosts")));
                None
            }
            Network::Filtered(list) => {
                add("resolv.conf", format!("nameserver {}\n", dns::SERVER.ip()));
                let trusted =
                    list.ends_tls().then(|| bundle::joined(&spec.certificates)).transpose()?;
                let authority = trusted.map(Authority::new).transpose()?;
                certificates = authority.as_ref().map(Authority::bundle);
                Some(Arc::new(Self { list: list.clone(), authority }))
            }
        };
        if let Some(source) =
            bundle::ready_made(&spec.certificates).filter(|_| certificates.is_none())
        {
            spec.mounts.push(Mount {
                source,
                target: CERTIFICATES.into(),
                access: Access::Read,
                exec: false,
            });
            spec.mounts.sort_by(|a, b| a.target.cmp(&b.target));
        } else {
            let text = certificates.map_or_else(|| bundle::joined(&spec.certificates), Ok)?;
            add(CERTIFICATES.trim_start_matches("/etc/"), text);
        }
        add("nsswitch.conf", crate::plan::nsswitch("files dns"));
        Ok(gateway)
    }
}
