//! The harness. A test makes a [`Project`], runs commands in it, and checks each [`Outcome`]:
//!
//! ```ignore
//! let project = Project::with_tools("cat");
//! project.write("note", "hello");
//! project.cell(["cat", "note"]).succeeds().prints("hello");
//! project.toolcell("lock --check").succeeds();
//! ```

mod conda_forge;
pub(crate) mod elf;
mod outcome;
mod process;
mod project;
mod repository;
mod server;
mod settings;
mod sources;
mod terminal;
mod user;
mod wall;
mod yaml;

pub(crate) use conda_forge::from_conda_forge;
pub(crate) use outcome::Outcome;
pub(crate) use process::{Launch, Running, eventually};
pub(crate) use project::{Project, manifest};
pub(crate) use server::{Fault, Server};
pub(crate) use sources::sha256;
pub(crate) use terminal::Terminal;
pub(crate) use user::{SOAK_VARIABLE, User, as_each_user, with_root};
pub(crate) use wall::{WALL_VARIABLE, is_microvm, wall};
