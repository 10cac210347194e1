//! Keeps what is the host's owner's alone out of the data that packages bring.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use toolcell_policy::wildcard::matches_any;

use super::context::Context;
use super::{Resolver, purpose};
use crate::error::Result;
use crate::layout::file_name;
use crate::lock::Origin;
use crate::manifest::Request;
use crate::ownership::{Files, text};

/// The names of settings, wherever they lie.
const SETTINGS: [&str; 9] =
    ["*.cfg", "*.cnf", "*.conf", "*.env", "*.ini", "*.key", "*.pem", "*.properties", "*rc"];
/// Formats in which packages have much data too. Such a file is a setting if it lies at most
/// `NEAR_THE_TOP`, or by its name.
const STRUCTURED: [&str; 5] = ["*.json", "*.toml", "*.xml", "*.yaml", "*.yml"];
const NEAR_THE_TOP: usize = 2;
const OF_LOGINS: [&str; 4] = ["credentials*", "id_*", "secret*", "token*"];

/// A key such as `password` with a word for its value, a login in an address, or a private key.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"(?i:passw(?:or)?d|passphrase|[-_]pass|[-_]pwd|secret|token|(?:api|access|private|secret)[-_]?key|_auth|bindpw)";
    let value = r#"["']?\s*[=:>]\s*["']?(?<value>[^\s"'<$%{]+)["']?\s*(?:$|[<,;#])"#;
    Regex::new(&format!(r"{key}{value}|://[^/\s:@]+:[^/\s@]+@|PRIVATE KEY-"))
        .expect("a test uses it")
});
/// Values that tell nothing: switches, and the samples in Java's and OpenSSL's own settings.
const HARMLESS: [&str; 7] = ["changeit", "false", "no", "none", "pass:insta", "true", "yes"];

fn holds_a_login(text: &str) -> bool {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines.flat_map(|line| LOGIN.captures_iter(line)).any(|found| {
        found.name("value").is_none_or(|value| !HARMLESS.contains(&&*value.as_str().to_lowercase()))
    })
}

/// Who may read a file, from the fewest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Readers {
    Owner,
    Group,
    Everyone,
}

/// Who may read the host's `path`, and enter the folders from `prefix` down to it.
fn readers(path: &Path, prefix: &Path) -> Readers {
    let mode = |path: &Path| path.symlink_metadata().map_or(0o777, |it| it.permissions().mode());
    let folders = path.ancestors().skip(1).take_while(|folder| *folder != prefix);
    // A class's bit for entering lies two below its bit for reading.
    match folders.fold(mode(path), |bits, folder| bits & (mode(folder) << 2)) {
        bits if bits & 0o004 != 0 => Readers::Everyone,
        bits if bits & 0o040 != 0 => Readers::Group,
        _ => Readers::Owner,
    }
}

fn is_setting(path: &Path) -> bool {
    let name = file_name(path);
    let is_structured = matches_any(&STRUCTURED, name);
    path.iter().any(|name| ["conf", "config", "etc"].iter().any(|folder| name == *folder))
        || matches_any(&SETTINGS, name)
        || (is_structured && path.iter().count() <= NEAR_THE_TOP && !name.starts_with("package"))
        || ((is_structured || !name.contains('.')) && matches_any(&OF_LOGINS, name))
}

/// Whether the host's file at `path` is a setting that looks as if it held a login. Its prefix is
/// not known here, so it may lie near the top of one.
pub(super) fn is_login(path: &Path) -> bool {
    (is_setting(path) || is_setting(file_name(path).as_ref())) && holds_a_login(&text(path))
}

impl Resolver<'_> {
    /// Whether a file of the host stays out: not everyone may read it, or it is a setting that
    /// someone may have edited and that looks as if it held a login.
    pub(super) fn is_withheld(
        &mut self,
        context: &Context<'_>,
        files: &Files,
        path: &Path,
    ) -> Result<bool> {
        if !matches!(files.source.origin(path)?, Origin::Host(_)) || path.is_symlink() {
            return Ok(false);
        }
        let (prefix, rest) = purpose::split(files, path);
        // Under a strict umask nothing of an installation is public, and yet all of it is the tool.
        let usual = match (&files.prefix, context.program.path.parent()) {
            (Some(_), Some(bin)) => readers(bin, prefix),
            _ => Readers::Everyone,
        };
        if readers(path, prefix) < usual {
            return Ok(true);
        }
        let may_be_edited = match files.settings.get(path) {
            Some(sum) => !sum.fits(path),
            None => is_setting(rest) && (files.prefix.is_some() || !files.paths.contains(path)),
        };
        if !may_be_edited || !holds_a_login(&text(path)) {
            return Ok(false);
        }
        let mut requests = self.sources.setting.manifest.wants.keys();
        if !requests.any(|it| matches!(it, Request::File(at) if path.starts_with(at.as_path()))) {
            self.withheld.insert(path.into());
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_told_from_other_settings() {
        for line in [
            "password = hunter2",
            "//registry.example.com/:_authToken=abc",
            "AWS_SECRET_KEY=abc",
            "DB_PASS=abc",
            "<password>abc</password>",
            r#""api_key": "abc","#,
            "index-url = https://me:abc@example.com/simple",
            "-----BEGIN RSA PRIVATE KEY-----",
        ] {
            assert!(holds_a_login(line), "{line}");
        }
        for line in [
            "# password = secret",
            "challengePassword = A challenge password",
            "secret = pass:insta # pre-shared secret",
            "token = ${TOKEN}",
            "ask_password = False",
            "url = https://example.com:8443/a@b",
        ] {
            assert!(!holds_a_login(line), "{line}");
        }
    }
}
