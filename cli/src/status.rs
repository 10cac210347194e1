//! `--status-file`: how a run ended, told apart from what its command's exit code happens to be.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use serde::Serialize;
use toolcell_builder::{Digest, Resource};
use toolcell_executor::{Outcome, Usage};

use crate::failure::{Cause, Exit, Failure};
use crate::project::Choice;
use crate::{audit, output};

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Ending {
    Exited,
    Signaled,
    Limit,
    NotInToolset,
    Refused,
    Failed,
}

#[derive(Debug, Serialize)]
pub(crate) struct Status {
    outcome: Ending,
    code: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    signal: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<Resource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    closure: Option<Digest>,
}

impl Status {
    pub(crate) fn new(result: &Result<Outcome, Failure>, closure: Option<Digest>) -> Self {
        let (outcome, Exit(code), signal) = match result {
            Ok(Outcome::Exited(code)) => (Ending::Exited, Exit(*code), None),
            Ok(Outcome::Signaled(signal)) => (
                Ending::Signaled,
                Exit(u8::try_from(128 + signal).unwrap_or(u8::MAX)),
                Some(*signal),
            ),
            Ok(Outcome::TimedOut | Outcome::Exceeded(_)) => (Ending::Limit, Exit::FORBIDDEN, None),
            Ok(Outcome::Halted) => (Ending::Refused, Exit::FORBIDDEN, None),
            Err(failure) => {
                let ending = match failure.cause {
                    Cause::NotInToolset => Ending::NotInToolset,
                    Cause::Limit(_) => Ending::Limit,
                    Cause::Finding | Cause::Policy => Ending::Refused,
                    Cause::Fault | Cause::Usage => Ending::Failed,
                };
                (ending, failure.exit_of_run(), None)
            }
        };
        let message = result.as_ref().err().map(|failure| failure.message.clone());
        let limit = match result {
            Err(Failure { cause: Cause::Limit(resource), .. }) => Some(*resource),
            _ => None,
        };
        Self { outcome, code, signal, limit, message, closure }
    }

    /// The same, for the audit log.
    pub(crate) fn ending(&self, wall: Duration, usage: Option<Usage>) -> audit::Ending {
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        let outcome = serde_json::to_value(self.outcome).unwrap_or_default();
        audit::Ending {
            outcome: outcome.as_str().unwrap_or_default().into(),
            code: self.code,
            signal: self.signal,
            limit: self.limit.map(|limit| limit.to_string()),
            message: self.message.clone(),
            wall_ms: millis(wall),
            cpu_ms: usage.map(|usage| millis(usage.cpu)),
            peak_memory: usage.map(|usage| usage.memory),
        }
    }

    pub(crate) fn exit(&self) -> Exit {
        Exit(self.code)
    }
}

/// Opened before the cell starts, so that the cell cannot redirect it.
pub(crate) struct StatusFile {
    file: File,
    /// Its real path, which the cell must not write to.
    pub(crate) path: PathBuf,
}

impl StatusFile {
    pub(crate) fn create(path: &Path, choice: &Choice) -> Result<Self, Failure> {
        // An earlier run may have left a link on the way.
        let site = choice.site()?;
        let absolute = site.here.join(path);
        let is_planted = |step: &&Path| {
            step.is_symlink() && step.parent().is_some_and(|folder| site.workspace.exposes(folder))
        };
        if let Some(link) = absolute.ancestors().find(is_planted) {
            let message = format!(
                "the way to the status file leads through {}, a link in the workspace",
                link.display()
            );
            return Err(Failure::new(Cause::Fault, message).hint("name its real path"));
        }
        // These are links too, but the caller's own.
        let is_stream = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|stream| path.starts_with(stream));
        let flags = if is_stream {
            OFlag::O_APPEND
        } else {
            OFlag::O_NOFOLLOW | OFlag::O_TRUNC | OFlag::O_NONBLOCK
        };
        let file = File::options()
            .write(true)
            .create(true)
            .custom_flags(flags.bits())
            .open(path)
            .map_err(|error| {
            Failure::io("write the status file", path)(error)
                .hint("name a file that is not a link, in a folder that exists")
        })?;
        Ok(Self { file, path: fs::canonicalize(path).unwrap_or_else(|_| path.into()) })
    }

    pub(crate) fn write(mut self, status: &Status) -> Result<(), Failure> {
        self.file
            .write_all(output::json(status).as_bytes())
            .map_err(Failure::io("write the status file", &self.path))
    }
}
