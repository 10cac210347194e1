//! Has a program of the closure write the index that an install script would have made.
//!
//! An index tells of all that a closure holds, so it is made again whenever that changes. The
//! commands are toolcell's: a lock names only the kind and the program.

use std::fmt;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::str::FromStr;

use crate::closure::{Item, Listing};
use crate::error::{IoContext, Result};
use crate::hash::Hash;
use crate::layout::ClosurePath;
use crate::progress::Progress;
use crate::resolve::{ResolveError, tree};
use crate::sandbox::Job;
use crate::selection::Selection;
use crate::source;
use crate::store::{Intake, Session, variables_in};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IndexKind {
    /// fontconfig's cache. Without it, every program that draws text first reads every font.
    Fonts,
    /// Graphviz's list of plug-ins. Without it, Graphviz has no layout and no format.
    Graphviz,
}

impl IndexKind {
    fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Fonts => &["--system-only"],
            Self::Graphviz => &["-c"],
        }
    }

    /// Whether its tools give the same results without it.
    pub(crate) fn is_cache(self) -> bool {
        self == Self::Fonts
    }

    /// Takes out of a written file what depends on the order in which a folder lists its files.
    fn normalize(self, file: &Path) -> Result<()> {
        const PLUG_IN: &str = "\nlibgvplugin_";
        if self == Self::Graphviz {
            let text = fs::read_to_string(file).doing("read", file)?;
            let mut blocks: Vec<_> = text.split(PLUG_IN).map(str::trim_end).collect();
            blocks[1..].sort_unstable();
            fs::write(file, blocks.join(PLUG_IN) + "\n").doing("write", file)?;
        }
        Ok(())
    }
}

/// What `program` adds to the folder `top` of the closure `world`.
pub(crate) fn make(
    kind: IndexKind,
    program: &ClosurePath,
    top: &ClosurePath,
    mut world: Listing,
    session: &Session,
) -> Result<Listing> {
    // Every project shares what is kept under this key, so it covers all that the program can see.
    let key = Hash::of_parts([format!("index {kind} {program} {top} {}", world.hash())]);
    if let Some(listing) = session.store.derived(key)? {
        return Ok(listing);
    }
    let _progress = Progress::start(format!("indexing {top}"), 1);
    // A writable copy of the folder takes its place.
    let (folder, old) = (session.scratch_folder()?, world.take_folder(top.as_path()));
    for (path, item) in old.items() {
        let copy = folder.path().join(path);
        match item {
            Item::File(blob) => {
                fs::read(session.store.object(blob)).and_then(|it| fs::write(&copy, it))
            }
            Item::Link(target) => symlink(target, &copy),
            Item::Folder(_) | Item::Sealed(_) => fs::create_dir(&copy),
        }
        .doing("write", &copy)?;
    }
    let root = session.scratch_root(&world)?;
    let argv =
        [program.to_string()].into_iter().chain(kind.arguments().iter().map(|it| (*it).into()));
    let mut job = Job::new(root.path(), folder.path(), argv.collect(), variables_in(root.path())?);
    job.folder.1 = top.as_path().into();
    let failed = |why| ResolveError::Index { program: program.clone(), why };
    let output = session.sandbox().run(&job).map_err(failed)?;
    if !output.succeeded {
        return Err(failed(output.last_words()).into());
    }
    let written = source::folder(folder.path());
    let is_new = |name: &std::ffi::OsString| !old.0.contains_key(name);
    let names: Vec<_> = written.names("/".as_ref())?.into_iter().filter(is_new).collect();
    // A link that the program has left could lead to any file of the host.
    for file in names.iter().map(|name| folder.path().join(name)).filter(|it| !it.is_symlink()) {
        kind.normalize(&file)?;
    }
    let mut new =
        tree::scan(&written, "/".as_ref(), &Selection::default(), Intake::Keep(session))?.listing;
    new.0.retain(|name, _| is_new(name));
    session.put_derived(key, &new).map(|()| new)
}

impl fmt::Display for IndexKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fonts => "fonts",
            Self::Graphviz => "graphviz",
        })
    }
}

impl FromStr for IndexKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = [Self::Fonts, Self::Graphviz].into_iter().find(|kind| kind.to_string() == text);
        known.ok_or_else(|| format!("toolcell knows no index `{text}`"))
    }
}

serde_as_text!(IndexKind);
