//! A hook runs in a cell, or git fails.

use crate::support::{Project, User};

const COMMIT: &str = "git commit -q --allow-empty -m checked";

#[test]
fn a_script_runs_where_nothing_else_may() {
    let project = Project::repository(User::Current, "bash git", "");
    project.write_executable(".git/hooks/pre-commit", "#!/bin/sh\ntest -e fine\n");
    project.work(&format!("{COMMIT} || echo refused; echo > fine; {COMMIT}")).prints("refused\n");
}

#[test]
fn a_hook_decides_wherever_it_lies() {
    for install in [
        "cp ~/hook .git/hooks/pre-commit",
        "ln -s ~/hook .git/hooks/pre-commit",
        "cp ~/hook check; ln -s ../../check .git/hooks/pre-commit",
        "mkdir hooks; cp ~/hook hooks/pre-commit; git config core.hooksPath hooks",
        "mkdir ~/hooks; cp ~/hook ~/hooks/pre-commit; git config --global core.hooksPath '~/hooks'",
    ] {
        let project = Project::repository(User::Current, "bash git", "");
        project.write_executable(
            project.outside("user/hook"),
            "#!/bin/sh\necho checking >&2; test -e fine\n",
        );
        project.host(install);
        project.bash(COMMIT).exits(1).says("checking");
        project.work(&format!("echo > fine; {COMMIT}")).says("checking");
    }
}

#[test]
fn a_nested_repositorys_hook_runs() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host("git init -q lib");
    project.write_executable("lib/.git/hooks/pre-commit", "#!/bin/sh\ntest -e fine\n");
    project.bash(&format!("cd lib; {COMMIT}")).exits(1);
    project.work(&format!("cd lib; echo > fine; {COMMIT}"));
    project.host("git init -q --bare remote");
    for hook in ["lib/.git/hooks/pre-push", "remote/hooks/pre-receive"] {
        project.write_executable(hook, "#!/bin/sh\nexit 1\n");
        project.bash("git -C lib push -q ../remote main").exits(1);
        project.remove(hook);
    }
    project.work("git -C lib push -q ../remote main");
}

#[test]
fn one_that_cannot_run_stops_git_and_the_hint_names_the_line() {
    let project = Project::repository(User::Current, "bash git", "");
    project.write_executable(".git/hooks/pre-commit", "#!/usr/bin/env perl\n");
    for _ in 0..2 {
        project.bash(COMMIT).exits(1).says("`toolcell add env perl`");
    }
    project.toolcell("add env perl").succeeds();
    project.work(COMMIT);
    project.compile(".git/hooks/pre-commit", "int main(void) { return 0; }", &[]);
    project.bash(COMMIT).exits(1).says("exec = true");
    project.declare("bash git", "[workspace]\nexec = true");
    project.work(COMMIT);
}

#[test]
fn a_hooks_name_lets_no_program_of_the_cells_run() {
    let project = Project::repository(User::Current, "bash git cp", "");
    project.write_executable(".git/hooks/pre-commit", "#!/bin/sh\n");
    project.compile("payload", "int main(void) { return 73; }", &[]);
    let script = "exec 3<> .git/hooks/pre-commit; git add payload; cp payload .git/hooks/pre-commit; git add -A
        .git/hooks/pre-commit; echo $?; /proc/self/fd/3; echo $?";
    project.bash(script).omits("73");
    project.bash(COMMIT).exits(1);
}

#[test]
fn a_hook_that_git_has_just_checked_out_runs() {
    let project = Project::repository(User::Current, "bash git", "");
    project.write_executable("hooks/pre-commit", "#!/bin/sh\n");
    project.host(
        "git config core.hooksPath hooks; git add -A; git commit -qm hook
        git switch -qc strict; echo 'echo no; exit 1' >> hooks/pre-commit; git commit -qnam strict; git switch -q main",
    );
    project.bash(&format!("{COMMIT} && git switch -q strict && {COMMIT}")).exits(1).says("no");
    project.assert_clean();
}

#[test]
fn pre_commit_checks_a_commit() {
    let project = Project::repository(User::Current, "bash git", "");
    let hook = "{ id: todo, name: no TODO, language: pygrep, entry: TODO, files: note }";
    project
        .write(".pre-commit-config.yaml", format!("repos: [{{ repo: local, hooks: [{hook}] }}]"));
    project.host("git add -A; git commit -qm config; pre-commit install");
    project.bash(COMMIT).exits(1).says("toolcell add env pre-commit dirname");
    project.toolcell("add env pre-commit dirname").succeeds();
    project.bash("echo TODO > note; git add -A; git commit -qm note").exits(1).says("note:1:TODO");
    project.work("echo done > note; git commit -qam note").says("Passed");
    // It sets unstaged work aside there, which a cell that is ended must not take along.
    project.work("echo unstaged >> note; git commit -q --allow-empty -m more").says("Stashing");
    project.work("echo $(< $(echo $PRE_COMMIT_HOME/patch*))").shows("+unstaged");
}

#[test]
fn a_compiled_one_that_git_tracks_stops_git_too() {
    let project = Project::repository(User::Current, "bash git", "");
    project.write_executable("hooks/commit-msg", "#!/bin/sh\necho checking >&2\n");
    project.compile("hooks/pre-push", "int main(void) { return 0; }", &[]);
    project.host(
        "git config core.hooksPath hooks; git add -A; git commit -qm hooks
        git init -q --bare .git/remote; git clone -q . .git/other",
    );
    let push = "git push -q $PWD/.git/remote main";
    project.work(&format!("{COMMIT}; git status -s")).prints("").says("checking");
    project.bash(push).exits(1).says("failed to push").says("exec = true");
    project.work(&push.replace("git push", "git -C .git/other push"));
    project.declare("bash git", "[workspace]\nexec = true");
    project.work(push);
}
