//! Reads the few settings that toolcell needs from a git config file, without running git.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// A file's settings in order, by their lower-case `section.key`; a subsection keeps its case.
#[derive(Debug, Default)]
pub(super) struct GitConfig(pub(super) Vec<(String, OsString)>);

impl GitConfig {
    pub(super) fn read(path: &Path) -> Self {
        Self::parse(&super::small_text(path).unwrap_or_default())
    }

    fn parse(text: &[u8]) -> Self {
        let (mut settings, mut section) = (Vec::new(), String::new());
        let mut lines =
            text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|byte| *byte == b'\n');
        while let Some(mut line) = lines.next().map(<[u8]>::trim_ascii) {
            if let Some(end) =
                line.iter().rposition(|byte| *byte == b']').filter(|_| line[0] == b'[')
            {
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
        Self(settings)
    }

    pub(super) fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a OsString> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value)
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
            b"# c\n[Core]\n\thooksPath = a b ; why\r\n[core] hookspath = \"c #\\\"\" d\\\ne\n[remote \"O\"]\nurl=x\n",
        );
        assert_eq!(config.all("core.hookspath").collect::<Vec<_>>(), ["a b", "c #\" de"]);
        assert_eq!(config.all("remote.O.url").collect::<Vec<_>>(), ["x"]);
    }
}
