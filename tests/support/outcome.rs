//! A finished command, and assertions on it that chain.

use std::fmt;
use std::process::ExitStatus;

/// What a command did. A failed assertion shows all of it.
pub(crate) struct Outcome {
    pub(super) command: String,
    pub(crate) status: ExitStatus,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

impl Outcome {
    /// Standard output without its final newline.
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    #[track_caller]
    pub(crate) fn succeeds(&self) -> &Self {
        self.exits(0)
    }

    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit code {code}\n{self}");
        self
    }

    /// Standard output is exactly `expected`.
    #[track_caller]
    pub(crate) fn prints(&self, expected: &str) -> &Self {
        assert!(self.stdout == expected.as_bytes(), "expected stdout {expected:?}\n{self}");
        self
    }

    /// Standard output holds `phrase`.
    #[track_caller]
    pub(crate) fn shows(&self, phrase: &str) -> &Self {
        assert!(holds(&self.stdout, phrase), "expected {phrase:?} on stdout\n{self}");
        self
    }

    /// Standard error holds `phrase`.
    #[track_caller]
    pub(crate) fn says(&self, phrase: &str) -> &Self {
        assert!(holds(&self.stderr, phrase), "expected {phrase:?} on stderr\n{self}");
        self
    }

    /// Neither stream holds `phrase`.
    #[track_caller]
    pub(crate) fn omits(&self, phrase: &str) -> &Self {
        let found = holds(&self.stdout, phrase) || holds(&self.stderr, phrase);
        assert!(!found, "did not expect {phrase:?}\n{self}");
        self
    }
}

pub(super) fn holds(bytes: &[u8], phrase: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(phrase)
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4096;
        writeln!(f, "$ {}\n{}", self.command, self.status)?;
        for (name, bytes) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let head = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
            writeln!(f, "--- {name}, {} bytes\n{head}", bytes.len())?;
        }
        Ok(())
    }
}
