//! Tries each new tool in a cell, and brings or names what it sought there and missed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::Resolver;
use super::context::Context;
use super::data::is_program;
use super::purpose::{self, Purpose};
use super::record::closure_path;
use crate::build::Supply;
use crate::error::Result;
use crate::layout::{TOOLS, file_name, is_soname, merged, tidy};
use crate::lock::Entries;
use crate::manifest::{Name, Request};
use crate::ownership::PackageId;
use crate::progress::Progress;
use crate::recipe::is_network_client;
use crate::sandbox::Lookup;
use crate::smoke::{self, Attempt};
use crate::source::{self, Source};

/// Each round gets a tool past one more thing that it stops at.
const MOST_ROUNDS: usize = 8;
/// What every cell supplies by itself.
const OF_THE_CELL: [&str; 6] = ["/dev", "/home/cell", "/opt/toolcell/job", "/proc", "/sys", "/tmp"];

impl<'linker> Resolver<'linker> {
    pub(super) fn try_tools(&mut self, mut tools: Vec<Context<'linker>>) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            if tools.is_empty() || self.missing.values().any(|it| it.is_required) {
                break;
            }
            let mut world = self.record.snapshot(&self.ownership)?;
            let mut before = world.clone();
            // A pin that differs is for the caller to explain, who will meet it too.
            if world.extend(self.sources.setting.pinned).is_err() {
                break;
            }
            let tried = self.entries_to_try(&world, &mut tools);
            let (setting, session) = (self.sources.setting, self.record.session);
            let supply = Supply::of_manifest(setting.manifest, &session.store, setting.host_path);
            let root = session.scratch_root(&supply.listing(session, &tried, false)?)?;
            let names: Vec<_> = tools.iter().filter_map(|it| it.request.as_tool()).collect();
            let progress = Progress::start("trying the tools", names.len());
            let attempt =
                |name| smoke::attempt(name, root.path(), session).inspect(|_| progress.step());
            let attempts = names.into_par_iter().map(attempt).collect::<Result<Vec<_>>>()?;
            let (root, mut again) = (source::folder(root.path()), Vec::new());
            for (mut context, attempt) in tools.into_iter().zip(attempts) {
                let Some(attempt) = attempt else { continue };
                let uses = context.uses.len();
                for lookup in &attempt.lookups {
                    self.supply(&mut context, &root, lookup, &attempt)?;
                }
                self.settle(&mut context)?;
                let after = self.record.snapshot(&self.ownership)?;
                if std::mem::replace(&mut before, after) != before || context.uses.len() > uses {
                    again.push(context);
                }
            }
            tools = again;
        }
        Ok(())
    }

    /// What `tools` need in their cell. Those that would run something untrusted are taken out.
    fn entries_to_try(&self, world: &Entries, tools: &mut Vec<Context<'_>>) -> Entries {
        let setting = self.sources.setting;
        let mut unvouched = setting.manifest.needs_trust_to_run(world);
        unvouched.retain(|request| !setting.vouched.contains(request));
        let mut chosen = BTreeSet::new();
        tools.retain(|context| {
            let uses = context.uses.iter().cloned().map(Request::Tool);
            let groups = world.with_needs([context.request.clone()].into_iter().chain(uses));
            let groups: Vec<_> =
                groups.map(|it| it.is_disjoint(&unvouched).then_some(it)).collect();
            let may_run = groups[0].is_some();
            chosen.extend(groups.into_iter().flatten().flatten().filter(|_| may_run));
            may_run
        });
        world.needed_by(|request| chosen.contains(request))
    }

    /// Brings what the tool has looked up, if `root` lacks it and the tool's packages have it.
    fn supply(
        &mut self,
        context: &mut Context<'linker>,
        root: &Source,
        lookup: &Lookup,
        attempt: &Attempt,
    ) -> Result<()> {
        if OF_THE_CELL.iter().any(|own| lookup.path.starts_with(own)) {
            return Ok(());
        }
        if let Ok(Some(found)) = root.find(&lookup.path) {
            // The kernel opens a script's interpreter with no call to see.
            let script = context.source.find_file(&found.path)?.filter(|_| lookup.is_start);
            let lacks = |at: &PathBuf| matches!(root.find_file(at), Ok(None));
            if let Some(script) = script
                && super::tool::shebang_of(&script).is_ok_and(|all| all.iter().any(lacks))
            {
                let Context { request, source, program, .. } = &*context;
                self.require_interpreters(request, source, (&script, program))?;
            }
            return Ok(());
        }
        // The part of the way that exists may lead through links.
        let known = lookup.path.ancestors().find_map(|it| Some((it, root.find(it).ok()??)));
        let Some((start, found)) = known else { return Ok(()) };
        let path =
            merged(&tidy(&found.path.join(lookup.path.strip_prefix(start).unwrap_or(start))));
        let Ok(name) = file_name(&path).parse::<Name>() else { return Ok(()) };
        if path.parent() == Some(TOOLS.as_ref()) {
            return self.supply_tool(context, &name, attempt);
        }
        match self.reachable_owner(context, &path)? {
            Some(owner) => self.supply_file(context, &owner, (&path, lookup.is_start), attempt),
            None if lookup.is_start && path.parent().is_some_and(|it| it.ends_with("bin")) => {
                self.supply_tool_at(context, &path, attempt)
            }
            None => Ok(()),
        }
    }

    /// Deals with a program that the tool has sought on `PATH`.
    fn supply_tool(
        &mut self,
        context: &mut Context<'_>,
        name: &Name,
        attempt: &Attempt,
    ) -> Result<()> {
        let has_complained = attempt.complains_of(name.as_ref());
        // What a tool prints is no reason to grant it a network client.
        if has_complained && !attempt.succeeded && !is_network_client(name.as_ref()) {
            if self.declared_as(name.as_ref()).is_some() {
                return self.require(&context.request, &context.program, name);
            }
            if let Some(from) = self.offer(context, name)? {
                self.miss(&context.request, name.clone(), Some(from), true);
            }
            return Ok(());
        }
        // Many a tool looks for what it can do without.
        let usual = Path::new(context.base).join("bin").join(name.as_ref());
        let is_depended_on = self.reachable_owner(context, &usual)?.is_some();
        if has_complained
            || (is_depended_on && !attempt.succeeded)
            || self.declared_as(name.as_ref()).is_some()
        {
            self.suggest(context, name)?;
        }
        Ok(())
    }

    /// Deals with a program that the tool has tried to start by its path, and that is no helper.
    fn supply_tool_at(
        &mut self,
        context: &mut Context<'_>,
        path: &Path,
        attempt: &Attempt,
    ) -> Result<()> {
        let Ok(name) = file_name(path).parse::<Name>() else { return Ok(()) };
        match self.declared_as(name.as_ref()) {
            // A wrapper that seeks the real program would start itself for ever.
            Some(tool) if Some(&tool) == context.request.as_tool() => Ok(()),
            Some(tool) => self.depend(&context.program, closure_path(path)?, tool),
            None if !attempt.succeeded
                && !is_network_client(name.as_ref())
                && context.source.find_file(path)?.is_some() =>
            {
                let Context { request, source, program, .. } = &*context;
                self.require_at(request, source, program, path, false)
            }
            None => self.supply_tool(context, &name, attempt),
        }
    }

    /// Deals with a file of a package that the tool depends on.
    fn supply_file(
        &mut self,
        context: &mut Context<'linker>,
        owner: &PackageId,
        (path, is_start): (&Path, bool),
        attempt: &Attempt,
    ) -> Result<()> {
        let files = self.ownership.files(owner)?;
        let (Some(set), true) = (&context.packages, files.paths.contains(path)) else {
            return Ok(());
        };
        let (is_own, purpose) = (set.own.contains(owner), purpose::of(&files, path));
        if set.trims(&files, path) {
            return Ok(());
        }
        let Some(found) = context.source.find(path)? else { return Ok(()) };
        if purpose == Purpose::Program || is_program(&found)? {
            let is_needed = is_start || !attempt.succeeded;
            let may_help = is_own || purpose != Purpose::Program;
            if is_needed && !(may_help && self.package_helper(context, path)?) && is_start {
                self.supply_tool_at(context, path, attempt)?;
            }
            return Ok(());
        }
        if is_soname(file_name(path)) {
            return self.load_if_possible(context, path);
        }
        // A manual or a translation is only looked at, unless the tool has stopped for it.
        if purpose == Purpose::Unused && attempt.succeeded {
            return Ok(());
        }
        if let Purpose::Module(language) = purpose {
            self.use_language(context, Some(language))?;
        }
        let is_covered = context.packages.as_ref().is_some_and(|set| set.wants(&files, path));
        if !is_covered && !self.is_replaced(path) && !self.is_withheld(context, &files, path)? {
            self.package_file(context, &files, path)?;
        }
        self.use_packages(context, [owner.clone()])
    }
}
