//! Why a cell did not start, and what would change that.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::step::Stage;
use crate::{Limit, Loss, Unenforced};

/// A refusal to plan a cell, or a failure to start one.
///
/// An operating system's error is the `source`, and is not repeated in the message.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("{what} holds a NUL byte")]
    Nul { what: String },
    #[error("{name:?} cannot be the name of an environment variable")]
    VariableName { name: OsString },
    #[error("the command has no arguments, not even its own name")]
    NoArguments,
    #[error("{path:?} is not an absolute path free of `..`")]
    NotAbsolute { path: PathBuf },
    #[error("cannot look at {path:?}")]
    Inspect { path: PathBuf, source: io::Error },
    #[error("{path:?} is not a folder")]
    NotAFolder { path: PathBuf },
    #[error("the cell's root holds {path:?}, where the cell needs something of its own")]
    RootConflict { path: PathBuf },
    #[error("the host's whole root cannot be mounted at {target:?}")]
    MountOfHostRoot { target: PathBuf },
    #[error("the mount of {path:?} goes through the symbolic link {link:?}")]
    MountThroughLink { path: PathBuf, link: PathBuf },
    #[error("the mount at {target:?} would cover the cell's own {reserved:?}")]
    MountCoversReserved { target: PathBuf, reserved: PathBuf },
    #[error("the mount at {target:?} would cover {covered:?} of the cell's root")]
    MountCoversRoot { target: PathBuf, covered: PathBuf },
    #[error("the mount at {target:?} goes through {link:?}, a symbolic link of the cell's root")]
    MountThroughRootLink { target: PathBuf, link: PathBuf },
    #[error("both {first:?} and {second:?} are mounted at {target:?}")]
    DuplicateMount { target: PathBuf, first: PathBuf, second: PathBuf },
    #[error("the mount at {target:?} lies in the one at {outer:?}, but has no mount point there")]
    NoMountPoint { target: PathBuf, outer: PathBuf, host: PathBuf, folder: bool },
    #[error(
        "{shared:?} could be written through the mount at {writable:?} and run through the one at \
         {executable:?}"
    )]
    WritableAndExecutable { shared: PathBuf, writable: PathBuf, executable: PathBuf },
    #[error("{path:?} lies in {concealed:?}, which no cell may see")]
    MountConcealed { path: PathBuf, concealed: PathBuf },
    #[error("the cell could create {concealed:?} through the mount at {target:?}")]
    ConcealedMissing { concealed: PathBuf, target: PathBuf },
    #[error("the cell would have {count} {what}, and the limit is {most}")]
    TooLarge { count: usize, most: usize, what: &'static str, hint: &'static str },
    #[error("{stream} is a folder, through which the cell could reach the host's files")]
    FolderAsStream { stream: &'static str },
    #[error("cannot create the cell's namespaces")]
    Clone { source: io::Error },
    #[error("cannot {step}")]
    Step { step: String, stage: Stage, source: io::Error },
    #[error("this machine's kernel cannot enforce the limit `{limit}`, and `strict` is set")]
    NotStrict { limit: Limit },
    #[error("cannot make the cell's cgroup in {path:?}")]
    Cgroup { path: PathBuf, source: io::Error },
    #[error("the cell was ended: the host replaced a file, and toolcell could not again {step}")]
    Unprotected { step: String, source: io::Error },
    #[error("the value of the secret {name} is empty, longer than 16 KiB, or more than one line")]
    SecretValue { name: String },
    #[error("cannot publish the port {port} on the host's loopback")]
    Publish { port: u16, source: io::Error },
    #[error("not all that the command has sent has reached {host}:{port}: {loss}")]
    Undelivered { host: String, port: u16, loss: Loss },
    #[error("the command has more than 8,192 arguments, or 160 KiB of them")]
    JobTooLong,
    #[error("the cell has stopped taking commands")]
    Stuck,
    #[error("cannot {action} {path:?} in the cell")]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("the wall `{wall}` {what}")]
    Unenforced { wall: &'static str, what: Unenforced },
    #[error("the wall `{wall}` has failed: {reason}")]
    Wall { wall: &'static str, reason: String, last_words: Vec<String> },
    #[error("cannot execute {program:?}")]
    Exec { program: PathBuf, source: io::Error },
    #[error("cannot {action}")]
    Supervise { action: &'static str, source: io::Error },
}

const APPARMOR: &str = "Ubuntu 24.04 and later need an AppArmor profile that grants this program \
                        `userns` (see the sysctl kernel.apparmor_restrict_unprivileged_userns)";

impl Error {
    /// What the user can do about it.
    #[allow(clippy::unnecessary_debug_formatting, reason = "paths are shown with escapes")]
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::MountOfHostRoot { .. } => "mount only the folders that the cell needs",
            Self::MountThroughLink { .. } => "name the path that the link leads to",
            Self::MountCoversReserved { .. }
            | Self::MountCoversRoot { .. }
            | Self::MountThroughRootLink { .. } => "mount it at another path",
            Self::DuplicateMount { .. } => "mount one of them at another path",
            Self::NoMountPoint { host, folder, .. } => {
                let kind = if *folder { "folder" } else { "file" };
                return Some(format!("create the {kind} {host:?}, or mount it at another path"));
            }
            Self::WritableAndExecutable { .. } => {
                "make the first read-only, or give both mounts the same `exec`"
            }
            Self::Inspect { path, source } if errno(source) == Errno::EACCES => {
                let barrier = path.ancestors().find(|folder| folder.symlink_metadata().is_ok())?;
                return Some(format!("let yourself into the folder: `chmod u+rx {barrier:?}`"));
            }
            Self::NotStrict { .. } | Self::Cgroup { .. } => {
                "run it in a delegated cgroup v2, as `systemd-run --user --scope -p Delegate=yes` makes one"
            }
            Self::SecretValue { .. } => "a secret is a token that can stand in an HTTP header",
            Self::Publish { .. } => "end what listens there, or use another port in `publish`",
            Self::Undelivered { .. } => "send it again, and have the command wait for the answer",
            Self::TooLarge { hint, .. } => hint,
            Self::JobTooLong => "pass long text as a file, or on standard input",
            Self::File { source, .. } if errno(source) == Errno::EINVAL => "it is no regular file",
            Self::Unprotected { .. } => "start the command again",
            Self::MountConcealed { .. } => "use a folder outside it",
            Self::ConcealedMissing { .. } => "create that folder, so that it can be covered",
            Self::FolderAsStream { .. } => "redirect it to a file, a pipe or /dev/null",
            Self::Unenforced { what, .. } => what.hint(),
            Self::Wall { last_words, .. } if last_words.iter().any(|it| it.contains("memory")) => {
                "the host may lack the memory for it: lower `memory` in [limits]"
            }
            Self::Wall { .. } => "`toolcell doctor` tries each wall on this machine",
            Self::Clone { source } => return clone_hint(errno(source)),
            Self::Step { stage, source, .. } => return step_hint(*stage, errno(source)),
            Self::Exec { source, .. } => return exec_hint(errno(source)).map(str::to_owned),
            _ => return None,
        };
        Some(hint.to_owned())
    }

    /// For `map_err` on the launcher's own system calls.
    pub(crate) fn supervise<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |source| Self::Supervise { action, source: source.into() }
    }
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

fn clone_hint(errno: Errno) -> Option<String> {
    let hint = match errno {
        Errno::EPERM | Errno::EACCES => {
            return Some(format!(
                "user namespaces are forbidden here. Docker needs a seccomp profile that allows \
                 them; the sysctl kernel.unprivileged_userns_clone, where it exists, must be 1; \
                 {APPARMOR}; a chroot cannot have them"
            ));
        }
        Errno::ENOSPC | Errno::EUSERS => {
            "namespaces are used up, switched off or nested too deeply: raise the sysctl \
             user.max_user_namespaces, or another user.max_*_namespaces"
        }
        Errno::EINVAL | Errno::ENOSYS => {
            "this kernel lacks a kind of namespace; a cell needs Linux 5.15 or later, which WSL2 \
             is and WSL1 is not"
        }
        Errno::EAGAIN => "too many processes are running: see `ulimit -u` and the pids cgroup",
        _ => return None,
    };
    Some(hint.to_owned())
}

fn step_hint(stage: Stage, errno: Errno) -> Option<String> {
    let hint = match (stage, errno) {
        (_, Errno::ENOSYS) => {
            "a cell needs Linux 5.15 or later, and no seccomp profile that hides its system calls"
        }
        // AppArmor lets the clone succeed, then withholds the new namespace's capabilities.
        (Stage::Namespaces, Errno::EPERM | Errno::EACCES) => {
            return Some(format!(
                "{APPARMOR}; Docker needs AppArmor and seccomp profiles that allow mounts, and \
                 its root needs CAP_SETFCAP"
            ));
        }
        (Stage::Layer, _) => {
            "copy-on-write needs a workspace that holds no other mount, and a state folder outside it \
             on a file system with extended attributes, such as ext4"
        }
        (Stage::Network, _) | (Stage::Namespaces, Errno::ENOSPC | Errno::EINVAL) => {
            return clone_hint(errno);
        }
        (Stage::Proc, Errno::EPERM) => {
            "parts of the host's /proc are masked; lift that with `--security-opt \
             systempaths=unconfined` in Docker or `--security-opt unmask=ALL` in Podman"
        }
        (Stage::Files, Errno::ELOOP) => "the path goes through a symbolic link: name the real one",
        (Stage::Files, Errno::ENOSPC) => "there are too many mounts: see the sysctl fs.mount-max",
        (Stage::Trace, Errno::EBUSY) => {
            "a process can have one seccomp listener, and a container manager or WSL's mirrored \
             networking has taken it: trace outside that"
        }
        (Stage::WorkingFolder, Errno::ENOENT) => "start in a folder that the cell has",
        _ => return None,
    };
    Some(hint.to_owned())
}

fn exec_hint(errno: Errno) -> Option<&'static str> {
    match errno {
        Errno::ENOENT => Some("the cell lacks the program, or the interpreter that it names"),
        Errno::EACCES => Some("it needs the executable bit, and a mount that allows execution"),
        Errno::E2BIG => Some(
            "Linux takes 128 KiB in one argument or variable, and a quarter of `ulimit -s` in \
             all: pass long text as a file, or on standard input",
        ),
        Errno::ENOEXEC => Some("it is neither a program for this machine nor a script with `#!`"),
        _ => None,
    }
}
