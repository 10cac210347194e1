//! What went wrong, where, and what to do about it.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use crate::bounded;
use crate::depot::DepotError;
use crate::lock::LockError;
use crate::manifest::{ManifestError, Place};
use crate::resolve::{MissingTool, ResolveError};
use crate::share::ShareError;
use crate::store::StoreError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of this library. It displays as one line, which may hold any text of the user's.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    place: Option<Place>,
    chain: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Kind {
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Resolve(#[from] ResolveError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Depot(#[from] DepotError),
    #[error(transparent)]
    Share(#[from] ShareError),
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
}

impl Error {
    /// What would mend it.
    pub fn hint(&self) -> Option<String> {
        match &self.0.kind {
            Kind::Manifest(error) => error.hint(),
            Kind::Lock(error) => Some(error.hint()),
            Kind::Resolve(error) => Some(error.hint()),
            Kind::Store(error) => Some(error.hint()),
            Kind::Depot(error) => Some(error.hint()),
            Kind::Share(error) => Some(error.hint()),
            Kind::Io { source, .. } => io_hint(source).map(str::to_owned),
        }
    }

    /// The manifest line that it concerns.
    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    /// How the resolver came to the failing file, from the manifest's entry down.
    pub fn chain(&self) -> &[String] {
        &self.0.chain
    }

    /// Whether the lock is missing, damaged or behind its manifest, as opposed to unreadable.
    pub fn is_lock_mismatch(&self) -> bool {
        matches!(self.0.kind, Kind::Lock(_))
    }

    pub(crate) fn as_resolve_error(&self) -> Option<&ResolveError> {
        match &self.0.kind {
            Kind::Resolve(error) => Some(error),
            _ => None,
        }
    }

    pub(crate) fn into_resolve_error(self) -> Option<ResolveError> {
        match self.0.kind {
            Kind::Resolve(error) => Some(error),
            _ => None,
        }
    }

    /// The lines that the manifest lacks, if that is what is wrong.
    pub fn missing_tools(&self) -> &[MissingTool] {
        match &self.0.kind {
            Kind::Resolve(ResolveError::MissingTools(tools)) => tools,
            _ => &[],
        }
    }

    pub(crate) fn as_depot_error(&self) -> Option<&DepotError> {
        match &self.0.kind {
            Kind::Depot(error) => Some(error),
            _ => None,
        }
    }

    pub(crate) fn is_unsolvable(&self) -> bool {
        matches!(self.as_depot_error(), Some(DepotError::Unsolvable { .. }))
    }

    pub(crate) fn is_stale_lock(&self) -> bool {
        matches!(self.0.kind, Kind::Lock(LockError::Stale { .. }))
    }

    #[must_use]
    pub(crate) fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self
    }

    /// Adds the step that led to the ones already in the chain.
    #[must_use]
    pub(crate) fn through(mut self, step: impl fmt::Display) -> Self {
        self.0.chain.insert(0, step.to_string());
        self
    }
}

fn io_hint(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Some("free some space, perhaps with `toolcell gc`, and try again")
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            Some("check the path's permissions; TOOLCELL_HOME moves toolcell's own files")
        }
        io::ErrorKind::NotFound => Some("check the path's spelling"),
        _ if bounded::is_too_large(error) => Some("check that this is the file that is meant"),
        _ => None,
    }
}

impl<T: Into<Kind>> From<T> for Error {
    fn from(kind: T) -> Self {
        Self(Box::new(Details { kind: kind.into(), place: None, chain: Vec::new() }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.kind.fmt(f)
    }
}

impl std::error::Error for Error {}

/// Names the action and the path of a failed system call.
pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| Kind::Io { action, path: path.into(), source: error.into() }.into())
    }
}
