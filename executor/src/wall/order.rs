//! What the launcher, the keeper and the guest tell each other. All three are one program.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bridge::Flow;
use super::{Accelerator, gvisor, microvm};
use crate::network::Ports;
use crate::plan::Exec;
use crate::step::{Flags, Step};
use crate::sys::Size;
use crate::{Error, Gap, Limits, Outcome, Stage, Usage, bounds};

/// No honest ending is longer.
const LONGEST_ENDING: u64 = 64 << 10;

/// The keeper's work.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) site: Site,
    /// The words that start the guest.
    pub(crate) guest: Vec<OsString>,
    pub(crate) brief: Brief,
}

/// What the monitor is to build.
#[derive(Serialize, Deserialize)]
pub(crate) enum Site {
    Gvisor(gvisor::Sandbox),
    Microvm(microvm::Hardware),
}

/// The guest's work.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Brief {
    pub(crate) interior: Interior,
    pub(crate) exec: Exec,
    pub(crate) limits: Limits,
    /// Set where connections cross the bridge.
    pub(crate) ports: Option<Ports>,
    pub(crate) has_terminal: bool,
    pub(crate) has_stand_ins: bool,
    pub(crate) is_spawner: bool,
}

/// How the guest starts the command.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Interior {
    /// In an ordinary cell.
    Cell(Vec<Step>),
    /// Among the guest's own files, once it has made these binds, in a process that applies the steps.
    Process { binds: Vec<(PathBuf, Flags)>, steps: Vec<Step> },
}

/// Where a stream of the command's leads.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Errors {
    /// To the same place as its output. Two pipes would lose the order.
    Merged,
    Apart,
}

/// What only the keeper can see of the caller.
#[derive(Serialize, Deserialize)]
pub(super) struct Circumstances {
    pub(super) errors: Errors,
    pub(super) has_input: bool,
    pub(super) umask: u32,
    /// The soft and the hard limit.
    pub(super) descriptors: (u64, u64),
    pub(super) size: Size,
    /// Since 1970.
    pub(super) clock: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// The guest is there, and gets its brief.
    Hello,
    Brief(Box<Brief>, Circumstances),
    /// From here on the guest takes all that follows.
    Started,
    Signal(u8),
    Resize(Size),
    /// A job for the guest's spawner, or a stand-in's request for the launcher.
    Call {
        flow: Flow,
        head: Vec<u8>,
        errors: Errors,
    },
    Connect {
        flow: Flow,
        target: SocketAddr,
    },
    /// The guest's kernel has refused a connection, which the proxy is to hear of.
    Refused(SocketAddr),
    /// A client's query to the name server, or the reply.
    Lookup {
        client: SocketAddr,
        datagram: Vec<u8>,
    },
    Ended(Ending),
}

/// How the cell behind the wall has ended. A guest that was taken over can claim any of these.
#[derive(Serialize, Deserialize)]
pub(super) enum Ending {
    Outcome(Outcome, Usage),
    Exec { errno: i32 },
    Step { step: String, stage: Stage, errno: i32 },
    Failed { reason: String, last_words: Vec<String> },
    OutputLost(String),
}

impl Ending {
    pub(super) fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into(), last_words: Vec::new() }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        let errno = |source: &io::Error| source.raw_os_error().unwrap_or(libc::EIO);
        match (&error, std::error::Error::source(&error)) {
            (Error::Exec { source, .. }, _) => Self::Exec { errno: errno(source) },
            (Error::Step { step, stage, source }, _) => {
                Self::Step { step: step.clone(), stage: *stage, errno: errno(source) }
            }
            (_, Some(source)) => Self::failed(format!("{error}: {source}")),
            (_, None) => Self::failed(error.to_string()),
        }
    }
}

impl Order {
    pub(crate) fn encode(&self) -> Result<Vec<u8>, Error> {
        let bytes = postcard::to_allocvec(self).map_err(io::Error::other);
        let bytes = bytes.map_err(Error::supervise("write the wall's orders"))?;
        bounds::ORDER.check(bytes.len()).map(|()| bytes)
    }
}

impl Site {
    pub(crate) fn gap(&self) -> Option<Gap> {
        match self {
            Self::Microvm(hardware) if hardware.accelerator == Accelerator::Emulation => {
                Some(Gap::Emulated)
            }
            _ => None,
        }
    }
}

/// What the keeper leaves for the launcher: the ending, and how much of the time limit is left.
pub(super) type Receipt = (Ending, Option<Duration>);

/// The launcher's end of the file that brings the keeper its order, and takes the [`Receipt`].
pub(crate) struct Mailbox {
    file: File,
    order_length: u64,
}

impl Mailbox {
    pub(crate) fn new(file: OwnedFd) -> Self {
        let file = File::from(file);
        Self { order_length: file.metadata().map_or(0, |it| it.len()), file }
    }

    /// Whether the command has ended. The receipt for that is far shorter than any order.
    pub(crate) fn has_ending(&self) -> bool {
        self.file.metadata().is_ok_and(|it| (1..self.order_length).contains(&it.len()))
    }

    fn read(&self) -> Option<Receipt> {
        let (mut file, mut bytes) = (&self.file, Vec::new());
        file.rewind().and_then(|()| file.take(LONGEST_ENDING).read_to_end(&mut bytes)).ok()?;
        let (receipt, rest) = postcard::take_from_bytes(&bytes).ok()?;
        rest.is_empty().then_some(receipt)
    }
}

/// What the launcher keeps of an order.
pub(crate) struct Behind {
    wall: &'static str,
    program: PathBuf,
    /// A line for each step behind the wall.
    pub(crate) description: Vec<String>,
}

impl Behind {
    pub(crate) fn new(wall: &'static str, Order { site, brief, .. }: &Order) -> Self {
        let monitor = match site {
            Site::Gvisor(sandbox) => sandbox.to_string(),
            Site::Microvm(hardware) => hardware.to_string(),
        };
        let (Interior::Cell(steps) | Interior::Process { steps, .. }) = &brief.interior;
        let inside = steps.iter().map(Step::to_string).chain(brief.exec.describe());
        let inside = inside.map(|step| format!("behind the wall, {step}"));
        let program = brief.exec.program.as_path().into();
        Self { wall, program, description: [monitor].into_iter().chain(inside).collect() }
    }

    /// How the command has ended, and how much of the time limit is left.
    pub(crate) fn ending(
        &self,
        mailbox: &Mailbox,
    ) -> (Result<(Outcome, Usage), Error>, Option<Duration>) {
        let silence = || (Ending::failed("its keeper has left no word"), None);
        let (ending, time_left) = mailbox.read().unwrap_or_else(silence);
        (self.explain(ending), time_left)
    }

    fn explain(&self, ending: Ending) -> Result<(Outcome, Usage), Error> {
        Err(match ending {
            Ending::Outcome(Outcome::Halted | Outcome::Signaled(..=0 | 65..), _) => {
                self.failure("its guest is lying".into(), Vec::new())
            }
            Ending::Outcome(outcome, usage) => return Ok((outcome, usage)),
            Ending::Exec { errno } => Error::Exec {
                program: self.program.clone(),
                source: io::Error::from_raw_os_error(errno),
            },
            Ending::Step { step, stage, errno } => {
                Error::Step { step, stage, source: io::Error::from_raw_os_error(errno) }
            }
            Ending::OutputLost(reason) => {
                Error::supervise("write the command's output")(io::Error::other(reason))
            }
            Ending::Failed { reason, last_words } => self.failure(reason, last_words),
        })
    }

    fn failure(&self, reason: String, last_words: Vec<String>) -> Error {
        Error::Wall { wall: self.wall, reason, last_words }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_can_claim_only_a_signal_that_exists() {
        let behind = Behind { wall: "gvisor", program: "/a".into(), description: Vec::new() };
        for (signal, exists) in
            [(1, true), (64, true), (0, false), (65, false), (-128, false), (i32::MAX, false)]
        {
            let ending = Ending::Outcome(Outcome::Signaled(signal), Usage::default());
            assert_eq!(behind.explain(ending).is_ok(), exists, "{signal}");
        }
    }
}
