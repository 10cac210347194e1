//! Runs a command in a cell: a namespace sandbox whose root is one read-only tree.
//!
//! A cell is planned, then applied. [`Plan::new`] reads a few facts about the host, and a pure
//! function turns them and the [`Spec`] into a list of steps. [`Plan::run`] clones the cell's
//! PID 1, which applies the steps without allocating and starts the command:
//!
//! ```text
//! launcher ──clone──▶ PID 1 ──clone──▶ command
//!     ▲                 │
//!     └──── report ─────┘    a failed step and its errno, or the command's wait status
//! ```
//!
//! A [`Standby`] is a PID 1 that is cloned first and sent its plan later, which is faster.
//! A [`Launch`] has it, and those who want to hear of the paths and hosts that the cell names.
//! A [`Guard`] has a say in each change that a [`Brokered`] cell makes to its mounts.
//! A thicker [`Wall`] runs as such a cell's command, with the spec's command behind it.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("cells need Linux on x86-64 or aarch64");

mod alarm;
pub mod attributes;
mod bounds;
mod broker;
mod capture;
mod cell;
mod console;
mod error;
mod facts;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gap;
mod landlock;
mod launch;
mod limits;
mod listen;
mod mutex;
mod network;
pub mod nss;
mod outcome;
mod plan;
mod relay;
mod report;
mod run;
mod seccomp;
mod signals;
mod spawner;
mod spec;
mod stand_in;
mod standby;
mod step;
#[allow(unsafe_code)]
mod sys;
mod terminal;
mod trace;
mod trail;
pub mod view;
mod wall;
mod watch;
mod wiring;

pub use broker::{Change, Guard, Intent, Mounter, Proceed, Process, Target, can_broker};
pub use console::Console;
pub use error::Error;
pub use gap::Gap;
pub use limits::{Limit, Limits};
pub use network::{
    AllowList, CERTIFICATES, Decision, Denial, Loss, Network, NetworkObserver, Secret, Verdict,
};
pub use outcome::{Outcome, Usage};
pub use plan::{Furnishing, Plan, fixture_paths, furnishings};
pub use relay::Filter;
pub use run::{Launch, Reservation};
pub use signals::was_asked_to_end;
pub use spawner::{Job, Spawner};
pub use spec::{Access, Brokered, Command, Cover, Layer, Mount, Spec};
pub use stand_in::{Caller, Request};
pub use standby::Standby;
pub use step::Stage;
pub use sys::{has_writer, unblock_signals};
pub use terminal::is_interactive;
pub use trace::{Act, CallObserver, Event, Found, View};
pub use wall::{Accelerator, Machine, Unenforced, Wall, serve_wall};

/// The home folder of the cell's user.
pub const HOME: &str = "/home/cell";
/// The name of the cell's user, and of its group.
pub const USER: &str = "cell";

/// The number of the cell's user, and of its group.
pub const ID: u32 = 1000;
const HOSTNAME: &str = "toolcell";
