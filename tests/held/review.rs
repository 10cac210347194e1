//! `review` of held changes.

use crate::support::{Project, User};

#[test]
fn a_held_change_is_applied_only_by_its_name() {
    let project = Project::with_tools("bash mkdir rm");
    project.write(".exrc", "old\n");
    project.work(
        "mkdir .vscode; for f in .envrc .mcp.json .vscode/{a,b}; do echo new > $f; done; rm .exrc",
    );
    project
        .toolcell("review")
        .succeeds()
        .shows("added .envrc")
        .shows("+new")
        .shows("deleted .exrc");
    project.toolcell("review --apply").exits(2).says("only by its name");
    project.toolcell("review --apply .envrc missing").exits(2).says("no change to missing is held");
    assert!(!project.has(".envrc"));
    project.toolcell("review --apply .envrc .vscode .exrc").succeeds().shows("applied .vscode/b");
    assert_eq!([project.read(".envrc"), project.read(".vscode/a")], ["new\n"; 2]);
    assert!(!project.has(".exrc"));
    assert_eq!(project.held(), [".mcp.json"]);
    project.toolcell("review --discard").succeeds();
    project.work("[[ ! -e .mcp.json ]]");
    assert!(project.held().is_empty());
}

#[test]
fn gits_config_is_held_and_applied_by_keys() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host("echo '# mine' >> .git/config");
    project.work(
        "git config pull.rebase true; git config core.pager evil; git remote add x ext::evil",
    );
    project
        .host("git config pull.rebase; ! grep evil .git/config; git config core.editor mine")
        .prints("true\n");
    project.work("git config core.pager; git config core.editor").prints("evil\nmine\n");
    project.toolcell("review").succeeds().shows("+    pager = evil").omits("+    rebase");
    project.toolcell("review --apply .git/config").succeeds();
    project
        .host("git config core.pager; git config core.editor; grep -c '# mine' .git/config")
        .prints("evil\nmine\n1\n");
}

#[test]
fn a_review_workspace_hands_its_sensitive_changes_over() {
    let project =
        Project::repository(User::Current, "bash git cat rm", "[workspace]\nmode = 'review'");
    project.host(
        "mkdir .vscode .idea; echo 1 | tee .idea/x > .vscode/x; git add -A; git commit -qm one
        git switch -qc team; echo 2 > .vscode/x; git rm -qr .idea; git commit -qam two; git switch -q main",
    );
    project.work("git switch -qc fix --track team; echo new > .envrc; git add -A; git commit -qm fix; git init -q new");
    project.toolcell("review --apply").succeeds().shows("held back .envrc").omits(".vscode");
    project
        .host("git status -suno; git rev-parse --abbrev-ref @{u}; git -C new config core.bare")
        .prints(" D .envrc\nteam\nfalse\n");
    assert!(!project.has(".idea"));
    // The commit that has it is a cell's, in later runs too.
    project.work("git status -suno; cat .envrc").prints("new\n");
    assert_eq!(project.held(), [".envrc"]);
    project.work("echo more >> .envrc");
    project.toolcell("review --apply").succeeds();
    assert_eq!(project.held(), [".envrc"]);
    project.toolcell("review").shows("+more");
    project.work("rm .envrc");
    project.work("[[ ! -e .envrc ]]");
    project.toolcell("review --apply").succeeds();
    assert!(project.held().is_empty());
}

#[test]
fn what_is_written_to_a_file_after_its_rename_is_held_too() {
    for parent in ["/var/tmp", "/dev/shm"] {
        let (project, elsewhere) =
            (Project::placed(User::Current, parent, "workspace"), Project::new());
        project.link(project.home(), elsewhere.workspace.to_str().unwrap());
        project.declare("bash mv", "");
        project.work("exec 3> t; echo early >&3; mv t .envrc; echo late >&3");
        assert!(!project.has(".envrc"));
        project.toolcell("review --apply .envrc").succeeds();
        assert_eq!(project.read(".envrc"), "early\nlate\n");
    }
}
