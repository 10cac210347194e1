//! The presets and the ready manifests in `toolsets/`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::audit::Audit;
use super::workshop::{Builds, REPOSITORY, Workshop};
use crate::support::Launch;

const NETWORK_CLIENTS: &[&str] =
    &["curl", "ftp", "nc", "rsync", "scp", "sftp", "socat", "ssh", "telnet", "wget"];

#[track_caller]
pub(super) fn assert_no_network_client(audit: &Audit) {
    for name in audit.tools.iter().chain(&audit.helpers) {
        let is_client = NETWORK_CLIENTS.contains(&name.as_str()) || name.starts_with("git-remote-");
        assert!(!is_client, "{name} is a network client");
    }
}

fn manifests_in(folder: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(Path::new(REPOSITORY).join(folder)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter_map(|name| Some(name.strip_suffix(".toml")?.to_owned())).collect()
}

fn toolset(name: &str) -> Workshop {
    let workshop = Workshop::with_tools(Builds::Debian, "", "");
    let text = workshop.project.read(format!("{REPOSITORY}/toolsets/{name}.toml"));
    workshop.project.write("toolcell.toml", text);
    assert_no_network_client(&workshop.audit());
    workshop
}

/// A new one needs a test here, or in `languages`.
#[test]
fn every_preset_and_toolset_has_a_test() {
    let presets = ["c", "go", "node", "python", "rust", "shell"];
    assert_eq!(manifests_in("builder/presets"), presets.map(String::from).into());
    let toolsets = ["git-make", "minimal", "python-coder", "reviewer"];
    assert_eq!(manifests_in("toolsets"), toolsets.map(String::from).into());
}

#[test]
fn the_shell_preset_runs_a_pipeline() {
    let workshop = Workshop::with_preset(Builds::Debian, "shell", "");
    assert_no_network_client(&workshop.audit());
    let script = r"mkdir notes; printf 'b\na\nb\n' > notes/one; cp notes/one notes/two
        find notes -type f | xargs cat | sort | uniq -c | awk '{ print $2, $1 }' | sed s/b/B/";
    workshop.compare(script).prints("a 2\nB 4\n");
}

#[test]
fn the_python_preset_runs_unit_tests() {
    let workshop = Workshop::with_preset(Builds::Debian, "python", "");
    assert_no_network_client(&workshop.audit());
    workshop.compare_job("python", "python3 -m unittest 2>&1 | tail -1").prints("OK\n");
}

#[test]
fn the_minimal_toolset_looks_around() {
    toolset("minimal").compare("echo hello > note; ls; cat note").prints("note\nhello\n");
}

#[test]
fn the_reviewer_reads_history_and_cannot_write() {
    let workshop = toolset("reviewer");
    let history = ". ./identity.sh; cd ..; git init -q; echo old > note; git add note
        git commit -qm first; echo new > note";
    workshop.outside(Some("git"), history).succeeds();
    let review = "cd ..; git log --format=%s; git diff | grep '^[-+][a-z]'; rg -c new note";
    workshop.compare(review).prints("first\n-old\n+new\n1\n");
    workshop.inside(None, "echo mine > ../note").exits(1).says("Read-only file system");
}

#[test]
fn the_python_coder_tests_in_a_venv_and_commits() {
    let workshop = toolset("python-coder");
    let script = "python3 -m venv env; env/bin/python -m unittest 2>&1 | tail -1
        git init -q; git add test_sums.py
        git -c user.name=A -c user.email=a@example.com commit -qm test; git ls-tree HEAD";
    workshop.compare_job("python", script).shows("OK\n").shows("test_sums.py");
}

#[test]
fn git_and_make_build_a_release() {
    let workshop = toolset("git-make");
    let script = r". ./identity.sh; git init -q; git add .; git commit -qm first; git tag v1
        printf 'VERSION:\n\tgit describe --tags > $@\n' > Makefile; make; make; cat VERSION";
    workshop.compare_job("git", script).shows("is up to date.\nv1\n");
}

#[test]
fn a_helper_cannot_be_called_by_name() {
    let workshop = Workshop::with_tools(Builds::Debian, "bash gcc", "");
    let helpers = workshop.audit().helpers;
    assert!(helpers.contains("cc1"), "{helpers:?}");
    for name in ["as", "cc1", "collect2", "ld"] {
        workshop.inside(None, &format!("command -v {name}")).exits(1);
        workshop.toolcell("run --trust --").arg(name).outcome().exits(127);
    }
}
