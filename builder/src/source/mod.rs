//! A source is a read-only tree, laid out as the closure will be. The resolver knows no more of it.

mod folder;
mod walk;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use folder::{FolderTree, folder, host, project};
pub(crate) use walk::Found;

use crate::error::Result;
use crate::lock::Origin;
use crate::resolve::ResolveError;

/// What lies at a path of a source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Node {
    /// A regular file, whose bytes are at this link-free path of the machine.
    File(PathBuf),
    Folder,
    Link(PathBuf),
    /// A device, socket or FIFO, which no closure holds.
    Special,
}

/// One read-only tree. Paths are absolute, and no link lies before their last name.
pub(crate) trait SourceTree: Send + Sync {
    fn node(&self, path: &Path) -> Result<Option<Node>>;

    /// The entries of a folder; none if this tree has no such folder.
    fn children(&self, folder: &Path) -> Result<Vec<(OsString, Node)>>;

    /// How a lock names where `path` comes from.
    fn origin(&self, path: &Path) -> Result<Origin>;
}

/// Several trees seen as one.
#[derive(Clone, Default)]
pub(crate) struct Source {
    layers: Vec<Arc<dyn SourceTree>>,
}

impl Source {
    /// This source with `tree` laid over it.
    #[must_use]
    pub(crate) fn under(&self, tree: impl SourceTree + 'static) -> Self {
        let top: Arc<dyn SourceTree> = Arc::new(tree);
        Self { layers: [top].into_iter().chain(self.layers.iter().cloned()).collect() }
    }

    /// This source with its folder `from` shown at `to` as well.
    #[must_use]
    pub(crate) fn with_moved(&self, from: &Path, to: &Path) -> Self {
        self.under(Moved { source: self.clone(), from: from.into(), to: to.into() })
    }

    /// The topmost node, except that a link gives way to anything else: where `/bin` and
    /// `/usr/bin` are separate, one often links to its namesake in the other.
    fn topmost(&self, path: &Path) -> Result<Option<(&dyn SourceTree, Node)>> {
        let mut link = None;
        for layer in &self.layers {
            match layer.node(path)? {
                Some(node @ Node::Link(_)) => link = link.or(Some((&**layer, node))),
                Some(node) => return Ok(Some((&**layer, node))),
                None => {}
            }
        }
        Ok(link)
    }

    pub(crate) fn node(&self, path: &Path) -> Result<Option<Node>> {
        Ok(self.topmost(path)?.map(|(_, node)| node))
    }

    pub(crate) fn origin(&self, path: &Path) -> Result<Origin> {
        let (layer, _) =
            self.topmost(path)?.ok_or_else(|| ResolveError::NoFile { path: path.into() })?;
        layer.origin(path)
    }

    pub(crate) fn children(&self, folder: &Path) -> Result<BTreeMap<OsString, Node>> {
        let mut all = BTreeMap::new();
        for layer in &self.layers {
            for (name, node) in layer.children(folder)? {
                let replaces =
                    |old: &Node| matches!(old, Node::Link(_)) && !matches!(node, Node::Link(_));
                if all.get(&name).is_none_or(replaces) {
                    all.insert(name, node);
                }
            }
        }
        Ok(all)
    }
}

struct Moved {
    source: Source,
    from: PathBuf,
    to: PathBuf,
}

/// `path` with its prefix `old` replaced by `new`.
fn rebased(path: &Path, old: &Path, new: &Path) -> Option<PathBuf> {
    Some(new.iter().chain(path.strip_prefix(old).ok()?).collect())
}

impl SourceTree for Moved {
    fn node(&self, path: &Path) -> Result<Option<Node>> {
        match rebased(path, &self.to, &self.from) {
            Some(path) => self.source.node(&path),
            None => Ok(self.to.starts_with(path).then_some(Node::Folder)),
        }
    }

    fn children(&self, folder: &Path) -> Result<Vec<(OsString, Node)>> {
        let Some(folder) = rebased(folder, &self.to, &self.from) else { return Ok(Vec::new()) };
        Ok(self.source.children(&folder)?.into_iter().collect())
    }

    fn origin(&self, path: &Path) -> Result<Origin> {
        self.source.origin(&rebased(path, &self.to, &self.from).unwrap_or_else(|| path.into()))
    }
}
