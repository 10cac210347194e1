//! `[mounts]`.

use crate::support::Project;

/// A project with the given `[mounts]`, and a folder `~/shelf` that holds `book` and `inner/page`.
fn project(mounts: &str) -> Project {
    let project = Project::new();
    project.write(project.outside("user/shelf/book"), "book");
    project.write(project.outside("user/shelf/inner/page"), "page");
    project.declare("bash cat", &format!("[mounts]\n{mounts}"));
    project
}

#[test]
fn a_mount_is_read_only_unless_it_says_otherwise() {
    let project = project("'/data' = { from = '~/shelf' }");
    project.bash("cat /data/book; : > /data/book").exits(1).prints("book").says("Read-only");
}

#[test]
fn a_writable_mount_changes_the_host() {
    let project = project("'/data' = { from = '~/shelf', mode = 'write' }");
    project.bash("printf new > /data/book").succeeds();
    assert_eq!(project.read(project.outside("user/shelf/book")), "new");
}

#[test]
fn a_single_file_can_be_mounted_among_the_closures() {
    let project = project("'/usr/share/deep/book' = { from = '~/shelf/book' }");
    project.cell(["cat", "/usr/share/deep/book"]).succeeds().prints("book");
}

#[test]
fn a_relative_source_starts_at_the_manifest() {
    let project = project("'/data' = { from = 'assets' }");
    project.write("assets/logo", "logo");
    project.cell(["cat", "/data/logo"]).succeeds().prints("logo");
}

#[test]
fn a_missing_source_stops_the_run() {
    project("'/data' = { from = '~/nowhere' }")
        .bash("echo ran")
        .exits(125)
        .prints("")
        .says("nowhere");
}

#[test]
fn no_mount_may_cover_the_closure() {
    for target in ["/", "/usr", "/usr/bin", "/usr/bin/cat", "/bin", "/opt/toolcell"] {
        let project = project(&format!("'{target}' = {{ from = '~/shelf' }}"));
        project.bash("echo ran").exits(125).prints("").says(target);
    }
}

#[test]
fn what_is_writable_in_one_place_may_not_be_executable_in_another() {
    let overlaps = [("shelf", "shelf"), ("shelf", "shelf/inner"), ("shelf/inner", "shelf")];
    for (written, executed) in overlaps {
        let mounts = |mode| {
            format!(
                "'/in' = {{ from = '~/{written}', mode = '{mode}' }}
                 '/out' = {{ from = '~/{executed}', mode = 'read', exec = true }}"
            )
        };
        project(&mounts("read")).bash("echo ran").succeeds();
        project(&mounts("write")).bash("echo ran").exits(125).prints("").says("/in").says("/out");
    }
}

#[test]
fn nor_may_a_part_of_the_workspace_even_through_a_link() {
    for source in ["bin", "~/alias"] {
        let project = project(&format!("'/out' = {{ from = '{source}', exec = true }}"));
        project.write("bin/tool", "");
        project.link(project.outside("user/alias"), "../workspace/bin");
        project.bash("echo ran").exits(125).prints("").says("/out");
    }
}

#[test]
fn a_second_view_of_the_workspace_does_not_unprotect_it() {
    let project = project("'/again' = { from = '.', mode = 'write' }");
    project.bash(": > /again/note").succeeds();
    project.bash(": > /again/toolcell.toml");
    assert!(project.has("note") && !project.read("toolcell.toml").is_empty());
}
