//! Keeps what is the host's owner's alone out of the data that packages bring.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::context::Context;
use super::language::matches_any;
use super::{Resolver, purpose};
use crate::error::Result;
use crate::layout::file_name;
use crate::lock::Origin;
use crate::manifest::Request;
use crate::ownership::{Files, text};

/// The names of settings, wherever they lie.
const SETTINGS: [&str; 7] = ["*.cfg", "*.cnf", "*.conf", "*.env", "*.ini", "*.properties", "*rc"];

/// A key such as `password` with a word for its value, a login in an address, or a private key.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"(?i:passw(?:or)?d|passphrase|secret|token|api[-_]?key|access[-_]?key|_auth|bindpw)";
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

/// Whether everyone may read the host's file, and enter the folders from `prefix` down to it.
fn is_public(path: &Path, prefix: &Path) -> bool {
    let allows = |path: &Path, bit| {
        path.symlink_metadata().ok().is_none_or(|it| it.permissions().mode() & bit != 0)
    };
    let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != prefix);
    allows(path, 0o004) && folders.all(|folder| allows(folder, 0o001))
}

fn is_setting(path: &Path) -> bool {
    path.iter().any(|name| ["conf", "config", "etc"].iter().any(|folder| name == *folder))
        || matches_any(&SETTINGS, file_name(path))
}

/// Whether the host's file at `path` is a setting that looks as if it held a login.
pub(super) fn is_login(path: &Path) -> bool {
    is_setting(path) && holds_a_login(&text(path))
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
        let is_all_private = files.prefix.is_some() && !is_public(&context.program.path, prefix);
        if !is_public(path, prefix) && !is_all_private {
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
