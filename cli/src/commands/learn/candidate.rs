//! The manifest with some lines added, built but not saved, to see what they bring.

use std::collections::BTreeSet;
use std::path::Path;

use toolcell_builder::{
    Builder, Closure, Contents, Edit, Manifest, Name, Pinned, Request, Store, TOOLS, Update,
};
use toolcell_executor::{Act, View};
use tracing::subscriber::{NoSubscriber, with_default};

use super::line::Line;
use super::record::Need;
use super::work::Trace;
use crate::failure::{Cause, Failure};

/// What all candidates have in common.
pub(super) struct Workshop<'a> {
    pub(super) builder: &'a Builder,
    pub(super) store: Store,
    /// The manifest as it is.
    pub(super) edit: Edit,
    pub(super) trace: &'a Trace,
}

pub(super) struct Candidate<'a> {
    workshop: &'a Workshop<'a>,
    /// Sorted by entry, each entry once.
    pub(super) lines: Vec<Line>,
    pub(super) edit: Edit,
    pub(super) manifest: Manifest,
    pub(super) contents: Contents,
    pinned: Pinned,
    view: View,
    _closure: Closure,
}

fn merge(lines: &mut Vec<Line>, line: Line) {
    match lines.binary_search_by(|other| other.entry.cmp(&line.entry)) {
        Ok(at) => lines[at].features.extend(line.features),
        Err(at) => lines.insert(at, line),
    }
}

/// Pins `base` with `lines`, to which it adds the tools that their scripts and recipes insist on.
pub(super) fn pin(
    builder: &Builder,
    base: &Edit,
    lines: &mut Vec<Line>,
) -> Result<(Edit, Manifest, Pinned), Failure> {
    let odd = || Failure::new(Cause::Fault, "its name has to be written into the manifest by hand");
    loop {
        let mut edit = base.clone();
        for line in &*lines {
            edit.add(&line.addition().ok_or_else(odd)?, Path::new("/"));
        }
        let manifest = edit.manifest()?;
        // Most candidates are thrown away, and `--write` repeats the last one's warnings.
        match with_default(NoSubscriber::new(), || builder.pin(&manifest, &Update::Missing)) {
            Ok(pinned) => return Ok((edit, manifest, pinned)),
            Err(error) => {
                let is_new = |name: &Name| manifest.tools().all(|tool| tool != name);
                let name = error.undeclared_tool().cloned().filter(is_new).ok_or(error)?;
                merge(lines, Line::new(Request::Tool(name)));
            }
        }
    }
}

impl Workshop<'_> {
    pub(super) fn build(&self, mut lines: Vec<Line>) -> Result<Candidate<'_>, Failure> {
        let (edit, manifest, pinned) = pin(self.builder, &self.edit, &mut lines)?;
        let closure = self.builder.build(&manifest, &pinned)?;
        let view = View::of(closure.path()).map_err(Failure::io("open", closure.path()))?;
        let contents = pinned.contents();
        Ok(Candidate {
            workshop: self,
            lines,
            edit,
            manifest,
            contents,
            pinned,
            view,
            _closure: closure,
        })
    }
}

impl Candidate<'_> {
    pub(super) fn with(&self, more: impl IntoIterator<Item = Line>) -> Result<Self, Failure> {
        let mut lines = self.lines.clone();
        more.into_iter().for_each(|line| merge(&mut lines, line));
        self.workshop.build(lines)
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.view.find(path).is_some()
    }

    pub(super) fn holds_all_of(&self, other: &Self) -> bool {
        other
            .contents
            .parts
            .iter()
            .all(|part| self.has(part.path.as_path()) || !other.has(part.path.as_path()))
    }

    /// Whether a cell of this candidate has what the work used.
    pub(super) fn meets(&self, need: &Need) -> bool {
        let is_by_name =
            need.act == Act::Execute && self.workshop.trace.programs.is_on_path(&need.asked);
        if !is_by_name {
            return self.has(&need.asked);
        }
        // A helper is on no `PATH`, so only its own tool finds it.
        let is_helper = || {
            let owners = self.owners(&need.real);
            let is_owner = |caller: &Path| !self.owners(caller).is_disjoint(&owners);
            need.callers.iter().all(|caller| caller.as_deref().is_some_and(is_owner))
        };
        self.is_tool(need) || is_helper()
    }

    /// Whether the name by which the work used a file means that file on the cell's `PATH`.
    pub(super) fn is_tool(&self, need: &Need) -> bool {
        let tool = Path::new(TOOLS).join(need.asked.file_name().unwrap_or_default());
        // Only a closure has `/lib` in `/usr` for certain.
        let real = || self.view.find(&need.real);
        self.view.find(&tool).is_some_and(|tool| real().is_some_and(|real| real.path == tool.path))
    }

    /// The tools for whose sake the closure has the program at this real path.
    pub(super) fn owners(&self, program: &Path) -> BTreeSet<Name> {
        let explanations = self.pinned.explain(&program.to_string_lossy(), &self.workshop.store);
        let requests = explanations.iter().flat_map(|explanation| explanation.chains.keys());
        requests.filter_map(Request::as_tool).cloned().collect()
    }
}
