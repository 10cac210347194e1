//! `gc` frees what nothing needs, and loses nothing.

use std::path::PathBuf;

use walkdir::WalkDir;

use crate::support::{Launch, Project};

/// Builds the closure, then locks another in its place. Returns the first one's digest and folder.
fn superseded(project: &Project) -> (String, PathBuf) {
    let old = (project.digest(), project.closure());
    project.declare("true", "");
    project.digest();
    old
}

fn objects(project: &Project) -> usize {
    let entries = WalkDir::new(format!("{}/store/objects", project.home())).into_iter();
    entries.filter(|entry| entry.as_ref().unwrap().file_type().is_file()).count()
}

#[test]
fn it_removes_what_no_lock_names_and_keeps_what_one_does() {
    let project = Project::with_tools("jq");
    let (_, old) = superseded(&project);
    let current = project.closure();
    let mut elsewhere = project.command("gc");
    elsewhere.current_dir(project.outside("user")).outcome().succeeds();

    assert!(!old.exists() && current.exists());
    project.toolcell("verify").succeeds();
    let fresh = Project::with_tools("true");
    fresh.digest();
    assert_eq!(objects(&project), objects(&fresh));
}

#[test]
fn a_deleted_project_no_longer_holds_its_closure() {
    let project = Project::with_tools("jq");
    let closure = project.closure();
    project.remove("toolcell.toml");
    project.remove("toolcell.lock");
    project.toolcell("gc").succeeds();
    assert!(!closure.exists());
}

#[test]
fn dry_run_only_tells() {
    let project = Project::with_tools("jq");
    let (digest, old) = superseded(&project);
    let before = objects(&project);
    project.toolcell("gc --dry-run").succeeds().shows(&digest);
    assert!(old.exists());
    assert_eq!(objects(&project), before);
}

#[test]
fn it_keeps_a_running_closure_even_when_named() {
    let project = Project::with_tools("bash jq");
    let mut cell = project.bash_command("echo ready; read; jq -n 6*7").start();
    cell.wait_for("ready");
    let (digest, old) = superseded(&project);
    project.toolcell("gc").succeeds();
    project.toolcell(&format!("gc {digest}"));
    cell.send("\n").finish().succeeds().shows("42");

    project.toolcell("gc").succeeds();
    assert!(!old.exists());
}

#[test]
fn it_keeps_what_cannot_be_rebuilt_unless_named() {
    let project = Project::new();
    project.write("data", "the only copy");
    project.declare("", "[files]\n'/data' = 'path:data'");
    let (digest, old) = superseded(&project);
    project.write("data", "moved on");

    project.toolcell("gc").succeeds();
    assert_eq!(project.read(old.join("data")), "the only copy");
    project.toolcell(&format!("gc {digest}")).succeeds();
    assert!(!old.exists());
}

#[test]
fn a_name_that_is_no_digest_is_refused() {
    let project = Project::with_tools("true");
    project.digest();
    project.toolcell("gc sha256:../objects").exits(2);
    project.toolcell("verify").succeeds();
}
