//! Plays the same random git commands in a cell and outside, over a history that changes sensitive
//! and hidden files.

use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::{Launch, Project, SOAK_VARIABLE};

const POLICY: &str = "[workspace]\nhide = ['.env', '/vault/']\n[env]\npass = ['GIT_*']";

/// The branches `a` and `b` each change files of their own, so no merge makes a state that is new.
const HISTORY: &str = "put() { mkdir -p $(dirname $1); echo $2 > $1; }; save() { git add -A; git commit -qm $1; }
    for f in .envrc .vscode/a .env vault/a svc/.claude/a plain; do put $f 0; done; save base
    git switch -qc a; put .envrc 1; put .env 1; put svc/.env 1; save a1
    put .envrc 22; chmod +x .envrc; rm .env; echo '# a' >> toolcell.toml; put plain a; save a2
    git switch -qc b main; rm -r .vscode; put vault/a 1; ln -s plain .exrc; save b1
    put .idea/x/y 1; put vault/b 1; put svc/.claude/a 1; put plain b; save b2
    git switch -q main; git init -q --bare .remote; echo .remote > .git/info/exclude; git remote add origin .remote";

const STATE: &str = "git for-each-ref; git rev-parse --symbolic-full-name HEAD; git ls-files -s; git status -s
    git config --local --list | sort
    find . -name .git -prune -o -name .remote -prune -o -type l -printf '%p %l\\n' -o -type f -printf '%p %m ' -exec cksum {} ';' | sort";

fn command() -> impl Strategy<Value = String> {
    let commits = ["main", "a", "b", "a~", "b~", "main~", "work", "HEAD~"];
    let templates = [
        "git switch -q @",
        "git checkout -q @",
        "git switch -qC work @",
        "git reset -q --hard @",
        "git merge -q --no-edit @ || git merge --abort",
        "git rebase -q @ || git rebase --abort",
        "git merge -q --no-edit -X ours @",
        "git branch -qu @",
        "git push -qfu origin HEAD",
        "git stash -qu",
        "git stash pop -q || git reset -q --hard",
        "git clean -qfd",
        "echo edit >> note",
        "echo edit >> note; git add -A; git commit -qm work",
        "git gc -q",
    ];
    (prop::sample::select(templates.to_vec()), prop::sample::select(commits.to_vec()))
        .prop_map(|(template, commit)| template.replace('@', commit))
}

fn prepared() -> Project {
    let mut project = Project::new();
    for name in ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"] {
        project.set(name, "2020-02-02T02:02:02Z");
    }
    project.write(project.outside("user/.gitconfig"), "[user]\nname = U\nemail = u@example.com");
    project.declare("bash git", POLICY);
    project.toolcell("lock").succeeds();
    project.host(&format!(
        "git init -qb main; git add -A; git commit -qm first; {HISTORY}; cp -a . ../start"
    ));
    project
}

#[test]
fn refs_index_tree_and_exit_codes_equal_those_outside() {
    let (inside, outside) = (prepared(), prepared());
    let cases = if std::env::var_os(SOAK_VARIABLE).is_some() { 1000 } else { 30 };
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 60, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let runs = prop::collection::vec(prop::collection::vec(command(), 1..6), 1..5);
    let result = runner.run(&runs, |runs| {
        for project in [&inside, &outside] {
            project.host("find . -mindepth 1 -delete; cp -a ../start/. .; git status; rm -rf $TOOLCELL_HOME/state/held");
        }
        for commands in runs {
            let script = commands.iter().fold(String::new(), |mut script, command| {
                writeln!(script, "{{ {command}; }} >&2; echo $?").unwrap();
                script
            });
            let (cell, host) = (inside.bash(&script), outside.program("bash").args(["-c", &script]).outcome());
            prop_assert_eq!(cell.text(), host.text(), "{}\n{}", cell, host);
            prop_assert_eq!(inside.host(STATE).text(), outside.host(STATE).text(), "{}", cell);
            prop_assert!(inside.held().is_empty(), "{}", cell);
        }
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}
