//! The certificate authorities that this machine trusts. They are no part of any closure.

use std::path::{Path, PathBuf};
use std::{env, fs};

use memchr::memmem;

/// Debian's and most others', Fedora's, openSUSE's and Alpine's.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The system's, and those that `SSL_CERT_FILE` and `SSL_CERT_DIR` add, as PEM.
pub(super) fn of_machine() -> String {
    let system = SYSTEM_BUNDLES.into_iter().map(Path::new).find(|bundle| bundle.exists());
    let mut files: Vec<PathBuf> = system.iter().map(Into::into).collect();
    files.extend(env::var_os("SSL_CERT_FILE").map(Into::into));
    files.dedup();
    // The system's own folder holds its bundle again, in hundreds of files.
    let folders = env::var_os("SSL_CERT_DIR").unwrap_or_default();
    let folders = env::split_paths(&folders).filter(|it| system.and_then(Path::parent) != Some(it));
    files.extend(folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()));
    let mut pem = String::new();
    for text in files.iter().filter(|file| file.is_file()).flat_map(fs::read) {
        pem.extend(certificates_in(&text).flat_map(|certificate| [certificate, "\n"]));
    }
    pem
}

/// A file may hold a private key as well.
fn certificates_in(text: &[u8]) -> impl Iterator<Item = &str> {
    const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE-----";
    const END: &[u8] = b"-----END CERTIFICATE-----";
    memmem::find_iter(text, BEGIN).filter_map(|start| {
        let body = start + BEGIN.len();
        let end = body + memchr::memchr(b'-', &text[body..])?;
        str::from_utf8(text[end..].starts_with(END).then(|| &text[start..end + END.len()])?).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_taken() {
        let block = |kind| format!("-----BEGIN {kind}-----\nAA==\n-----END {kind}-----");
        let (certificate, key) = (block("CERTIFICATE"), block("PRIVATE KEY"));
        let text = format!("-----BEGIN CERTIFICATE-----\n{key}\n# note\n{certificate}\n{key}");
        assert_eq!(certificates_in(text.as_bytes()).collect::<Vec<_>>(), [certificate]);
    }
}
