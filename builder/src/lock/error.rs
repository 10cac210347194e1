//! How a lock can fail its manifest, its sources or itself.

use std::path::PathBuf;

use super::file::LARGEST_LOCK;
use super::wire::VERSION;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LockError {
    #[error("{} is not a toolcell lock", path.display())]
    Foreign { path: PathBuf },
    #[error("the lock {} is larger than {} MiB", path.display(), LARGEST_LOCK >> 20)]
    TooLarge { path: PathBuf },
    #[error("the lock {} has version {version}, and this toolcell reads {VERSION}", path.display())]
    Newer { path: PathBuf, version: u32 },
    #[error("the lock {} is damaged: {why}", path.display())]
    Damaged { path: PathBuf, why: String },
    #[error("the lock {} is out of date: {why}", path.display())]
    Stale { path: PathBuf, why: String },
    #[error("the lock pins {pinned}, but {wanted} needs another version, at {path}")]
    PinnedOtherwise { path: String, pinned: String, wanted: String, in_parent: Option<PathBuf> },
    #[error("{origin} is not what the lock pins, and the store has no copy of that")]
    SourceChanged { origin: String },
    #[error("cannot tell the package of {}: this machine no longer has it as it was pinned", path.display())]
    PackageUnknown { path: PathBuf },
}

impl LockError {
    pub(crate) fn hint(&self) -> String {
        match self {
            Self::Foreign { .. } => {
                "toolcell never overwrites it: move it, or rename the manifest".into()
            }
            Self::TooLarge { .. } => {
                "if that file is something else, move it; otherwise split the manifest".into()
            }
            Self::Newer { .. } => "upgrade toolcell".into(),
            Self::Damaged { .. } => {
                "restore it from version control, or pin afresh with `toolcell lock --update`"
                    .into()
            }
            Self::Stale { .. } => "run `toolcell lock`, and commit the result".into(),
            Self::PinnedOtherwise { in_parent: Some(parent), .. } => format!(
                "nothing was changed; to move the pins, run `toolcell lock --update -m {}`, then `toolcell lock --update`",
                parent.display()
            ),
            Self::PinnedOtherwise { .. } => {
                "nothing was changed; to move the pins, run `toolcell lock --update`".into()
            }
            Self::PackageUnknown { .. } => {
                "the bill would lack that package: export on the machine that has locked, or pin what is here now with `toolcell lock --update`".into()
            }
            Self::SourceChanged { .. } => {
                "to pin what is there now, run `toolcell lock --update`; to keep the pin, `toolcell import` or `pull` the closure".into()
            }
        }
    }
}
