//! Where an entry comes from.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ManifestError;
use crate::layout::{self, PROJECT};

/// What supplies libc and every `"*"`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Base {
    /// The files of the machine that locks.
    Host,
}

impl fmt::Display for Base {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("host")
    }
}

/// A source as the manifest spells it, before its paths are anchored.
#[derive(Debug, Clone)]
pub(super) enum WrittenProvider {
    Base,
    Path(String),
}

impl FromStr for WrittenProvider {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "*" => Ok(Self::Base),
            Some(("path", path)) if !path.is_empty() && !path.contains('\0') => {
                Ok(Self::Path(path.to_owned()))
            }
            Some(("path", _)) => Err("`path:` must be followed by a path".into()),
            Some((source, _)) => Err(format!("unknown source `{source}`, expected `path`")),
            None => Err(format!("`{text}` is not a source: write \"*\" or \"path:FILE\"")),
        }
    }
}

impl WrittenProvider {
    pub(super) fn anchored(self, folder: &Path) -> Result<Provider, ManifestError> {
        Ok(match self {
            Self::Base => Provider::Base,
            Self::Path(written) if written.starts_with(['/', '~']) => {
                Provider::Host { path: expand(&written, folder)?, written }
            }
            Self::Path(written) => Provider::Project(ProjectPath::new(folder, written.as_ref())),
        })
    }
}

/// Makes a written path absolute: `~` is the user's home, and a relative one starts at `folder`.
pub(super) fn expand(written: &str, folder: &Path) -> Result<PathBuf, ManifestError> {
    let Some(rest) = written.strip_prefix('~') else { return Ok(folder.join(written)) };
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    match home {
        Some(home) if rest.is_empty() || rest.starts_with('/') => {
            Ok(home.join(rest.trim_start_matches('/')))
        }
        _ => Err(ManifestError::NoHome { path: written.to_owned() }),
    }
}

/// Where an entry comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Provider {
    Base,
    Host { written: String, path: PathBuf },
    Project(ProjectPath),
}

impl Provider {
    pub(super) fn describe(&self, manifest_folder: &Path) -> String {
        match self {
            Self::Base => "*".into(),
            Self::Host { written, .. } => format!("path:{written}"),
            Self::Project(ProjectPath { anchor, inner }) => {
                let anchor = layout::relative(manifest_folder, anchor);
                // Folders above the anchor are no part of the closure's path; `/./` marks the cut.
                let cut = if anchor.file_name().is_some() { "./" } else { "" };
                format!("path:{}{cut}{}", anchor.join("").display(), inner.display())
            }
        }
    }
}

/// A file of the project.
///
/// Its place in the closure comes from the written path alone, less any leading `..`, so it is
/// the same in every checkout and for every manifest that extends the declaring one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ProjectPath {
    /// The host folder that stands for `/opt/toolcell/project`.
    pub(crate) anchor: PathBuf,
    inner: PathBuf,
}

impl ProjectPath {
    fn new(folder: &Path, written: &Path) -> Self {
        let written = layout::tidy(written);
        let (up, inner): (Vec<_>, Vec<_>) =
            written.components().partition(|component| *component == Component::ParentDir);
        Self {
            anchor: layout::tidy(&folder.join(PathBuf::from_iter(up))),
            inner: PathBuf::from_iter(inner),
        }
    }

    pub(crate) fn on_disk(&self) -> PathBuf {
        self.anchor.join(&self.inner)
    }

    pub(crate) fn in_closure(&self) -> PathBuf {
        Path::new(PROJECT).join(&self.inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_path_does_not_depend_on_the_checkout() {
        for (declared_in, written, described, inner) in [
            ("/a/toolsets", "../scripts/x", "path:../scripts/x", "scripts/x"),
            ("/a/toolsets", "./bin/../x", "path:x", "x"),
            ("/a/toolsets/common", "bin/x", "path:common/./bin/x", "bin/x"),
        ] {
            let path = ProjectPath::new(declared_in.as_ref(), written.as_ref());
            assert_eq!(path.in_closure(), Path::new(PROJECT).join(inner));
            assert_eq!(Provider::Project(path).describe("/a/toolsets".as_ref()), described);
        }
    }
}
