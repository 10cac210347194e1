//! A project that downloads.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::{Outcome, Project, User, settings};

pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

impl Project {
    /// Lets it reach conda-forge as this machine does.
    pub(crate) fn reaching_conda(mut self) -> Self {
        for (name, mut value) in settings::for_conda() {
            if name.ends_with("ARC") {
                // The caller's home may be closed to the project's user.
                self.write(self.outside(&format!("{name}.yml")), self.read(&value));
                value = self.outside(&format!("{name}.yml")).into();
            }
            self.variables.push((name, value));
        }
        self
    }

    /// Gives it the cache that outlasts the tests. Not for a test that runs `gc`, or as root.
    pub(crate) fn sharing_downloads(self) -> Self {
        let shared = concat!(env!("CARGO_TARGET_TMPDIR"), "/downloads");
        fs::create_dir_all(shared).unwrap();
        self.link(self.cache(), shared);
        self
    }

    pub(crate) fn cache(&self) -> PathBuf {
        Path::new(&self.home()).join("cache")
    }

    /// Writes the user's `config.toml`.
    pub(crate) fn configure(&self, text: &str) {
        self.write(format!("{}/config/config.toml", self.home()), text);
    }

    /// The same manifest and lock in another folder, with an empty store and cache.
    pub(crate) fn checked_out_by(&self, user: User) -> Self {
        let other = Self::placed(user, "/var/tmp", "another-checkout");
        for file in ["toolcell.toml", "toolcell.lock"] {
            other.write(file, self.read(file));
        }
        other
    }

    /// Asserts that `build --locked` gives the digest that `original` has.
    #[track_caller]
    pub(crate) fn rebuilds(&self, original: &Self) {
        assert_eq!(self.toolcell("build --locked").succeeds().text(), original.digest());
    }

    /// Runs `toolcell` with `words`, which must fail and leave manifest, lock and store alone.
    #[track_caller]
    pub(crate) fn fails_cleanly(&self, words: &str) -> Outcome {
        let state = || {
            let texts =
                ["toolcell.toml", "toolcell.lock"].map(|file| fs::read(self.path(file)).ok());
            let folders = ["store/objects", "store/trees", "store/closures", "cache/tmp"];
            let entries = folders
                .into_iter()
                .flat_map(|folder| WalkDir::new(Path::new(&self.home()).join(folder)));
            let files = entries.flatten().filter(|entry| !entry.file_type().is_dir());
            (texts, files.map(walkdir::DirEntry::into_path).collect::<BTreeSet<_>>())
        };
        let (before, outcome) = (state(), self.toolcell(words));
        outcome.exits(3).says("hint: ");
        assert!(state() == before, "the failure left a trace\n{outcome}");
        outcome
    }
}
