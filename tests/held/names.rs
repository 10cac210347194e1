//! The ways in which a sensitive name could reach the host.

use walkdir::WalkDir;

use crate::support::{Launch, Project, User, as_each_user, manifest};

const TOOLS: &str = "bash git mkdir mv ln rm cp chmod mkfifo cat";

/// The files and links of the workspace that hold `EVIL` under a name that `is_sensitive` picks.
fn planted(project: &Project, is_sensitive: impl Fn(&str) -> bool) -> Vec<String> {
    let entries = WalkDir::new(&project.workspace).follow_links(true).into_iter().flatten();
    let is_evil = |it: &walkdir::DirEntry| {
        it.file_type().is_file()
            && std::fs::read(it.path()).is_ok_and(|it| it.windows(4).any(|it| it == b"EVIL"))
    };
    let paths = entries
        .filter(is_evil)
        .map(|it| it.path().strip_prefix(&project.workspace).unwrap().display().to_string());
    paths.filter(|it| is_sensitive(it)).collect()
}

#[test]
fn none_arrives_by_a_write_a_link_or_a_rename() {
    as_each_user(|user| {
        let project = Project::repository(user, TOOLS, "");
        project.host("mkdir -p svc nested; echo mine > svc/.envrc; git init -q nested");
        let ways = [
            ("echo EVIL > svc/.envrc", "svc/.envrc"),
            ("mkdir -p a/b/.Claude; echo EVIL > a/b/.Claude/s", "a/b/.Claude/s"),
            ("echo EVIL > t; mv t .mcp.json", ".mcp.json"),
            ("echo EVIL > hard; ln hard .exrc", ".exrc"),
            ("echo EVIL > soft; ln -s soft .nvim.lua", ".nvim.lua"),
            ("mkdir -p d/e; echo EVIL > d/e/f; mv d .vscode", ".vscode/e/f"),
            ("mkdir p; echo EVIL > p/mise.toml; mv p q", "q/mise.toml"),
            ("mkdir r; echo EVIL > r/ci.toml; ln -s r toolsets", "toolsets/ci.toml"),
            ("ln -s svc door; echo EVIL > door/toolcell.toml", "svc/toolcell.toml"),
            ("exec 3< .git; echo EVIL > /proc/self/fd/3/hooks/pre-commit", ".git/hooks/pre-commit"),
            ("git -C nested config core.pager EVIL", "nested/.git/config"),
            ("git init -q new; git -C new config core.pager EVIL", "new/.git/config"),
            ("git init -q --bare bare; git -C bare config core.pager EVIL", "bare/config"),
            ("mkdir -p g/x; echo '[core]pager=EVIL' > g/x/config; mv g/x g/.git", "g/.git/config"),
            ("mkdir s; echo 'gitdir: ../EVIL' > s/.git", "s/.git"),
            (
                "mkdir .git/rebase-merge; echo 'exec EVIL' > .git/rebase-merge/git-rebase-todo",
                ".git/rebase-merge/git-rebase-todo",
            ),
        ];
        for (script, path) in ways {
            project.work(&format!("{script}; cat {path}")).shows("EVIL").says("held back");
            assert_eq!(planted(&project, |it| it == path), [""; 0], "{script}");
        }
        // The control: what has no such name arrives.
        assert_eq!(planted(&project, |_| true).len(), 3);
    });
}

#[test]
fn a_head_does_not_put_settings_into_effect() {
    let project = Project::repository(User::Current, TOOLS, "");
    let repository = "mkdir -p x/objects x/refs; echo '[core]pager=EVIL' > x/config";
    project.work(&format!("{repository}; echo 'ref: refs/heads/main' > x/HEAD")).says("x/HEAD");
    assert!(!project.has("x/HEAD"));
    // Nor can the settings follow through a file that was open before.
    project.work("mkdir y; exec 3> y/config; echo 'ref: refs/heads/main' > y/HEAD; echo '[core]pager=EVIL' >&3");
    assert!(project.has("y/HEAD") && project.read("y/config").is_empty());
}

#[test]
fn what_a_link_a_manifest_or_gits_config_names_is_sensitive_too() {
    let project = Project::repository(User::Current, TOOLS, "");
    project.host(
        "mkdir -p scripts lib/hooks; touch scripts/{env,hook,tool}; ln -s scripts/env .envrc
        ln -s ../../scripts/hook .git/hooks/pre-push; git config include.path ../local.config
        git init -q lib; git -C lib config core.hooksPath hooks
        mkdir toolsets; echo 'files = { \"/x\" = \"path:../scripts/tool\" }
        extends = [\"../toolcell.toml\"]' > toolsets/ci.toml",
    );
    let paths =
        ["lib/hooks/pre-commit", "local.config", "scripts/env", "scripts/hook", "scripts/tool"];
    project
        .work(&format!("for f in {} scripts/other; do echo '#EVIL' > $f; done", paths.join(" ")));
    assert_eq!(planted(&project, |_| true), ["scripts/other"]);
    assert_eq!(project.held(), paths);
}

#[test]
fn the_users_files_go_along_with_their_folder_or_with_its_deletion() {
    let project = Project::repository(User::Current, TOOLS, "");
    project.host("mkdir a b; echo mine | tee a/.envrc > b/.envrc; git init -q a; git init -q b");
    project.work("mv a c; rm -rf b").omits("held");
    assert!(project.read("c/.envrc") == "mine\n" && !project.has("a") && !project.has("b"));
    project.host("git -C c status");
}

#[test]
fn what_can_be_neither_passed_nor_held_fails_with_a_hint() {
    let project = Project::repository(User::Current, TOOLS, "");
    project.write_executable(".git/hooks/pre-push", "");
    for script in [
        "mv .git aside",
        "mv .git/hooks .git/aside",
        "rm .git/config",
        "rm .git/hooks/pre-push",
        "chmod 0 .git/hooks",
        "echo ../evil > .git/commondir",
        "ln -s ../.envrc .git/MERGE_MSG",
        "mkfifo .git/MERGE_HEAD",
    ] {
        project.bash(script).exits(1).says("hint:");
    }
    project.bash("ln .git/config alias").exits(1);
    project.work("chmod -R u+w .; echo > config; echo > head; ln -s a link; rm config head; mkfifo fifo; ln .git/HEAD alias; rm link fifo alias");
    project.assert_clean();
}

#[test]
fn threads_that_race_on_paths_get_none_onto_the_host() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        project.git_init();
        project.compile("race", include_str!("../fixtures/race.c"), &["-pthread"]);
        project.declare("", "race = 'path:race'\n[env]\nset = { SCRATCH = '/tmp/x' }");
        let is_sensitive =
            |path: &str| [".envrc", ".vscode/", ".git/hooks/"].iter().any(|it| path.contains(it));
        // Two cells, so that one's renames fall between the other's decisions and calls.
        let mut other = project.command("run --trust -- race 1000").start();
        project.cell(["race", "1000"]).succeeds();
        other.finish().succeeds();
        assert_eq!(planted(&project, is_sensitive), [""; 0]);
        assert!(!project.has(".envrc") && !project.held().is_empty());
        project.host("SCRATCH=scratch ./race 4000");
        assert!(!planted(&project, is_sensitive).is_empty());
    });
}

#[test]
fn no_folder_smuggles_in_a_repository_or_a_name() {
    let project = Project::repository(User::Current, TOOLS, "");
    for head in ["mkdir d/HEAD", "echo x > d/HEAD"] {
        let script = format!(
            "mkdir -p d/objects d/refs sub; echo '[core]pager=EVIL' > d/config; {head}; mv d sub/.git"
        );
        project.work(&script);
        assert_eq!(planted(&project, |_| true), [""; 0], "{head}");
        project.work("rm -r sub");
    }
    project.work("git init -q --bare bare; mkdir -p .git/x; echo EVIL > .git/x/.envrc");
    for script in
        ["git init -q --bare .git/logs/r", "mkdir .git/logs/objects", "mv bare .git/refs/r"]
    {
        project.bash(script).says("among git's refs");
    }
    assert_eq!(planted(&project, |_| true), [""; 0]);
}

#[test]
fn a_held_change_goes_along_with_its_folder_and_so_does_the_users_version() {
    let project = Project::repository(User::Current, TOOLS, "");
    project.host(
        "mkdir -p p deep; echo mine | tee p/.envrc > p/.exrc; git init -q p; git -C p config include.path ../own
        git -C p remote add origin https://u:TOKEN@example.com/a; git init -q far; git -C far config include.path ../../x",
    );
    project.work("echo more >> p/.envrc; rm p/.exrc; git -C p config core.pager x; mv p deep/q; cat deep/q/.envrc").prints("mine\nmore\n");
    assert_eq!(project.held(), ["deep/q/.envrc", "deep/q/.exrc", "deep/q/.git/config"]);
    project.toolcell("review --discard").succeeds();
    project
        .host("cd deep/q; cat .envrc .exrc; grep -c TOKEN .git/config")
        .prints("mine\nmine\n1\n");
    project.bash("mv far deep").exits(1).says("would mean something else");
}

#[test]
fn a_cell_does_not_get_an_outer_manifest_by_removing_its_own() {
    let project = Project::repository(User::Current, TOOLS, "");
    project.write("sub/toolcell.toml", manifest("bash git mv rm", ""));
    project.host("git add -A; git commit -qm sub");
    let in_sub = |script: &str| {
        let mut command = project.bash_command(script);
        command.current_dir(project.path("sub"));
        command
    };
    in_sub("mv ../sub ../aside").outcome().exits(1);
    let mut cell = in_sub("git rm -q toolcell.toml; git commit -qm gone; echo ready; read").start();
    cell.wait_for("ready");
    in_sub("cat /dev/null").outcome().exits(125);
    cell.send("\n").finish().succeeds().says("held back");
    in_sub("cat /dev/null").outcome().exits(127);
}

#[test]
fn what_a_link_in_another_folder_leads_to_is_held() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host("mkdir -p scripts sub/.vscode packages/{1..300}/lib; touch scripts/{a,b,c,free}");
    project.work("echo > note");
    // The last lies where a start does not look, and is found through the index.
    project.host(
        "ln -s ../scripts/a sub/.envrc; ln -s ../../scripts/b sub/.vscode/tasks.json
        ln -s ../../../scripts/c packages/99/lib/.envrc; git add packages",
    );
    project.work("for name in a b c free; do echo EVIL >> scripts/$name; done");
    assert_eq!(planted(&project, |_| true), ["scripts/free"]);
    assert_eq!(project.held(), ["scripts/a", "scripts/b", "scripts/c"]);
}
