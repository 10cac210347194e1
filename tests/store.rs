//! The store: `verify`, and what closures share.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::support::{Launch, Project, as_each_user};

/// A project whose closure holds `/data/note`, and that closure's `/data`, open to damage.
fn built(project: Project) -> (Project, PathBuf) {
    project.write("data/note", "original");
    project.link("data/link", "note");
    project.declare("cat", "[files]\n'/data' = 'path:data'");
    let data = project.closure().join("data");
    project.toolcell("verify").succeeds();
    project.chmod(&data, 0o755);
    (project, data)
}

/// Keeps the size and the time, so that only the contents can give it away.
fn corrupt(project: &Project, data: &Path) {
    let note = data.join("note");
    let before = note.metadata().unwrap();
    project.chmod(&note, 0o644);
    project.write(&note, "0riginal");
    std::fs::File::open(&note).unwrap().set_modified(before.modified().unwrap()).unwrap();
    project.chmod(&note, before.mode());
}

#[track_caller]
fn found_and_repaired(name: &str, damage: fn(&Project, &Path)) {
    as_each_user(|user| {
        let (project, data) = built(Project::owned_by(user));
        damage(&project, &data);
        project.toolcell("verify").exits(1).shows(name);
        project.toolcell("verify --repair").succeeds();
        project.toolcell("verify").succeeds();
        project.cell(["cat", "/data/link"]).succeeds().prints("original");
    });
}

#[test]
fn a_changed_file_is_found_and_repaired() {
    found_and_repaired("data/note", corrupt);
}

#[test]
fn a_missing_file_is_found_and_repaired() {
    found_and_repaired("data/note", |project, data| project.remove(data.join("note")));
}

#[test]
fn an_added_file_is_found_and_repaired() {
    found_and_repaired("data/extra", |project, data| project.write(data.join("extra"), ""));
}

#[test]
fn a_changed_executable_bit_is_found_and_repaired() {
    found_and_repaired("data/note", |project, data| project.chmod(data.join("note"), 0o555));
}

#[test]
fn a_changed_link_is_found_and_repaired() {
    found_and_repaired("data/link", |project, data| {
        project.remove(data.join("link"));
        project.link(data.join("link"), "/etc/passwd");
    });
}

#[test]
fn repair_admits_what_it_cannot_restore() {
    let (project, data) = built(Project::new());
    corrupt(&project, &data);
    project.write("data/note", "moved on");
    project.toolcell("verify --repair").exits(1).shows("data/note");
}

#[test]
fn writing_to_a_source_does_not_reach_the_store() {
    let (project, _) = built(Project::new());
    project.write("data/note", "moved on");
    project.toolcell("verify").succeeds();
    project.remove("data");
    project.cell(["cat", "/data/note"]).prints("original");
}

#[test]
fn closures_share_their_files() {
    let project = Project::new();
    let inode_of_cat = |tools| {
        project.declare(tools, "");
        project.closure().join("usr/bin/cat").metadata().unwrap().ino()
    };
    assert_eq!(inode_of_cat("cat"), inode_of_cat("cat ls"));
}

#[test]
fn without_toolcell_home_it_follows_xdg() {
    let project = Project::with_tools("cat");
    let mut build = project.command("build --path");
    build
        .env_remove("TOOLCELL_HOME")
        .outcome()
        .shows(&project.outside("user/.local/share/toolcell"));
    let data = project.outside("xdg");
    build.env("XDG_DATA_HOME", &data).outcome().shows(&format!("{data}/toolcell"));
}

#[test]
fn what_a_power_cut_has_damaged_is_found_before_it_runs() {
    let (project, data) = built(Project::new());
    corrupt(&project, &data);
    project.cell(["cat", "/data/note"]).prints("0riginal");

    let mark = format!("{}/store/unsynced", project.home());
    project.remove(&mark);
    project.link(mark, "an earlier boot");
    project.cell(["cat", "/data/note"]).succeeds().prints("original").says("last shutdown");
    project.toolcell("verify").succeeds();
}
