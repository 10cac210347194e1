//! A project that is a git repository of a user's.

use super::{Launch, Outcome, Project, User};

impl Project {
    /// A repository with one commit, which has a locked manifest of `tools` and `rest`.
    pub(crate) fn repository(user: User, tools: &str, rest: &str) -> Self {
        let project = Self::owned_by(user);
        let config = "[user]\nname = U\nemail = u@example.com\n[init]\ndefaultBranch = main\n";
        project.write(project.outside("user/.gitconfig"), config);
        project.declare(tools, rest);
        project.toolcell("lock").succeeds();
        project.host("git init -q; git add -A; git commit -qm first");
        project
    }

    /// Runs `script` outside any cell. Each of its commands must succeed.
    #[track_caller]
    pub(crate) fn host(&self, script: &str) -> Outcome {
        let outcome = self.program("bash").args(["-ec", script]).outcome();
        outcome.succeeds();
        outcome
    }

    /// Runs `script` in a cell. Each of its commands must succeed.
    #[track_caller]
    pub(crate) fn work(&self, script: &str) -> Outcome {
        let outcome = self.bash(&format!("set -e; {script}"));
        outcome.succeeds();
        outcome
    }

    /// The paths whose changes wait for `review`, sorted.
    #[track_caller]
    pub(crate) fn held(&self) -> Vec<String> {
        let report = self.toolcell("review --json").succeeds().json();
        let changes = report["changes"].as_array().into_iter().flatten();
        let mut paths: Vec<_> = changes.map(|it| it["path"].as_str().unwrap().to_owned()).collect();
        paths.sort();
        paths
    }

    /// Asserts that nothing is held, and that the host's git finds no change.
    #[track_caller]
    pub(crate) fn assert_clean(&self) {
        assert_eq!(self.held(), [""; 0]);
        self.host("git status --short").prints("");
    }
}
