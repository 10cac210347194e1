//! Data files and trees.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::elf::Kind;
use super::process::Process;
use super::record::closure_path;
use super::tree::{self, Scan};
use super::{ResolveError, Resolver, existing};
use crate::error::Result;
use crate::layout::{ClosurePath, PROJECT};
use crate::lock::{Content, Need, Reason, Tree};
use crate::manifest::{Request, Want};
use crate::selection::Selection;
use crate::source::{Found, Node, Source};
use crate::store::{Intake, Opened};

/// Where data goes, and how much of it.
pub(super) struct Placement<'a, 'linker> {
    pub(super) at: &'a Path,
    pub(super) selection: &'a Selection,
    /// The program that loads a tree's plug-ins, where that is known.
    pub(super) loaded_by: Option<&'a Process<'linker>>,
}

static EVERYTHING: Selection = Selection { only: BTreeSet::new(), exclude: BTreeSet::new() };

impl<'a> Placement<'a, '_> {
    fn whole(at: &'a Path) -> Self {
        Self { at, selection: &EVERYTHING, loaded_by: None }
    }
}

impl<'linker> Resolver<'linker> {
    pub(super) fn declared_data(
        &mut self,
        request: &Request,
        at: &ClosurePath,
        want: &Want,
    ) -> Result<()> {
        let reason = Reason::declared(request);
        let at = at.as_path();
        match self.sources.of(want) {
            (source, None) => self.data(&source, &existing(&source, at.into())?, &reason),
            (source, Some(path)) => {
                self.place(&source, &existing(&source, path)?, &Placement::whole(at), &reason)
            }
        }
    }

    /// Records a file or tree at its own path, with the links that lead to it.
    pub(super) fn data(&mut self, source: &Source, found: &Found, reason: &Reason) -> Result<()> {
        self.record.way(found, reason)?;
        self.place(source, found, &Placement::whole(&found.path), reason)
    }

    pub(super) fn place(
        &mut self,
        source: &Source,
        found: &Found,
        placement: &Placement<'_, 'linker>,
        reason: &Reason,
    ) -> Result<()> {
        if found.node == Node::Folder {
            return self.tree(source, &found.path, placement, reason);
        }
        if is_program(found)? {
            return Err(ResolveError::ProgramAsData { path: found.path.clone() }.into());
        }
        self.record.file(source, found, placement.at, reason)
    }

    fn tree(
        &mut self,
        source: &Source,
        top: &Path,
        placement: &Placement<'_, 'linker>,
        reason: &Reason,
    ) -> Result<()> {
        let Placement { at, selection, loaded_by } = *placement;
        let (origin, path) = (source.origin(top)?, closure_path(at)?);
        let known = self.record.entries.trees().find(|(entry, tree)| {
            entry.path == path && tree.origin == origin && tree.selection == *selection
        });
        if let Some((_, tree)) = known {
            return self.record.entry(at, Content::Tree(tree.clone()), reason);
        }
        let scan = tree::scan(source, top, selection, Intake::Keep(self.record.session))?;
        if let (Some(first), Some(request)) = (scan.programs.first(), reason.declaration()) {
            let count = scan.programs.len();
            tracing::warn!(
                "{request} leaves out {count} undeclared program(s), such as {}",
                first.display()
            );
        }
        let hash = self.record.session.put_tree(&scan.listing)?;
        let (files, size) = scan.listing.measure();
        self.record.entry(
            at,
            Content::Tree(Tree {
                origin,
                selection: selection.clone(),
                hash,
                files,
                size,
                merged: None,
            }),
            reason,
        )?;

        if top == at && !top.starts_with(PROJECT) {
            self.link_targets(source, at, &scan)?;
        }
        let source = if top == at { source.clone() } else { source.with_moved(top, at) };
        self.tree_libraries(&source, at, &scan, loaded_by)
    }

    /// Records the files outside a tree that its links lead to, as `/etc/ssl/certs` needs.
    /// Folders and files that not everyone may read are left behind: nobody asked for them.
    fn link_targets(&mut self, source: &Source, top: &Path, scan: &Scan) -> Result<()> {
        let reason = Reason::of(Need::Data, &closure_path(top)?);
        let is_public = |on_disk: &Path| {
            let allows =
                |path: &Path, bit| path.metadata().is_ok_and(|m| m.permissions().mode() & bit != 0);
            allows(on_disk, 0o004)
                && on_disk.ancestors().skip(1).all(|folder| allows(folder, 0o001))
        };
        for link in &scan.links {
            // A loop of links leads nowhere in the cell either.
            let Ok(Some(mut found)) = source.find_file(&top.join(link)) else { continue };
            let is_inside = found.path.starts_with(top);
            let is_kernels =
                ["/proc", "/sys", "/dev"].iter().any(|folder| found.path.starts_with(folder));
            if !is_inside
                && (is_kernels || !found.file().is_some_and(is_public) || is_program(&found)?)
            {
                continue;
            }
            found.links.retain(|(link, _)| !link.starts_with(top));
            found.detours.retain(|folder| !top.starts_with(folder));
            self.record.way(&found, &reason)?;
            if !is_inside {
                self.record.file(source, &found, &found.path, &reason)?;
            }
        }
        Ok(())
    }

    /// Records what the tree's plug-ins link to.
    fn tree_libraries(
        &mut self,
        source: &Source,
        top: &Path,
        scan: &Scan,
        loaded_by: Option<&Process<'linker>>,
    ) -> Result<()> {
        if scan.libraries.is_empty() {
            return Ok(());
        }
        let mut host =
            loaded_by.cloned().map_or_else(|| Process::empty(self.linker, source), Ok)?;
        let names =
            scan.libraries.iter().chain(&scan.links).filter_map(|path| path.file_name()?.to_str());
        host.preloaded = names.map(str::to_owned).collect();
        for library in &scan.libraries {
            let path = top.join(library);
            let found = existing(source, path.clone())?;
            if let Some(elf) = self.linker.library(&found)? {
                let mut process = host.clone();
                process.open(source, found, elf, &path)?;
                self.record_loaded(&mut process, Some((top, &scan.listing)))?;
            }
        }
        Ok(())
    }
}

fn is_program(found: &Found) -> Result<bool> {
    found.file().map_or(Ok(false), |on_disk| {
        Ok(tree::kind_of(&Opened::open(on_disk)?.file) == Kind::Program)
    })
}
