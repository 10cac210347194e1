//! Which records `log` shows.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, ZonedDateTime};
use serde::Deserialize;
use serde_json::Value;

/// The keys that filters look at. They are loosely typed, since a later version may have written them.
#[derive(Deserialize)]
pub(crate) struct Keys<'a> {
    #[serde(borrow)]
    pub(super) time: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) run: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) event: Cow<'a, str>,
    #[serde(default)]
    decision: Value,
    #[serde(default)]
    outcome: Value,
    #[serde(default)]
    manifest: Value,
    #[serde(default)]
    workspace: Value,
}

#[derive(Debug, Clone, clap::Args)]
#[group(id = "filters")]
pub(crate) struct Filter {
    /// Only the run whose id starts with this
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only from this long ago (90s, 1h, 2d) or this local time (09:30, 2026-03-01T09:30)
    #[arg(long, value_name = "AGE|TIME", value_parser = |text: &str| moment(text, &ZonedDateTime::now()))]
    since: Option<Timestamp>,
    /// Only records of these kinds, such as start, end, network, rule, approval or wish
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    event: Vec<String>,
    /// Only what was denied, refused or killed
    #[arg(long)]
    denied: bool,
    /// How the manifest's path ends; an absolute one is the whole.
    #[arg(skip)]
    pub(crate) manifest: Option<PathBuf>,
    #[arg(skip)]
    pub(crate) workspace: Option<PathBuf>,
    /// The runs of that manifest and workspace that have started and not ended.
    #[arg(skip)]
    open_runs: HashSet<String>,
}

impl Filter {
    /// Whether it must see the log from its beginning: only a run's start names its project.
    pub(crate) fn follows_runs(&self) -> bool {
        self.manifest.is_some() || self.workspace.is_some()
    }

    pub(crate) fn admits(&mut self, keys: &Keys) -> bool {
        let is_denial = || {
            keys.decision == "deny"
                || keys.outcome == "refused"
                || matches!(&*keys.event, "kill" | "refuse")
        };
        (!self.follows_runs() || self.is_of_project(keys))
            && self.run.as_ref().is_none_or(|id| keys.run.starts_with(id))
            && (self.event.is_empty() || self.event.iter().any(|kind| *kind == keys.event))
            && (!self.denied || is_denial())
            && self.since.is_none_or(|since| !keys.time.parse().is_ok_and(|it| since > it))
    }

    fn is_of_project(&mut self, keys: &Keys) -> bool {
        let fits = |wanted: &Option<PathBuf>, found: &Value| {
            let found = Path::new(found.as_str().unwrap_or_default());
            wanted.as_ref().is_none_or(|wanted| found.ends_with(wanted))
        };
        match &*keys.event {
            "start"
                if fits(&self.manifest, &keys.manifest)
                    && fits(&self.workspace, &keys.workspace) =>
            {
                self.open_runs.insert(keys.run.to_string());
                true
            }
            "end" => self.open_runs.remove(&*keys.run),
            _ => self.open_runs.contains(&*keys.run),
        }
    }
}

fn moment(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let local = |time: DateTime| time.to_zoned_datetime(now.time_zone().clone()).ok();
    let ago = || now.checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    // `10` alone would pass for ten o'clock, and `09:30:00` for an age.
    let today = || local(now.date().to_datetime(text.parse::<Time>().ok()?));
    let zoned = || match text.parse() {
        Ok(time) => local(time),
        Err(_) if text.contains(':') => today(),
        Err(_) => ago(),
    };
    (text.parse().ok().or_else(|| Some(zoned()?.timestamp())))
        .ok_or_else(|| "give an age such as 1h or 2d, or a time such as 09:30 or 2026-03-01".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_ages_and_local_and_absolute_times() {
        let now = "2026-03-05T12:00+02:00[+02:00]".parse().unwrap();
        for (text, utc) in [
            ("90s", "05T09:58:30"),
            ("1h30m", "05T08:30:00"),
            ("2d", "03T10:00:00"),
            ("09:30", "05T07:30:00"),
            ("09:30:05", "05T07:30:05"),
            ("2026-03-02", "01T22:00:00"),
            ("2026-03-02 09:30", "02T07:30:00"),
            ("2026-03-02T09:30:00Z", "02T09:30:00"),
        ] {
            assert_eq!(moment(text, &now).unwrap().to_string(), format!("2026-03-{utc}Z"));
        }
        assert!(moment("10", &now).is_err() && moment("soon", &now).is_err());
    }
}
