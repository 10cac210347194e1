//! What a caller asks of a cell.

use std::ffi::OsString;
use std::path::PathBuf;

/// Everything that a cell holds and may do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Spec {
    /// The host folder whose contents are the cell's read-only root.
    pub root: PathBuf,
    /// What runs in the cell.
    pub command: Command,
    /// Host files and folders that the cell sees, in any order.
    pub mounts: Vec<Mount>,
    /// Host paths that stay read-only and in place under every writable mount that shows them.
    /// Those that do not exist are passed over.
    pub protected: Vec<PathBuf>,
    /// Host folders that the cell must not see or move, though a mount may hold them.
    pub concealed: Vec<PathBuf>,
    /// Whether files in `/tmp`, `/dev/shm`, the home folder and memory may run as code.
    pub scratch_exec: bool,
}

impl Spec {
    /// A cell that holds `root` and nothing of the host's.
    pub fn new(root: PathBuf, command: Command) -> Self {
        Self {
            root,
            command,
            mounts: Vec::new(),
            protected: Vec::new(),
            concealed: Vec::new(),
            scratch_exec: false,
        }
    }
}

/// The first program of a cell.
#[derive(Debug, Clone)]
pub struct Command {
    /// The file to execute, as the cell names it. No `PATH` is searched.
    pub program: PathBuf,
    /// The arguments, starting with the program's own name.
    pub argv: Vec<OsString>,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// The folder in the cell where it starts.
    pub cwd: PathBuf,
}

/// A host file or folder shown in the cell.
#[derive(Debug, Clone)]
pub struct Mount {
    /// Its absolute path on the host, free of symbolic links.
    pub source: PathBuf,
    /// Its absolute path in the cell.
    pub target: PathBuf,
    /// Whether the cell may change it.
    pub access: Access,
    /// Whether its files may run as code.
    pub exec: bool,
}

/// What a cell may do to a mount.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Read only.
    Read,
    /// Read and write.
    Write,
}
