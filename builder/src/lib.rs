//! Turns a toolcell manifest into a lock, and a lock into a closure in the store.
//!
//! [`Manifest::load`] reads a manifest. A [`Builder`] pins it and builds its [`Closure`], which
//! [`Store::ready`] finds again at once. [`Grants`] tell whether a change allows more.

#![forbid(unsafe_code)]

#[macro_use]
mod text_form;

mod bounded;
mod build;
mod bytecode;
mod closure;
mod depot;
mod disk;
mod edited;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod generated;
mod grants;
mod hash;
mod index;
mod inventory;
mod kernel;
mod layout;
mod lock;
mod machine;
mod manifest;
mod mutex;
mod ownership;
mod package;
mod pin;
mod platform;
mod progress;
mod project;
mod recipe;
mod registry;
mod resolve;
mod sandbox;
mod selection;
mod share;
mod shell;
mod smoke;
mod source;
mod store;
mod suggest;
mod wasm;
mod workers;
mod wrapper;

pub use build::Unconfirmed;
pub use depot::{Approvals, Depot, LookUpHost};
pub use error::Error;
pub use grants::{Grant, Grants, Widening};
pub use hash::{Digest, Hash};
pub use inventory::{Ingredient, Inventory, Supplier};
pub use kernel::{Kernel, KernelPin};
pub use layout::{ClosurePath, TOOLS, is_soname};
pub use lock::{Contents, Explanation, LockFiles, Mark, PackagePin, Part, PartKind};
pub use manifest::{
    Action, Addition, Edit, Env, Limits, Manifest, Mount, MountMode, Name, Network, Place, Policy,
    Request, Resource, Rule, Secret, SecretSource, Tripwire, VariableName, VariablePattern, Wall,
    Watch, Workspace, WorkspaceMode, parse_size,
};
pub use pin::Update;
pub use platform::ARCHITECTURE;
pub use project::{Builder, EditedFile, Pinned};
pub use resolve::{Miss, MissingTool};
pub use sandbox::{Job, JobOutput, Lookup, Sandbox};
pub use share::{Admit, Extra, Surroundings, Transfer};
pub use shell::quoted;
pub use store::{Closure, Collection, Damage, Fault, Kept, KeptBecause, Store, Verification};
pub use suggest::nearest;
pub use wasm::WORKSPACE_VARIABLE;
