//! Walls that give a cell a kernel of its own.
//!
//! The launcher starts an ordinary cell, the outer one. It holds the inner cell's files, with all
//! their shields, and has the launcher's proxy, relays and limits. Its command is a copy of the
//! launcher's program, the keeper, which starts the monitor. Another copy, the guest, is the first
//! process behind the wall:
//!
//! ```text
//! launcher ─▶ PID 1 ─▶ keeper ─▶ runsc or QEMU ║ guest ─▶ command
//!                        └──────── bridge ─────╫────┘     streams, signals, calls, connections
//! ```
//!
//! So whoever takes over the guest's kernel, and then the monitor, is still in a cell.

mod bridge;
mod call;
mod connection;
mod guest;
pub(crate) mod gvisor;
mod installation;
mod keeper;
mod last_words;
pub(crate) mod layout;
pub(crate) mod microvm;
mod order;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[cfg(any(test, fuzzing))]
pub(crate) use self::bridge::fuzz;
pub(crate) use self::installation::{Exhibit, Installation, Role};
pub(crate) use self::order::{Behind, Brief, Interior, Mailbox, Order, Site};
use crate::{Error, Network, Spec};

/// No wall may take longer to start its command.
pub(crate) const LONGEST_START: Duration = Duration::from_mins(3);

/// What stands between a cell and the host's kernel.
///
/// For any but `Namespaces`, the program's `main` must begin with [`serve_wall`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Wall {
    /// Nothing: the cell makes its calls to it.
    Namespaces,
    /// gVisor's kernel, from the `runsc` at this path.
    Gvisor(PathBuf),
    /// A virtual machine.
    Microvm(Machine),
}

/// What a virtual machine is made from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Machine {
    pub(crate) monitor: PathBuf,
    pub(crate) kernel: PathBuf,
    pub(crate) modules: Vec<PathBuf>,
    /// What runs the guest's code.
    pub accelerator: Accelerator,
}

impl Machine {
    /// `monitor` is `qemu-system-x86_64`, and `kernel` an uncompressed Linux. `modules` are what
    /// that needs for virtio's console and 9p, in the order of loading.
    pub fn new(
        monitor: PathBuf,
        kernel: PathBuf,
        modules: Vec<PathBuf>,
        accelerator: Accelerator,
    ) -> Self {
        Self { monitor, kernel, modules, accelerator }
    }
}

/// What runs a virtual machine's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Accelerator {
    /// The processor, through `/dev/kvm`.
    Kvm,
    /// The monitor, in software.
    Emulation,
}

/// What a spec asks for, and its wall cannot give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unenforced {
    /// [`Spec::is_traced`] or [`Spec::brokered`].
    Trace,
    /// [`Network::Open`].
    OpenNetwork,
    /// A [strict](crate::Limits::strict) limit on processes.
    Processes,
    /// Any cell at all, on this kind of processor.
    Processor,
}

impl Unenforced {
    pub(crate) fn hint(self) -> &'static str {
        match self {
            Self::Trace => {
                "`learn`, `trace` and tripwires on `open:` or `exec:` need `wall = \"namespaces\"`"
            }
            Self::OpenNetwork => "name the hosts in `allow`, or use `wall = \"gvisor\"`",
            Self::Processes => "take `strict` or `processes` out, or use `wall = \"microvm\"`",
            Self::Processor => "use `wall = \"gvisor\"`",
        }
    }
}

impl fmt::Display for Unenforced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Trace => {
                "cannot watch the cell's system calls, which never reach the host's kernel"
            }
            Self::OpenNetwork => "has no network device, and so cannot share the host's network",
            Self::Processes => "cannot enforce the limit `processes` exactly, and `strict` is set",
            Self::Processor => "needs x86-64",
        })
    }
}

impl Wall {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Gvisor(_) => "gvisor",
            Self::Microvm(_) => "microvm",
        }
    }

    pub(crate) fn check(&self, spec: &Spec) -> Result<(), Error> {
        let what = match self {
            Self::Microvm(_) if !cfg!(target_arch = "x86_64") => Unenforced::Processor,
            Self::Microvm(_) if matches!(spec.network, Network::Open) => Unenforced::OpenNetwork,
            Self::Microvm(_) | Self::Gvisor(_) if spec.is_traced || spec.brokered.is_some() => {
                Unenforced::Trace
            }
            _ => return Ok(()),
        };
        Err(Error::Unenforced { wall: self.name(), what })
    }
}

/// Does the work of a copy of this program that a [`Wall`] has started, and then never returns.
pub fn serve_wall() {
    match Role::own() {
        Some(Role::Keeper) => keeper::main(),
        Some(Role::GvisorGuest) => gvisor::init::main(),
        Some(Role::MachineGuest) => microvm::init::main(),
        None => {}
    }
}
