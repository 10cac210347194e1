//! Changes to sensitive files: the cell sees them, and the host gets them only when the user asks.

mod calls;
mod names;
mod review;

use nix::sys::signal::Signal;

use crate::support::{Launch, Project, Running, User, as_each_user, eventually};

/// Starts a cell that does `first`, waits for a line, and then does `then`.
fn paused(project: &Project, first: &str, then: &str) -> Running {
    let mut cell =
        project.bash_command(&format!("set -e; {first}; echo ready; read; {then}")).start();
    cell.wait_for("ready");
    cell
}

#[test]
fn the_cell_and_its_next_runs_see_a_change_that_the_host_does_not_get() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        project.declare("bash cat rm mkdir", "");
        project.write(".envrc", "mine\n");
        project.write(".zed/settings.json", "mine\n");
        let change = "echo more >> .envrc; rm -r .zed; mkdir -p a/.vscode; echo new > a/.vscode/x";
        let look = "cat .envrc a/.vscode/x; [[ ! -e .zed/settings.json ]]";
        let outcome = project.work(&format!("{change}; {look}"));
        outcome
            .prints("mine\nmore\nnew\n")
            .says("held back from the host: .envrc, .zed/settings.json, a/.vscode/x");
        // They are named once.
        project.work(look).prints("mine\nmore\nnew\n").omits("held");
        assert_eq!([project.read(".envrc"), project.read(".zed/settings.json")], ["mine\n"; 2]);
        assert!(project.has("a") && !project.has("a/.vscode"));
        project.write("toolsets/other.toml", "extends = ['../toolcell.toml']");
        project.toolcell("run --trust -m other -- cat .envrc").succeeds().prints("mine\n");
    });
}

#[test]
fn a_change_that_is_undone_leaves_nothing() {
    let project = Project::with_tools("bash rm mv");
    project.write(".envrc", "mine\n");
    project.work("echo > .mcp.json; rm .mcp.json; mv .envrc aside; mv aside .envrc").omits("held");
    assert!(project.held().is_empty() && !project.has(".mcp.json"));
    assert_eq!(project.read(".envrc"), "mine\n");
}

#[test]
fn a_killed_toolcell_leaves_the_host_as_it_was_and_the_changes_held() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        project.declare("bash rm mkdir", "");
        project.write(".envrc", "mine");
        let mut cell = paused(&project, "rm .envrc; mkdir .vscode; echo new > .vscode/x", "");
        assert_eq!(project.read(".vscode/x"), "");
        cell.signal(Signal::SIGKILL).finish();
        eventually("the workspace is tidy", || project.has(".envrc") && !project.has(".vscode"));
        assert_eq!(project.read(".envrc"), "mine");
        assert_eq!(project.held(), [".envrc", ".vscode/x"]);
    });
}

#[test]
fn what_the_user_writes_meanwhile_wins_and_the_cells_version_is_kept() {
    let project = Project::with_tools("bash rm");
    for name in [".envrc", ".exrc", "mise.toml"] {
        project.write(name, "old");
    }
    let mut cell = paused(
        &project,
        "for f in .envrc .exrc .mcp.json; do echo cells > $f; done; rm mise.toml",
        "",
    );
    project.host("echo mine > .envrc; echo mine > .mcp.json; echo mine > mise.toml; echo mine > new; mv new .exrc");
    cell.send("\n").finish().succeeds();
    let names = [".envrc", ".exrc", ".mcp.json", "mise.toml"];
    assert_eq!(names.map(|name| project.read(name)), ["mine\n"; 4]);
    project.work("echo $(< .envrc)").prints("mine\n");
    assert_eq!(project.held(), names);
    project.toolcell("review").succeeds().shows("+cells").shows("conflict: you changed .envrc");
    project.toolcell("review --apply .envrc").exits(1).says("you have changed .envrc");
    project.remove(".envrc");
    project.toolcell("review --apply .envrc").succeeds();
    assert_eq!(project.read(".envrc"), "cells\n");
}

#[test]
fn two_runs_at_once_share_what_is_held_until_the_last_ends() {
    let project = Project::with_tools("bash");
    let mut first = paused(&project, "echo one > .envrc", "echo three >> .envrc; echo $(< .envrc)");
    project.work("echo two >> .envrc");
    first.send("\n").finish().succeeds().prints("ready\none two three\n");
    assert!(!project.has(".envrc"));
}

#[test]
fn unprotect_lets_a_change_through_and_protect_refuses_even_a_new_name() {
    let project = Project::new();
    project.declare(
        "bash mkdir mv",
        "[workspace]\nunprotect = ['/.vscode/launch.json']\nprotect = ['*.mk']",
    );
    project.work(
        "mkdir .vscode d; echo a > .vscode/launch.json; echo a > .vscode/tasks.json; echo a > d/x",
    );
    assert!(project.has(".vscode/launch.json") && !project.has(".vscode/tasks.json"));
    for denied in ["echo > new.mk", "mv d/x d/x.mk"] {
        project.bash(denied).exits(1).says("Read-only").says("out of `protect`");
    }
}

#[test]
fn a_write_beside_the_workspace_fails_wherever_that_lies() {
    for parent in ["/var/tmp", "/tmp", "/dev/shm"] {
        let project = Project::placed(User::Current, parent, "work");
        project.declare("bash", "");
        project
            .bash("echo > /tmp/scratch && echo > note && echo written && echo > ../note")
            .exits(1)
            .prints("written\n");
    }
}
