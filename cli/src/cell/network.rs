//! Lowers `[network]` and `[secrets]`.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use toolcell_builder::{self as manifest, Hosts, Name, SecretSource, VariableName};
use toolcell_executor::{
    Allow, AllowList, CERTIFICATES, HostPattern, Network, Reach, Requests, Secret, Spec,
};

use super::certificates;
use crate::failure::{Cause, Failure};
use crate::project::Project;

/// Each TLS library, and several clients, have a variable of their own.
const CERTIFICATE_VARIABLES: [&str; 9] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// A builder and an executor that disagree on a name must not drop a rule in silence.
fn pattern(hosts: &Hosts) -> Result<HostPattern, Failure> {
    HostPattern::parse(hosts.as_ref())
        .ok_or_else(|| Failure::new(Cause::Fault, format!("`{hosts}` is no host name")))
}

fn lower(allow: &manifest::Allow) -> Result<Allow, Failure> {
    let requests = allow.requests.clone().map(|requests| {
        let manifest::Requests { is_tls, method, path, .. } = requests;
        Requests { is_tls, method, path }
    });
    Ok(Allow { host: pattern(&allow.hosts)?, port: allow.port, requests })
}

impl Project {
    /// Gives the cell its network, but no secret's value yet.
    pub(super) fn connect(
        &self,
        spec: &mut Spec,
        variables: &mut BTreeMap<OsString, OsString>,
    ) -> Result<(), Failure> {
        let policy = self.manifest.policy();
        let network = &policy.network;
        if network.open {
            spec.network = Network::Open;
        } else if network.is_filtered() {
            let mut list = AllowList::default();
            list.allow = network.allow.iter().map(lower).collect::<Result<_, _>>()?;
            for (hosts, (reach, _)) in &network.hosts {
                let reach = match *reach {
                    manifest::Reach::Address(address) => Reach::Address(address),
                    manifest::Reach::Range(range) => Reach::Range(range),
                };
                list.hosts.push((pattern(hosts)?, reach));
            }
            list.connect.extend(&network.connect);
            list.publish.extend(network.publish.keys());
            spec.network = Network::Filtered(list);
        } else {
            return Ok(());
        }
        spec.certificates = certificates::of_machine();
        // A machine that has none leaves the cell to those of its closure.
        if !spec.certificates.is_empty() || !policy.secrets.is_empty() {
            let is_free = |name: &&str| !policy.env.set.keys().any(|set| set.as_ref() == *name);
            let names = CERTIFICATE_VARIABLES.into_iter().filter(is_free);
            variables.extend(names.map(|name| (name.into(), CERTIFICATES.into())));
        }
        for (name, secret) in &policy.secrets {
            variables.insert(name.as_ref().into(), Secret::placeholder(name.as_ref()).into());
            if let SecretSource::File(path) = &secret.from {
                spec.hidden.push(path.clone());
            }
        }
        Ok(())
    }

    /// Whether the caller's variable `name` holds a secret, and so is never passed.
    pub(super) fn is_secret_source(&self, name: &OsStr) -> bool {
        let mut secrets = self.manifest.policy().secrets.values();
        secrets
            .any(|it| matches!(&it.from, SecretSource::Variable(source) if source.as_ref() == name))
    }

    /// Reads the secrets' values.
    pub(crate) fn secrets(&self) -> Result<Secrets, Failure> {
        let secrets = self.manifest.policy().secrets.iter();
        let read =
            |(name, it): (&VariableName, _)| Ok((name.clone(), read(name, it)?, it.tools.clone()));
        secrets.map(read).collect::<Result<_, _>>().map(Secrets)
    }
}

/// Each with its name, and the only tools that can use it if there are any.
pub(crate) struct Secrets(Vec<(VariableName, Secret, BTreeSet<Name>)>);

impl Secrets {
    /// Hands a cell's proxy the agent's secrets, and those of `tool` if the cell is that tool's.
    pub(crate) fn entrust(&self, spec: &mut Spec, tool: Option<&Name>) {
        let Network::Filtered(list) = &mut spec.network else { return };
        list.secrets.clear();
        for (name, secret, tools) in &self.0 {
            spec.command.env.retain(|(variable, _)| variable != name.as_ref());
            if tools.is_empty() || tool.is_some_and(|tool| tools.contains(tool)) {
                list.secrets.push(secret.clone());
                spec.command
                    .env
                    .push((name.as_ref().into(), Secret::placeholder(name.as_ref()).into()));
            }
        }
    }

    pub(crate) fn spellings(&self) -> Vec<Vec<u8>> {
        self.0.iter().flat_map(|(_, secret, _)| secret.spellings()).collect()
    }
}

fn read(name: &VariableName, secret: &manifest::Secret) -> Result<Secret, Failure> {
    /// More than any secret may have.
    const MOST_BYTES: u64 = 64 << 10;
    let value = match &secret.from {
        SecretSource::Variable(variable) => {
            env::var_os(variable.as_ref()).map(OsString::into_vec).ok_or_else(|| {
                let message = format!("the secret {name} has no value: {variable} is not set");
                Failure::new(Cause::Fault, message)
                    .hint(format!("export {variable}, and try again"))
            })
        }
        SecretSource::File(path) => {
            let mut value = Vec::new();
            // A link here is newer than the check of trust.
            let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
            let file = File::options().read(true).custom_flags(flags.bits()).open(path);
            let read = file.and_then(|file| file.take(MOST_BYTES).read_to_end(&mut value));
            read.map(|_| value).map_err(|error| {
                Failure::io("read the secret in", path)(error)
                    .hint("save the value alone in that file")
            })
        }
    };
    let hosts = secret.hosts.iter().map(pattern).collect::<Result<_, _>>()?;
    value
        .and_then(|value| Ok(Secret::new(name.as_ref(), value.trim_ascii().into(), hosts)?))
        .map_err(|failure| failure.at(&secret.place))
}
