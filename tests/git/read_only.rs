//! Where git cannot change a file, it must not seem to succeed.

use super::with_team;
use crate::support::{Launch, Project, User, eventually};

const FIX: &str = "git switch -qc fix team && echo > c && git add -A && git commit -qm c";

#[test]
fn git_fails_on_a_file_that_the_manifest_protects() {
    let project = with_team(User::Current, "[workspace]\nprotect = ['/.vscode']");
    project.work("git switch -qc old HEAD~");
    project.bash(FIX).exits(128).says(".vscode/a is read-only").says("git was stopped");
    project.host("git branch --show-current; cat .vscode/a").prints("old\n1\n");
}

fn behind_gvisor(project: &Project) {
    let manifest = project.read("toolcell.toml");
    project.write("toolcell.toml", format!("wall = 'gvisor'\n{manifest}"));
    project.host("git update-index --assume-unchanged toolcell.toml");
}

#[test]
fn behind_a_wall_the_run_fails() {
    for script in ["git switch -q team", FIX] {
        let project = with_team(User::Current, "");
        behind_gvisor(&project);
        project.work("git switch -qc old HEAD~; git commit -q --allow-empty -m fine");
        project.bash(script).exits(126).says("git could not change").says(".vscode/a");
    }
}

#[test]
fn behind_a_wall_a_hidden_file_that_appears_ends_the_run_and_is_logged() {
    let project = Project::repository(User::Current, "bash git", "[workspace]\nhide = ['*.pem']");
    behind_gvisor(&project);
    project.write("old.pem", "SECRET");
    project.work("echo $(< old.pem)").prints("\n");
    let mut cell = project.bash_command("echo ready; read").start();
    cell.wait_for("ready");
    project.write("new.pem", "SECRET");
    cell.wait().finish().exits(126).says("new.pem is hidden");
    project.toolcell("log").succeeds().shows("new.pem  (matches hide)");
}

#[test]
fn behind_a_wall_new_sensitive_names_are_reported_and_a_commondir_is_moved_aside() {
    let project = Project::repository(User::Current, "bash", "");
    behind_gvisor(&project);
    project.bash("echo > notes").succeeds().omits("warning");
    project
        .bash("echo > .envrc; echo ../evil > .git/commondir")
        .succeeds()
        .says(".envrc appeared")
        .says("moved the new .git/commondir");
    assert!(!project.has(".git/commondir"));

    let mut cell = project.bash_command("echo ../evil > .git/commondir; read").start();
    eventually("the file is there", || project.has(".git/commondir"));
    cell.signal(nix::sys::signal::Signal::SIGKILL).finish();
    project.bash("true").succeeds().says("moved the new");
    project.host("git status");
}

#[test]
fn behind_a_wall_what_gits_config_names_is_reported_when_it_appears() {
    let project = Project::repository(User::Current, "bash mkdir", "");
    behind_gvisor(&project);
    project.host("git config include.path ../local.config");
    project.host("git config core.hooksPath hooks");
    let outcome = project.bash("echo > local.config; mkdir hooks");
    outcome.succeeds().says("local.config appeared").says("hooks appeared");
    project.write(".git/config", "[core]\nhooksPath =\n");
    project.bash("echo > note").succeeds();
}

#[test]
fn behind_a_wall_subfolders_are_guarded_too() {
    let project = Project::repository(User::Current, "bash mkdir rm", "");
    behind_gvisor(&project);
    project.host(
        "mkdir -p sub/.vscode node_modules/{a,b}; git init -q lib; ln -s ../env.sh sub/.envrc; ln -s gone sub/.exrc
        touch env.sh sub/.vscode/a node_modules/{a,b}/.envrc",
    );
    let kept = "env.sh sub/.vscode/a sub/.vscode/b lib/.git/config lib/.git/hooks/pre-push";
    let script =
        format!("for f in {kept} sub/note; do echo x >> $f && echo $f; done; rm -r node_modules/a");
    project.bash(&script).succeeds().prints("sub/note\n").omits("appeared");
    project
        .work("mkdir -p new/er; echo > new/er/.mcp.json; echo x > node_modules/b/.envrc")
        .says("new/er/.mcp.json appeared")
        .says("node_modules/b/.envrc appeared or changed");
}

#[test]
fn behind_a_wall_git_notices_a_twin_and_a_reset_explains_itself() {
    let project = Project::repository(User::Current, "bash git mv", "");
    project.write("toolcell.toml", format!("wall = 'gvisor'\n{}", project.read("toolcell.toml")));
    project.toolcell("lock").succeeds();
    project.host(super::index::TWINS);
    project.bash("git reset -q --hard").exits(128).says("run `git status` before");
    project.work("git status -s; git reset -q --hard; mv b a; git commit -qam moved");
    project.host("git show HEAD:a").prints("2\n");
}
