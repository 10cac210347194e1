use std::io::{self, BufWriter, Write};
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use jiff::tz::TimeZone;

use crate::audit::{Filter, Keys, Part, Snapshot, describe};
use crate::dirs::Dirs;
use crate::failure::{Cause, Failure};
use crate::output::{self, Format, count};
use crate::project::Choice;

/// Show the audit log of all runs, or with -m and -w of one project's
#[derive(Debug, clap::Args)]
pub(super) struct Log {
    /// Check that no record was changed, removed or reordered, and print the last hash
    #[arg(long, conflicts_with_all = ["filters", "last"])]
    verify: bool,
    #[command(flatten)]
    filter: Filter,
    /// Only the last N of the records that match
    #[arg(long, value_name = "N")]
    last: Option<u64>,
    #[command(flatten)]
    format: Format,
}

impl Log {
    pub(super) fn execute(mut self, choice: &Choice) -> Result<(), Failure> {
        self.filter.manifest = choice.manifest.is_some().then(|| manifest(choice));
        self.filter.workspace = choice.workspace.as_deref().map(real);
        if self.verify && self.filter.follows_runs() {
            return Err(Failure::new(Cause::Usage, "`--verify` checks the whole log")
                .hint("leave out `-m` and `-w`"));
        }
        let snapshot = Snapshot::take(&Dirs::find(choice.offline)?)?;
        if self.verify { self.verify(&snapshot) } else { self.show(&snapshot.parts) }
    }

    fn verify(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let verdict = snapshot.verify()?;
        let mut lines: Vec<_> = verdict.findings.iter().map(ToString::to_string).collect();
        if lines.is_empty() {
            let expired = verdict.first_seq.filter(|first| *first > 1);
            let expired = expired.map(|first| format!("; those before {first} have expired"));
            let records = count(verdict.records.try_into().unwrap_or(usize::MAX), "record");
            lines.push(format!("intact: {records}{}", expired.unwrap_or_default()));
        }
        if let Some((seq, hash)) = verdict.last_seq.zip(verdict.last_hash) {
            lines.push(format!("last: record {seq}, hash {hash}"));
        }
        self.format.report(&verdict, || lines)?;
        if verdict.torn {
            output::say(["a writer was killed in the last line; the next run drops that line"]);
        }
        verdict.findings.first().map_or(Ok(()), |first| {
            Err(Failure::new(Cause::Finding, format!("the audit log is broken at {first}")).hint(
                "runs go on being logged; to start a new chain, move `audit` out of toolcell's state folder",
            ))
        })
    }

    fn show(mut self, parts: &[Part]) -> Result<(), Failure> {
        let (parts, mut surplus) = self.tail(parts)?;
        let (zone, mut is_empty) = (TimeZone::system(), true);
        let mut stdout = BufWriter::new(io::stdout().lock());
        for part in parts {
            let mut lines = part.lines()?;
            while let Some(line) = lines.read()? {
                let Some(keys) = keys(line.bytes) else {
                    // A torn line was never a record.
                    if line.bytes.ends_with(b"\n") {
                        let at = format!("{}:{}", part.path.display(), line.number);
                        tracing::warn!("{at} is no record; run `toolcell log --verify`");
                    }
                    continue;
                };
                if !self.filter.admits(&keys) {
                    continue;
                }
                if surplus > 0 {
                    surplus -= 1;
                    continue;
                }
                is_empty = false;
                let text = if self.format.json {
                    // This changes only a line that toolcell has not written.
                    output::safe_json(String::from_utf8_lossy(line.bytes).trim_end())
                } else {
                    describe(&keys, line.bytes, &zone)
                };
                if let Err(error) = writeln!(stdout, "{text}") {
                    return output::unwritten(error);
                }
            }
        }
        if is_empty {
            output::say([if parts.is_empty() {
                "nothing has run yet"
            } else {
                "no record matches"
            }]);
        }
        stdout.flush().or_else(output::unwritten)
    }

    /// For `--last`: the files to read, and how many of their matches to skip. Counting first keeps
    /// memory flat, whatever N is.
    fn tail<'a>(&self, parts: &'a [Part]) -> Result<(&'a [Part], u64), Failure> {
        let Some(last) = self.last else { return Ok((parts, 0)) };
        let (mut rest, mut matches) = (parts.len(), 0_u64);
        while rest > 0 && matches <= last {
            let from = if self.filter.follows_runs() { 0 } else { rest - 1 };
            let mut filter = self.filter.clone();
            for part in &parts[from..rest] {
                let mut lines = part.lines()?;
                while let Some(line) = lines.read()? {
                    matches += u64::from(keys(line.bytes).is_some_and(|it| filter.admits(&it)));
                }
            }
            rest = from;
        }
        Ok((&parts[rest..], matches.saturating_sub(last)))
    }
}

fn keys(line: &[u8]) -> Option<Keys<'_>> {
    serde_json::from_slice(line.strip_suffix(b"\n")?).ok()
}

/// The log outlasts projects, so the path need not exist.
fn real(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| path::absolute(path)).unwrap_or_else(|_| path.into())
}

/// A name that no toolset nearby has stands for every toolset of that name.
fn manifest(choice: &Choice) -> PathBuf {
    let (path, is_sought) = choice.relative_path();
    if !is_sought {
        return real(&path);
    }
    let here = env::current_dir().unwrap_or_default();
    let folders = here.ancestors().chain(choice.workspace.as_deref());
    let found = folders.map(|folder| folder.join(&path)).find(|file| file.exists());
    found.map_or(path, |file| real(&file))
}
