//! Reads the values of `[secrets]`, and hands them to a cell's proxy.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use toolcell_builder::{self as manifest, Name, SecretSource, VariableName};
use toolcell_executor::{Network, Secret, Spec};

use crate::failure::{Cause, Failure};
use crate::project::Project;

/// Each with its name, and the only tools that can use it if there are any.
pub(crate) struct Secrets(Vec<(VariableName, Secret, BTreeSet<Name>)>);

impl Project {
    /// Reads the secrets' values.
    pub(crate) fn secrets(&self) -> Result<Secrets, Failure> {
        let secrets = self.manifest.policy().secrets.iter();
        let read =
            |(name, it): (&VariableName, _)| Ok((name.clone(), read(name, it)?, it.tools.clone()));
        secrets.map(read).collect::<Result<_, _>>().map(Secrets)
    }
}

impl Secrets {
    /// Hands a cell's proxy the agent's secrets, and those of `tool` if the cell is that tool's.
    pub(crate) fn entrust(&self, spec: &mut Spec, tool: Option<&Name>) {
        let Network::Filtered(list) = &mut spec.network else { return };
        list.secrets.clear();
        for (name, secret, tools) in &self.0 {
            spec.command.env.retain(|(variable, _)| variable != name.as_ref());
            if manifest::Secret::serves(tools, tool) {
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
    let hosts = secret.hosts.iter().cloned().collect();
    value
        .and_then(|value| Ok(Secret::new(name.as_ref(), value.trim_ascii().into(), hosts)?))
        .map_err(|failure| failure.at(&secret.place))
}
