//! Programs and libraries.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::elf::Kind;
use super::process::{Dependency, Object, Process};
use super::record::closure_path;
use super::{ResolveError, Resolver, existing, shebang};
use crate::closure::Listing;
use crate::disk;
use crate::error::{IoContext, Result};
use crate::layout::ClosurePath;
use crate::lock::{Content, Need, Reason};
use crate::manifest::{Name, Request, Want};
use crate::source::{Found, Source};
use crate::suggest::nearest;

/// Where glibc finds the locale that every cell's `LANG` names.
const LOCALES: [&str; 2] = ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"];

impl<'a> Resolver<'a> {
    /// Finds a tool's file.
    pub(super) fn locate(&self, name: &Name, want: &Want) -> Result<(Source, Found)> {
        let (source, path) = self.sources.of(want);
        if let Some(path) = path {
            return Ok((source.clone(), existing(&source, path)?));
        }
        let name = want.program.as_ref().unwrap_or(name);
        let is_executable =
            |on_disk: &Path| on_disk.metadata().is_ok_and(|m| m.permissions().mode() & 0o111 != 0);
        for folder in &self.sources.search_path {
            let found = source.find(&folder.join(name.as_ref()))?;
            if let Some(found) = found.filter(|found| found.file().is_some_and(is_executable)) {
                return Ok((source, found));
            }
        }
        let all = self
            .sources
            .search_path
            .iter()
            .filter_map(|folder| source.matching(&folder.join("*")).ok());
        let names = all.flatten().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        Err(ResolveError::NoProgram { name: name.clone(), nearest: nearest(name.as_ref(), names) }
            .into())
    }

    /// The links that led to a tool are left behind: they are names that nobody declared.
    pub(super) fn tool(&mut self, request: &Request, source: &Source, found: &Found) -> Result<()> {
        self.program(source, found, &Reason::declared(request)).map(drop)
    }

    /// Records a program with all that it needs to start, and returns its process.
    fn program(&mut self, source: &Source, found: &Found, reason: &Reason) -> Result<Process<'a>> {
        self.record.file(source, found, &found.path, reason)?;
        let mut process = match self.linker.elf(found)? {
            Some(elf) if elf.kind == Kind::Program => {
                Process::start(self.linker, source, found, elf)?
            }
            Some(_) => return Err(ResolveError::NotAProgram { path: found.path.clone() }.into()),
            None => {
                let interpreters = self.interpreters(source, found)?;
                self.record
                    .file(source, found, &found.path, reason)?
                    .traits
                    .needs
                    .extend(interpreters);
                Process::empty(self.linker, source)?
            }
        };
        self.record_loaded(&mut process, None)?;
        Ok(process)
    }

    /// The declared tools that start a script. None is ever granted for its sake.
    fn interpreters(&self, source: &Source, script: &Found) -> Result<BTreeMap<ClosurePath, Name>> {
        let path = || script.path.clone();
        let on_disk = script.file().unwrap_or(&script.path);
        let mut head = Vec::new();
        let read = |(file, _): (std::fs::File, _)| {
            file.take(shebang::HEAD_SIZE as u64).read_to_end(&mut head)
        };
        disk::open_exactly(on_disk).and_then(read).doing("read", on_disk)?;
        let paths = shebang::interpreters(&head)
            .map_err(|fault| ResolveError::Shebang { path: path(), fault })?;
        let paths = paths.ok_or_else(|| ResolveError::NotAProgram { path: path() })?;

        let tool_at = |at: PathBuf| {
            let sought = closure_path(&at)?;
            let name: Name = sought.name().parse().map_err(ResolveError::BadPath)?;
            if self.tools.contains_key(&name) {
                return Ok((sought, name));
            }
            // `#!/usr/bin/python3.11` is served by a `python3` that is the same file.
            let real = source.find(&at)?.map(|found| found.path);
            match self.tools.iter().find(|(_, program)| Some(*program) == real.as_ref()) {
                Some((tool, _)) => Ok((sought, tool.clone())),
                None => Err(ResolveError::UndeclaredInterpreter { script: path(), name }.into()),
            }
        };
        paths.into_iter().map(tool_at).collect()
    }

    pub(super) fn library(&mut self, request: &Request, name: &Name, want: &Want) -> Result<()> {
        let (source, path) = self.sources.of(want);
        if let Some(path) = path {
            let found = existing(&source, path)?;
            let not_a_library = || ResolveError::NotALibrary {
                path: found.path.clone(),
                platform: self.linker.platform,
            };
            self.linker.library(&found)?.ok_or_else(not_a_library)?;
        }
        let mut process = Process::empty(self.linker, &source)?;
        let object = process.search(name.as_ref())?;
        self.record_object(&object, &Reason::declared(request))?;
        process.open(&object.source, object.found, object.elf, &object.opened_as)?;
        self.record_loaded(&mut process, None)
    }

    /// Records what `process` has loaded since the last call. Objects that lie in `tree` are
    /// pinned by its hash already, and their needs count as the tree's.
    pub(super) fn record_loaded(
        &mut self,
        process: &mut Process<'_>,
        tree: Option<(&Path, &Listing)>,
    ) -> Result<()> {
        let tree_of = |path: &Path| {
            let (top, listing) = tree?;
            listing.get(path.strip_prefix(top).ok()?).map(|_| top)
        };
        for Dependency { of, need, object } in std::mem::take(&mut process.dependencies) {
            let reason = Reason::of(need, &closure_path(tree_of(&of).unwrap_or(&of))?);
            if tree_of(&object.found.path).is_none() {
                self.record_object(&object, &reason)?;
            }
        }
        Ok(())
    }

    fn record_object(&mut self, object: &Object, reason: &Reason) -> Result<()> {
        let Object { source, found, .. } = object;
        self.record.way(found, reason)?;
        self.record.file(source, found, &found.path, reason)?;
        if let Some(soname) = &object.cached_as {
            self.record.entry(
                &crate::layout::tidy(&object.opened_as),
                Content::Cached(soname.clone()),
                reason,
            )?;
        }
        if object.elf.is_glibc() {
            let reason = Reason::of(Need::Data, &closure_path(&found.path)?);
            for locale in LOCALES {
                if let Some(locale) = source.find(locale.as_ref())? {
                    self.data(source, &locale, &reason)?;
                }
            }
        }
        Ok(())
    }
}
