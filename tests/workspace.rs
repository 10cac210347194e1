//! Where the workspace is, and what a cell may do to it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::support::{Launch, Project, User, as_each_user};

/// From `init` to a file written in the cell, at the same path on both sides.
#[track_caller]
fn works_at(user: User, parent: &str, name: &[u8]) {
    let project = Project::placed(user, parent, OsStr::from_bytes(name));
    project.git_init();
    project.toolcell("init bash").succeeds();
    let script = "printf %s \"$(pwd -P)\"; echo hello > note; : > toolcell.toml";
    let outcome = project.command("run -- bash -c").arg(script).outcome();

    assert_eq!(outcome.succeeds().stdout, project.workspace.as_os_str().as_bytes());
    assert_eq!(project.read("note"), "hello\n");
    assert_ne!(project.read("toolcell.toml"), "");
    assert_eq!(project.path("note").metadata().unwrap().uid(), user.uid());
}

#[test]
fn it_may_lie_under_a_folder_that_the_cell_has_too() {
    as_each_user(|user| {
        for parent in ["/tmp", "/opt", "/usr/src", "/home", "/dev/shm"] {
            works_at(user, parent, b"work");
        }
    });
}

#[test]
fn its_name_may_hold_any_bytes() {
    let names: [&[u8]; 4] =
        [b"two words", b"caf\xe9 \xff", "\u{65e5}\u{672c}".as_bytes(), b"a,b:c\\d\"e\nf"];
    for name in names {
        works_at(User::Current, "/var/tmp", name);
    }
}

#[test]
fn from_a_subfolder_it_is_the_git_root_and_the_command_starts_where_the_user_is() {
    let project = Project::with_tools("cat");
    project.git_init();
    project.write("top", "top ");
    project.write("sub/inner", "inner");
    let mut cat = project.command("run --trust -- cat ../top inner");
    cat.current_dir(project.path("sub")).outcome().succeeds().prints("top inner");
}

#[test]
fn without_git_it_is_the_current_folder() {
    let project = Project::with_tools("cat");
    project.write("top", "top ");
    project.write("sub/inner", "inner");
    let mut cat = project.command("run --trust -- cat ../top inner");
    cat.current_dir(project.path("sub")).outcome().exits(1).prints("inner");
}

#[test]
fn w_chooses_another() {
    let project = Project::with_tools("cat");
    let other = project.outside("other");
    project.write(format!("{other}/note"), "other");
    project.write("note", "own");
    let own = project.path("note");
    let mut cat = project.command(&format!("run --trust -w {other} -- cat {other}/note"));
    cat.arg(own).outcome().exits(1).prints("other");
}

#[test]
fn the_users_home_and_what_is_above_it_are_never_the_default() {
    let project = Project::with_tools("true");
    project.write("below/.profile", "");
    for home in [project.workspace.clone(), project.path("below")] {
        project.command("run --trust -- true").env("HOME", home).outcome().exits(125).says("-w");
    }
    project.cell(["true"]).succeeds();
}

#[test]
fn mode_read_shows_it_read_only() {
    let project = Project::new();
    project.declare("bash", "[workspace]\nmode = 'read'");
    project.write("note", "old");
    project.bash("echo $(<note); echo new > note").exits(1).prints("old\n").says("Read-only");
    project.bash("echo scratch > /tmp/a && echo scratch > ~/a").succeeds();
}

#[test]
fn mode_none_leaves_it_out() {
    let project = Project::with_tools("test");
    let manifest = project.path("toolcell.toml");
    let look = || project.cell(["test", "-e", manifest.to_str().unwrap()]);
    look().succeeds();
    project.declare("test", "[workspace]\nmode = 'none'");
    look().exits(1);
}

#[test]
fn exec_lets_the_command_be_a_workspace_file() {
    let project = Project::new();
    project.declare("bash", "[workspace]\nexec = true");
    project.write_executable("script", "#!/bin/bash\necho ran\n");
    project.cell(["./script"]).succeeds().prints("ran\n");
}

#[test]
fn toolcell_leaves_nothing_in_it_but_the_lock() {
    let project = Project::with_tools("ls");
    project.git_init();
    project.cell(["ls", "-A"]).succeeds().prints(".git\ntoolcell.lock\ntoolcell.toml\n");
    assert_eq!(fs::read_dir(&project.workspace).unwrap().count(), 3);
}

#[test]
fn a_protected_name_that_is_a_link_does_not_bring_in_its_target() {
    let project = Project::with_tools("cat");
    let secret = project.outside("secret");
    project.write(&secret, "private");
    project.link(".envrc", &secret);
    project.cell(["cat", ".envrc", &secret]).exits(1).prints("");
}
