use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::json;

use crate::failure::{Cause, Failure, near};
use crate::hold::{Entry, Held, Shelf};
use crate::output::{self, Format, quoted, some_of};
use crate::project::{Choice, Site};
use crate::review::{Report, Run, Runs, State, apply, apply_held, discard, undo};
use crate::workspace::links;

/// Show, apply or discard held changes, and what a run has changed in a `review` workspace
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("action").multiple(false))]
pub(super) struct Review {
    /// The id of a run or of held changes, which is needed when several wait; then files or folders, to take only those
    #[arg(value_name = "RUN|PATH")]
    words: Vec<OsString>,
    /// Make the changes; those that are held back only if they are named
    #[arg(long, group = "action")]
    apply: bool,
    /// Drop the changes; of an applied run, the copies of what it has replaced
    #[arg(long, group = "action")]
    discard: bool,
    /// Take back the last apply, or one that was interrupted; the run then waits again
    #[arg(long, group = "action")]
    undo: bool,
    #[command(flatten)]
    format: Format,
}

/// A run's id, and its state unless it is damaged.
type Listed = (String, Option<State>);

fn ids(runs: &[Listed], is_meant: impl Fn(Option<State>) -> bool) -> Vec<String> {
    runs.iter().filter(|(_, state)| is_meant(*state)).map(|(id, _)| id.clone()).collect()
}

fn is_interrupted(state: Option<State>) -> bool {
    matches!(state, Some(State::Applying | State::Undoing))
}

fn undo_hint(id: &str) -> String {
    format!("to take it back, run `toolcell review {id} --undo`")
}

impl Review {
    pub(super) fn execute(self, choice: &Choice) -> Result<(), Failure> {
        let site = choice.site()?;
        let (shelf, runs) = (Shelf::of(&site), Runs::of(&site)?);
        let (listed, held) = (runs.list(), shelf.waiting()?);
        let waiting = [ids(&listed, |it| it != Some(State::Applied)), held.clone()].concat();
        let wrong = |message: String| {
            let hint = if waiting.is_empty() {
                "runs wait where the manifest has `mode = \"review\"` under [workspace]".into()
            } else {
                format!("name one of these: {}", waiting.join(", "))
            };
            Err(Failure::new(Cause::Usage, message).hint(hint))
        };
        let mut known = listed.iter().map(|(id, _)| id).chain(&held);
        let named = self.words.first().and_then(|word| known.find(|id| word == id.as_str()));
        let words = &self.words[usize::from(named.is_some())..];
        let real = |word| {
            let path = site.here.join(word);
            // The changed file may be a link itself.
            let Some(name) = path.file_name() else { return links::real_path(&path) };
            Ok(links::real_path(&path.with_file_name(""))?.join(name))
        };
        let paths = words.iter().map(real).collect::<Result<Vec<_>, _>>()?;
        if self.undo && (!paths.is_empty() || named.is_some_and(|id| held.contains(id))) {
            let failure = Failure::new(Cause::Usage, "`--undo` takes back a whole apply of a run");
            return Err(failure.hint("name only the run, or nothing for the last one"));
        }
        let mut candidates =
            named.map_or_else(|| self.runs_meant(&runs, &listed, &paths), |id| vec![id.clone()]);
        if candidates.is_empty() && !self.undo {
            let has_one = |id: &&String| {
                paths.is_empty() || shelf.open(id).is_ok_and(|it| !picked(&it, &paths).is_empty())
            };
            candidates.extend(held.iter().filter(has_one).cloned());
        }
        match (&candidates[..], words.first()) {
            ([id], _) if held.contains(id) => {
                drop(runs);
                let runs = self.apply.then(|| Runs::make(&site)).transpose()?;
                self.review_held(&site, runs.as_ref(), shelf.open(id)?, &paths)
            }
            ([id], _) => {
                let run = runs.open(id)?;
                if self.apply || self.discard || self.undo {
                    return self.finish(&runs, run, &shelf, &paths);
                }
                self.show(runs, run, &paths)?;
                output::say(held.iter().map(|id| format!("changes to sensitive files wait too; to see them, run `toolcell review {id}`")));
                Ok(())
            }
            ([], Some(word)) => wrong(format!(
                "no run `{}` waits in this workspace, and none changes such a path",
                word.display()
            )),
            ([], None) if self.undo => {
                Err(Failure::new(Cause::Usage, "no apply can be undone in this workspace").hint(
                    "`toolcell gc` and `--discard` let go of what an applied run has replaced",
                ))
            }
            _ if !self.apply && !self.discard && !self.undo => {
                drop(runs);
                self.list(&listed, &held)
            }
            ([], None) => wrong("no run waits in this workspace".into()),
            _ => wrong("several runs wait in this workspace".into()),
        }
    }

    /// The runs that the command can mean when it names none. An interrupted one comes before all others.
    fn runs_meant(&self, runs: &Runs, listed: &[Listed], paths: &[PathBuf]) -> Vec<String> {
        let concerns =
            |id: &String| paths.is_empty() || runs.open(id).is_ok_and(|it| it.concerns(paths));
        let mut found = ids(listed, is_interrupted);
        found.retain(concerns);
        if found.is_empty() && self.undo {
            found.extend(ids(listed, |it| it == Some(State::Applied)).pop());
        } else if found.is_empty() {
            found = ids(listed, |it| it != Some(State::Applied));
            found.retain(concerns);
        }
        found
    }

    fn show(&self, runs: Runs, run: Run, paths: &[PathBuf]) -> Result<(), Failure> {
        let report = Report::of(&run, paths, true)?;
        let last = match run.state() {
            State::Waiting => format!("to finish run {}, add `--apply` or `--discard`", run.id),
            _ => format!("{}: {}", run.busy().message, run.busy().hint.unwrap_or_default()),
        };
        // The next run waits while they are open, and a pager may take its time.
        drop((run, runs));
        self.format.report(&report, || report.lines())?;
        output::say([last]);
        Ok(())
    }

    fn finish(
        &self,
        runs: &Runs,
        run: Run,
        shelf: &Shelf,
        paths: &[PathBuf],
    ) -> Result<(), Failure> {
        let id = run.id.clone();
        let done = |verb: &str| -> Vec<String> {
            let whole = paths.is_empty().then(|| format!("run {id}"));
            whole
                .into_iter()
                .chain(paths.iter().map(|it| near(it)))
                .map(|it| format!("{verb} {it}"))
                .collect()
        };
        let rest = format!("the rest of run {id} waits; to see it, run `toolcell review {id}`");
        if self.undo {
            let waiting = undo(runs, run, shelf)?;
            let line = format!("undid run {id}; its changes wait in {waiting}");
            return self.format.report(&json!({ "run": waiting }), || [line]);
        }
        if self.discard {
            let has_rest = discard(run, paths)?;
            self.format.report(&json!({ "run": id }), || done("discarded"))?;
            output::say(has_rest.then_some(rest));
            return Ok(());
        }
        let mut report = Report::of(&run, paths, false)?;
        let applied = apply(runs, run, shelf, paths)?;
        report.release(&applied.passed);
        self.format.report(&report, || report.held_back().chain(done("applied")))?;
        let held = "the changes to sensitive files are kept; to see them, run `toolcell review`";
        output::say(applied.is_held.then_some(held));
        output::say(applied.has_rest.then_some(rest));
        output::say(applied.record.as_deref().map(undo_hint));
        Ok(())
    }

    /// With `runs`, it applies them.
    fn review_held(
        &self,
        site: &Site,
        runs: Option<&Runs>,
        held: Held,
        paths: &[PathBuf],
    ) -> Result<(), Failure> {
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
        let record = match runs {
            Some(runs) => Some(apply_held(runs, &held, &entries)?),
            None => entries.iter().try_for_each(Held::discard).map(|()| None)?,
        };
        drop(held);
        let verb = if self.apply { "applied" } else { "discarded" };
        self.format
            .report(&report, || entries.iter().map(|it| format!("{verb} {}", near(it.path()))))?;
        output::say(record.as_deref().map(undo_hint));
        Ok(())
    }

    fn list(&self, listed: &[Listed], held: &[String]) -> Result<(), Failure> {
        let word = |state: Option<State>| match state {
            Some(State::Running) => "running",
            Some(State::Waiting) => "waiting",
            Some(State::Applying | State::Undoing) => "interrupted",
            Some(State::Applied) => "applied",
            None => "damaged",
        };
        let open = listed.iter().filter(|(_, state)| *state != Some(State::Applied));
        let rows =
            open.map(|(id, state)| (id, word(*state))).chain(held.iter().map(|id| (id, "held")));
        let rows: Vec<_> = rows.map(|(id, state)| [id.clone(), state.into()]).collect();
        let runs: Vec<_> =
            rows.iter().map(|[id, state]| json!({ "run": id, "state": state })).collect();
        let applied = ids(listed, |it| it == Some(State::Applied));
        if rows.is_empty() {
            output::say(["no run waits in this workspace, and no change is held"]);
        }
        if !applied.is_empty() {
            let names = some_of(applied.iter().rev().cloned());
            output::say([format!("applied, and kept for `--undo` until `toolcell gc`: {names}")]);
        }
        self.format.report(&json!({ "runs": runs, "applied": applied }), || output::table(rows))
    }
}

/// The changes at or below `paths`.
fn picked(held: &Held, paths: &[PathBuf]) -> Vec<Entry> {
    let mut entries = held.changes();
    entries.retain(|entry| paths.iter().any(|path| entry.path().starts_with(path)));
    entries
}
