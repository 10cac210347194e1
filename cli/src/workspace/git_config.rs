//! Reads the few settings that toolcell needs from a git config file, without running git.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;

const MOST_FILES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct GitConfig {
    /// By their lower-case `section.key`; a subsection keeps its case.
    settings: Vec<(String, OsString)>,
    pub(super) files: Vec<PathBuf>,
}

/// A path as git reads it: `~` is the home folder, and a relative one starts at `folder`.
pub(super) fn expand(value: &OsStr, folder: &Path) -> PathBuf {
    let in_home = Path::new(value).strip_prefix("~").ok().zip(std::env::home_dir());
    in_home.map_or_else(|| folder.join(value), |(inner, home)| home.join(inner))
}

/// Where the `[section "name"]` that starts a line ends.
fn header_end(line: &[u8]) -> Option<usize> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    line.strip_prefix(b"[")?;
    line.iter().position(|&byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        byte == b']' && !is_quoted
    })
}

impl GitConfig {
    /// Reads a file and all that it includes, under whatever condition.
    pub(super) fn read(path: &Path) -> Self {
        let (mut all, mut pending) = (Self::default(), vec![path.to_owned()]);
        while let Some(path) = pending.pop().filter(|_| all.files.len() < MOST_FILES) {
            let settings = Self::parse(&super::small_text(&path).unwrap_or_default()).settings;
            for (key, value) in &settings {
                if key == "include.path"
                    || (key.starts_with("includeif.") && key.rsplit('.').next() == Some("path"))
                {
                    let included = fs::canonicalize(expand(value, &path.with_file_name("")));
                    pending.extend(included.ok().filter(|included| !all.files.contains(included)));
                }
            }
            all.settings.extend(settings);
            all.files.push(path);
        }
        all
    }

    /// Reads a file as git would in the repository whose folder is `git_folder`. Of the conditions
    /// on an include, only `gitdir` can hold.
    pub(super) fn read_for(path: &Path, git_folder: Option<&Path>) -> Self {
        let mut all = Self::default();
        all.include(path, git_folder);
        all
    }

    fn include(&mut self, path: &Path, git_folder: Option<&Path>) {
        self.files.push(path.into());
        let folder = path.with_file_name("");
        let holds = |pattern: &str| {
            let pattern = if pattern.starts_with(['~', '.', '/']) {
                expand(pattern.as_ref(), &folder)
            } else {
                Path::new("**").join(pattern)
            };
            let mut builder = GitignoreBuilder::new("");
            let matcher = builder
                .add_line(None, &pattern.to_string_lossy().replace("/./", "/"))
                .ok()?
                .build()
                .ok()?;
            Some(
                matcher
                    .matched_path_or_any_parents(git_folder?.strip_prefix("/").ok()?, true)
                    .is_ignore(),
            )
        };
        for (key, value) in Self::parse(&super::small_text(path).unwrap_or_default()).settings {
            let condition = key
                .strip_prefix("includeif.gitdir")
                .and_then(|rest| rest.split_once(':')?.1.strip_suffix(".path"));
            if (key == "include.path" || condition.and_then(holds) == Some(true))
                && self.files.len() < MOST_FILES
            {
                self.include(&expand(&value, &folder), git_folder);
            }
            self.settings.push((key, value));
        }
    }

    fn parse(text: &[u8]) -> Self {
        let (mut settings, mut section) = (Vec::new(), String::new());
        let mut lines =
            text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|byte| *byte == b'\n');
        while let Some(mut line) = lines.next().map(<[u8]>::trim_ascii) {
            if let Some(end) = header_end(line) {
                let header = String::from_utf8_lossy(&line[1..end]);
                section = match header.split_once(char::is_whitespace) {
                    Some((name, sub)) => {
                        format!("{}.{}", name.to_lowercase(), sub.trim().trim_matches('"'))
                    }
                    None => header.to_lowercase(),
                };
                line = line[end + 1..].trim_ascii();
            }
            if let Some(at) =
                line.iter().position(|byte| *byte == b'=').filter(|_| line[0].is_ascii_alphabetic())
            {
                let key = String::from_utf8_lossy(line[..at].trim_ascii()).to_lowercase();
                settings.push((
                    format!("{section}.{key}"),
                    value(line[at + 1..].trim_ascii(), &mut lines),
                ));
            }
        }
        Self { settings, files: Vec::new() }
    }

    pub(super) fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a OsString> {
        self.settings.iter().filter(move |(name, _)| name == key).map(|(_, value)| value)
    }
}

fn value<'a>(first: &'a [u8], more: &mut impl Iterator<Item = &'a [u8]>) -> OsString {
    let (mut value, mut is_quoted, mut settled) = (Vec::new(), false, 0);
    let mut bytes = first.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'#' | b';' if !is_quoted => break,
            b'\\' => match bytes.next() {
                Some(b'n') => value.push(b'\n'),
                Some(b't') => value.push(b'\t'),
                Some(&other) => value.push(other),
                None => bytes = more.next().unwrap_or_default().trim_ascii_end().iter(),
            },
            _ => value.push(byte),
        }
        if is_quoted || !byte.is_ascii_whitespace() {
            settled = value.len();
        }
    }
    value.truncate(settled);
    OsString::from_vec(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_gits_syntax() {
        let config = GitConfig::parse(
            b"# c\n[Core] # [x]\n\thooksPath = a b ; why\r\n[core] hookspath = \"c #\\\"\" d\\\ne\n[remote \"O\"]\nurl=x\n",
        );
        assert_eq!(config.all("core.hookspath").collect::<Vec<_>>(), ["a b", "c #\" de"]);
        assert_eq!(config.all("remote.O.url").collect::<Vec<_>>(), ["x"]);
    }
}
