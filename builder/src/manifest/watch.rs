//! `[watch]`: tripwires and filters.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toolcell_policy::wildcard;

use super::{ManifestError, Place, Text};
use crate::error::{Error, Result};
use crate::layout::tidy;

/// Each is compiled whenever the manifest is read.
const MOST_EXPRESSIONS: usize = 1000;

/// The effective `[watch]`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Watch {
    /// Whether each program started, and each miss, is logged.
    pub trace: bool,
    /// What ends the cell.
    pub kill: BTreeSet<Tripwire>,
    /// Whether known secrets and common key formats are masked in output.
    pub redacts_secrets: bool,
    /// Regular expressions for what else is.
    pub redact: BTreeSet<String>,
    /// Regular expressions for the requests that are turned down.
    pub refuse: BTreeSet<String>,
}

/// An item of `watch.kill`. In a pattern, `*` is any run of characters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Tripwire {
    /// Opening a path that matches.
    Open(String),
    /// Starting or seeking a program whose name matches, or its path if the pattern has a `/`.
    Exec(String),
    /// Any denial by the network's proxy.
    NetworkDenied,
}

impl Tripwire {
    /// Whether opening the absolute `path` trips it.
    pub fn trips_on_open(&self, path: &Path) -> bool {
        matches!(self, Self::Open(pattern) if fits(pattern, tidy(path).as_os_str()))
    }

    /// Whether starting the program at the absolute `path` trips it.
    pub fn trips_on_exec(&self, path: &Path) -> bool {
        match self {
            Self::Exec(pattern) if pattern.contains('/') => fits(pattern, tidy(path).as_os_str()),
            Self::Exec(pattern) => path.file_name().is_some_and(|name| fits(pattern, name)),
            _ => false,
        }
    }
}

fn fits(pattern: &str, text: &OsStr) -> bool {
    wildcard::matches(pattern.as_bytes(), text.as_bytes())
}

impl FromStr for Tripwire {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_path = |pattern: &str| pattern.starts_with(['/', '*']) && !pattern.ends_with('/');
        match text.split_once(':') {
            Some(("open", pattern)) if is_path(pattern) => Ok(Self::Open(pattern.into())),
            Some(("exec", name))
                if is_path(name) || !(name.is_empty() || name.contains(['/', ' '])) =>
            {
                Ok(Self::Exec(name.into()))
            }
            Some(("network", "denied")) => Ok(Self::NetworkDenied),
            _ => Err(format!(
                "`{text}` is no tripwire: write \"open:/PATH\", \"open:*/NAME\", \"exec:NAME\" or \"network:denied\""
            )),
        }
    }
}

impl fmt::Display for Tripwire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(pattern) => write!(f, "open:{pattern}"),
            Self::Exec(pattern) => write!(f, "exec:{pattern}"),
            Self::NetworkDenied => f.write_str("network:denied"),
        }
    }
}

serde_as_text!(Tripwire);

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Watch")]
pub(super) struct WrittenWatch {
    /// Logs each program started, and each miss.
    trace: Option<bool>,
    /// What ends the cell: `open:PATH`, `exec:NAME` or `network:denied`.
    #[schemars(with = "Vec<String>")]
    kill: Vec<Tripwire>,
    /// What is masked in output: `secrets` or `regex:PATTERN`.
    #[schemars(with = "Vec<String>")]
    redact: Vec<Spanned<String>>,
    /// Which requests are turned down: `regex:PATTERN`.
    #[schemars(with = "Vec<String>")]
    refuse: Vec<Spanned<String>>,
}

/// The pattern of `regex:PATTERN`.
fn expression(text: &str) -> Result<String, String> {
    let Some(pattern) = text.strip_prefix("regex:") else {
        return Err(format!(
            "`{text}` is no filter: write 'regex:PATTERN', or in `redact` \"secrets\""
        ));
    };
    match regex::bytes::Regex::new(pattern) {
        Ok(regex) if regex.is_match(b"") => Err(format!("`{text}` matches even an empty text")),
        Ok(_) => Ok(pattern.into()),
        Err(error) => {
            let error = error.to_string();
            let cause = error.rsplit("error: ").next().unwrap_or_default();
            Err(format!("`{pattern}` is no regular expression: {cause}"))
        }
    }
}

impl Watch {
    pub(super) fn merge(&mut self, written: WrittenWatch, text: &Arc<Text>) -> Result<()> {
        let WrittenWatch { trace, kill, redact, refuse } = written;
        self.trace = trace.unwrap_or(self.trace);
        self.kill.extend(kill);
        let (secrets, redact): (Vec<_>, Vec<_>) =
            redact.into_iter().partition(|it| it.get_ref() == "secrets");
        self.redacts_secrets |= !secrets.is_empty();
        if self.redact.len() + self.refuse.len() + redact.len() + refuse.len() > MOST_EXPRESSIONS {
            return Err(ManifestError::TooMany {
                what: "regular expressions",
                most: MOST_EXPRESSIONS,
            }
            .into());
        }
        for (filters, patterns) in [(redact, &mut self.redact), (refuse, &mut self.refuse)] {
            for filter in filters {
                patterns.insert(expression(filter.get_ref()).map_err(|message| {
                    Error::from(ManifestError::Invalid { message, hint: None })
                        .at(&Place::new(text, filter.span().start))
                })?);
            }
        }
        Ok(())
    }

    /// Each setting, as a key and a value.
    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let flags = [(self.trace, "trace"), (self.redacts_secrets, "redact secrets")];
        (flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, line)| line.into()))
            .chain(self.kill.iter().map(|tripwire| format!("kill {tripwire}")))
            .chain(self.redact.iter().map(|pattern| format!("redact regex:{pattern}")))
            .chain(self.refuse.iter().map(|pattern| format!("refuse regex:{pattern}")))
    }
}
