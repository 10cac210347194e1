//! The little that locking runs, it runs in a cell: the tools' trials, Python's compiler, indexes.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Runs [`Job`]s in cells with no workspace and no network.
pub trait Sandbox: fmt::Debug + Send + Sync {
    /// Runs the job to its end. An error tells why this machine cannot make a cell.
    fn run(&self, job: &Job<'_>) -> Result<JobOutput, String>;
}

/// One command to run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Job<'a> {
    /// The cell's root.
    pub root: &'a Path,
    /// The program's path in the cell, and its arguments.
    pub argv: Vec<String>,
    /// The variables beyond a cell's own.
    pub env: Vec<(String, String)>,
    /// An empty host folder, and where the cell has it. The command starts there, and may write
    /// and run files in it.
    pub folder: (&'a Path, PathBuf),
    /// When to give up.
    pub timeout: Duration,
    /// Whether to report the paths that it looks up.
    pub is_traced: bool,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        root: &'a Path,
        folder: &'a Path,
        argv: Vec<String>,
        env: Vec<(String, String)>,
    ) -> Self {
        Self {
            root,
            argv,
            env,
            folder: (folder, "/opt/toolcell/job".into()),
            timeout: Duration::from_mins(3),
            is_traced: false,
        }
    }
}

/// What a job's command did.
#[derive(Debug)]
pub struct JobOutput {
    /// Whether it exited with 0.
    pub succeeded: bool,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error, or why it did not start.
    pub stderr: String,
    /// What a traced job looked up, whether it was there or not.
    pub lookups: BTreeSet<Lookup>,
}

/// A path that a job named.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    /// Absolute, with links and `..` as the process gave them.
    pub path: PathBuf,
    /// Whether it was to be started as a program.
    pub is_start: bool,
}

impl JobOutput {
    /// The end of what it said, for an error message.
    pub(crate) fn last_words(&self) -> String {
        let said = if self.succeeded || self.stderr.trim().is_empty() {
            &self.stdout
        } else {
            &self.stderr
        }
        .trim();
        said[said.floor_char_boundary(said.len().saturating_sub(400))..].to_owned()
    }
}
