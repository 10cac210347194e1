//! What a manifest allows a cell, beyond the closure. None of it enters the lock.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, Network, Place, Resource, Rule, Secret, VariableName, VariablePattern, Watch};
use crate::layout::ClosurePath;

/// The effective policy.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Policy {
    /// `wall`.
    pub wall: Wall,
    /// `[workspace]`.
    pub workspace: Workspace,
    /// `[mounts]`, by their paths in the cell.
    pub mounts: BTreeMap<ClosurePath, Mount>,
    /// `[env]`.
    pub env: Env,
    /// `home.keep`.
    pub keeps_home: bool,
    /// `git.sign`, if it is set.
    pub signs: Option<bool>,
    /// `[limits]`.
    pub limits: Limits,
    /// `[network]`.
    pub network: Network,
    /// `[secrets]`, by the variables that hold their placeholders.
    pub secrets: BTreeMap<VariableName, Secret>,
    /// `[[rules]]`, for each tool that has any, in the order in which they are tried.
    pub rules: BTreeMap<Name, Vec<Rule>>,
    /// `[watch]`.
    pub watch: Watch,
}

/// What stands between a cell and the host's kernel.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Wall {
    /// Namespaces of the host's kernel.
    #[default]
    Namespaces,
    /// gVisor, a kernel in user space.
    Gvisor,
    /// A virtual machine, whose kernel the lock pins.
    Microvm,
}

impl fmt::Display for Wall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "namespaces",
            Self::Gvisor => "gvisor",
            Self::Microvm => "microvm",
        })
    }
}

/// What a cell may use.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Limits {
    /// The limits that are set.
    pub amounts: BTreeMap<Resource, u64>,
    /// Whether to refuse to run where the kernel cannot enforce one itself.
    pub strict: bool,
}

/// How the cell sees the workspace.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Workspace {
    /// What the cell may do to it.
    pub mode: WorkspaceMode,
    /// Whether its files, and those in `/tmp` and `HOME`, may run.
    pub exec: bool,
    /// Patterns of what looks empty.
    pub hide: BTreeSet<String>,
    /// Patterns of what is read-only.
    pub protect: BTreeSet<String>,
    /// Patterns of the sensitive files whose changes reach the host at once.
    pub unprotect: BTreeSet<String>,
}

/// What a cell may do to the workspace, from least to most.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceMode {
    /// It is not mounted.
    None,
    /// Read it.
    Read,
    /// Change a copy of it, for `toolcell review`.
    Review,
    /// Read and change it.
    #[default]
    Write,
}

/// A host file or folder shown in the cell.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Mount {
    /// Its real path on the host. Links are followed before trust is checked, so a link that
    /// points elsewhere tomorrow is a new grant.
    pub from: PathBuf,
    /// What the cell may do to it.
    pub mode: MountMode,
    /// Whether its files may run.
    pub exec: bool,
    /// The line that declares it.
    pub place: Place,
}

/// What a cell may do to a mount, from least to most.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum MountMode {
    /// Read it.
    #[default]
    Read,
    /// Read and change it.
    Write,
}

/// The variables that a cell gets beyond its own.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Env {
    /// Those taken from the caller.
    pub pass: BTreeSet<VariablePattern>,
    /// Those with a fixed value, which win over passed ones.
    pub set: BTreeMap<VariableName, String>,
}
