use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::json;

use crate::failure::{Cause, Failure, near};
use crate::hold::{Entry, Held, Shelf};
use crate::output::{self, Format, quoted};
use crate::project::{Choice, Site};
use crate::review::{Report, Run, apply};
use crate::workspace::links;

/// Show, apply or discard held changes, and what a run has changed in a `review` workspace
#[derive(Debug, clap::Args)]
pub(super) struct Review {
    /// The id of a run or of held changes, which is needed when several wait; then held files or their folders
    #[arg(value_name = "RUN|PATH")]
    words: Vec<OsString>,
    /// Make a run's changes except those that are held back, or the held changes that are named
    #[arg(long, conflicts_with = "discard")]
    apply: bool,
    /// Drop the changes
    #[arg(long)]
    discard: bool,
    #[command(flatten)]
    format: Format,
}

impl Review {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let site = choice.site()?;
        let shelf = Shelf::of(&site);
        let (runs, held) = (Run::waiting(&site), shelf.waiting()?);
        let waiting = [&runs[..], &held[..]].concat();
        let wrong = |message: String| {
            let hint = if waiting.is_empty() {
                "runs wait where the manifest has `mode = \"review\"` under [workspace]".into()
            } else {
                format!("name one of these: {}", waiting.join(", "))
            };
            Err(Failure::new(Cause::Usage, message).hint(hint))
        };
        let named =
            self.words.first().and_then(|word| waiting.iter().find(|id| word == id.as_str()));
        let words = &self.words[usize::from(named.is_some())..];
        let real = |word| {
            let path = site.here.join(word);
            // The held file may be a link itself.
            let Some(name) = path.file_name() else { return links::real_path(&path) };
            Ok(links::real_path(&path.with_file_name(""))?.join(name))
        };
        let paths = words.iter().map(real).collect::<Result<Vec<_>, _>>()?;
        let mut candidates = named.map_or(waiting.clone(), |id| vec![id.clone()]);
        if !paths.is_empty() {
            let has_one =
                |id: &String| shelf.open(id).is_ok_and(|it| !picked(&it, &paths).is_empty());
            candidates.retain(|id| held.contains(id) && has_one(id));
        } else if named.is_none() && (self.apply || self.discard) && !runs.is_empty() {
            candidates.clone_from(&runs);
        }
        match (&candidates[..], words.first()) {
            ([id], _) if held.contains(id) => self.review_held(&site, shelf.open(id)?, &paths),
            ([id], _) => self.review_run(&site, &shelf, id),
            ([], Some(word)) => wrong(format!(
                "no run `{}` waits in this workspace, and no such path is held",
                word.display()
            )),
            _ if !self.apply && !self.discard => self.list(&site, &candidates, &held),
            ([], None) => wrong("no run waits in this workspace".into()),
            _ => wrong("several runs wait in this workspace".into()),
        }
    }

    fn review_run(&self, site: &Site, shelf: &Shelf, id: &str) -> Result<(), Failure> {
        let run = Run::open(site, id)?.ok_or_else(|| {
            Failure::new(Cause::Finding, format!("run {id} is still running, or being reviewed"))
                .hint("wait until it ends")
        })?;
        if self.discard {
            run.discard()?;
            return self.format.report(&json!({ "run": id }), || [format!("discarded run {id}")]);
        }
        let mut report = Report::of(&run, !self.apply)?;
        if self.apply {
            let (harmless, is_waiting) = apply(run, shelf)?;
            report.release(&harmless);
            self.format
                .report(&report, || report.held_back().chain([format!("applied run {id}")]))?;
            output::say(is_waiting.then_some(
                "the changes to sensitive files are kept; to see them, run `toolcell review`",
            ));
            return Ok(());
        }
        self.format.report(&report, || report.lines())?;
        output::say([format!("to finish run {id}, add `--apply` or `--discard`")]);
        Ok(())
    }

    fn review_held(&self, site: &Site, held: Held, paths: &[PathBuf]) -> Result<(), Failure> {
        let mut entries = if paths.is_empty() { held.changes() } else { picked(&held, paths) };
        if let Some(path) =
            paths.iter().find(|path| !entries.iter().any(|it| it.path().starts_with(path)))
        {
            let failure =
                Failure::new(Cause::Usage, format!("no change to {} is held", near(path)));
            return Err(failure.hint("`toolcell review` shows what is"));
        }
        let example = entries.first().map(|it| quoted(&near(it.path()))).unwrap_or_default();
        if self.apply && paths.is_empty() {
            let failure = Failure::new(
                Cause::Usage,
                "a held change is applied only by its name, since the host may run what it says",
            );
            return Err(failure.hint(format!(
                "read it with `toolcell review`, then run `toolcell review --apply {example}`"
            )));
        }
        if self.apply {
            // Of several versions of a file, the one that cells see comes first.
            entries.dedup_by(|a, b| a.path() == b.path());
            entries.iter().try_for_each(Held::check)?;
        }
        let report = Report::of_held(held.id(), &site.workspace.root, &entries);
        if !self.apply && !self.discard {
            // Cells wait while it is open, and a pager may take its time.
            drop(held);
            self.format.report(&report, || report.lines())?;
            output::say([format!(
                "these are held; add `--apply {example}` for each that the host may have, or `--discard`"
            )]);
            return Ok(());
        }
        entries.iter().try_for_each(|entry| {
            if self.apply { held.apply(entry) } else { Held::discard(entry) }
        })?;
        drop(held);
        let verb = if self.apply { "applied" } else { "discarded" };
        self.format
            .report(&report, || entries.iter().map(|it| format!("{verb} {}", near(it.path()))))
    }

    fn list(&self, site: &Site, waiting: &[String], held: &[String]) -> Result<(), Failure> {
        let state = |id: &String| match (!held.contains(id)).then(|| Run::open(site, id)) {
            None => "held",
            Some(Ok(Some(_))) => "waiting",
            Some(Ok(None)) => "running",
            Some(Err(_)) => "damaged",
        };
        let rows: Vec<_> = waiting.iter().map(|id| [id.clone(), state(id).into()]).collect();
        let runs: Vec<_> =
            rows.iter().map(|[id, state]| json!({ "run": id, "state": state })).collect();
        if rows.is_empty() {
            output::say(["no run waits in this workspace, and no change is held"]);
        }
        self.format.report(&json!({ "runs": runs }), || output::table(rows))
    }
}

/// The changes at or below `paths`.
fn picked(held: &Held, paths: &[PathBuf]) -> Vec<Entry> {
    let mut entries = held.changes();
    entries.retain(|entry| paths.iter().any(|path| entry.path().starts_with(path)));
    entries
}
