//! git in a `review` workspace.

use super::{on_host, reviewed};
use crate::support::{Launch, Project, User, as_each_user};

fn repository(user: User, rest: &str) -> Project {
    let policy = format!("[workspace]\nmode = 'review'\n{rest}");
    let project = Project::repository(user, "bash git mkdir mv cat", &policy);
    project.host(
        "mkdir -p src/deep; echo 1 | tee a b src/c > src/deep/d; git add -A; git commit -qm files",
    );
    project
}

#[test]
fn lost_history_is_shown() {
    let project = reviewed(User::Current);
    project.git_init();
    on_host(&project, "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first");
    project.bash("rm -rf .git/objects/?? .git/refs/heads/*").succeeds();
    project.toolcell("review").shows("deleted .git/objects/").shows("deleted .git/refs/heads/");
}

#[test]
fn a_commit_waits_too() {
    let project = Project::new();
    project.declare("bash git", "[workspace]\nmode = \"review\"");
    project.git_init();
    let commit = "echo > f; git add f; git -c user.name=a -c user.email=a@b commit -m first";
    project.bash(commit).succeeds();
    assert_eq!(on_host(&project, "git log --all --format=%s"), "");
    project.toolcell("review").succeeds().shows("git's own files").omits("objects");
    project.toolcell("review --apply").succeeds();
    assert_eq!(on_host(&project, "git fsck >&2 && git log --format=%s"), "first");

    on_host(&project, "git worktree add -q ../side");
    let mut run = project.command("run --trust -m toolcell.toml -w ../side -- bash -c");
    run.arg(commit.replace("echo", "echo 2").replace("first", "second")).outcome().succeeds();
    assert_eq!(on_host(&project, "git log -1 --format=%s side"), "first");
    project.toolcell("review -w ../side --apply").succeeds();
    assert_eq!(on_host(&project, "git log -1 --format=%s side"), "second");
}

#[test]
fn a_look_is_no_change_and_no_conflict_but_staging_is() {
    let project = repository(User::Current, "");
    let look = "touch -d @$RANDOM b; git status -s";
    project.host(look);
    project.work("git status; git diff").omits("toolcell review");
    for (during, after, code) in [
        (look, look, 0),
        ("true", "echo $$ > b; git add b", 1),
        ("echo $$ > b; git add b", look, 1),
    ] {
        let mut running =
            project.bash_command("echo $$ >> a; git commit -qm agent a; echo ready; read").start();
        running.wait_for("ready");
        project.host(during);
        running.send("\n").finish().succeeds();
        project.host(after);
        project.toolcell("review --apply").exits(code);
        if code == 0 {
            project.host("git log -1 --format=%s; git status -s").prints("agent\n");
            project.toolcell("review --undo").succeeds();
            project
                .host("git log -1 --format=%s; git status -s; git fsck --no-dangling")
                .prints("files\n");
        }
        project.toolcell("review --discard").succeeds();
    }
}

#[test]
fn a_folder_is_renamed_unless_it_holds_something_hidden() {
    as_each_user(|user| {
        let project = repository(user, "hide = ['key']");
        project.host("chmod 750 src/deep; mkdir vault; echo 1 > vault/a; echo SECRET > vault/key");
        project.work("git mv src lib; git commit -qm moved");
        project.bash("mv vault open; cat */key; cat vault/a").shows("1").omits("SECRET");
        project.toolcell("review").shows("moved src/deep/d -> lib/deep/d").omits("deleted src");
        project.toolcell("review --apply lib src .git").succeeds();
        project
            .host("git status -suno; stat -c %a lib/deep; ls -d lib/* s* 2>&- || true")
            .prints("750\nlib/c\nlib/deep\n");
    });
}

#[test]
fn a_config_with_credentials_cannot_be_moved_into_sight() {
    let project = repository(User::Current, "");
    project.host("git remote add origin https://me:TOKEN@example.com/a");
    project.work("git config pull.rebase true");
    project.work("git config pull.rebase; git remote -v").shows("true").omits("TOKEN");
    project.toolcell("review --apply").succeeds();
    project.host("git config pull.rebase; git remote -v").shows("true").shows("TOKEN");
    for script in ["mv .git/config x; cat x", "mv .git x; cat x/config .git/config"] {
        let outcome = project.command("run --trust --fresh -- bash -c").arg(script).outcome();
        outcome.shows("example.com").omits("TOKEN");
    }
}

#[test]
fn repositories_that_a_run_makes_arrive_usable() {
    let project = repository(User::Current, "");
    project.work(
        "git clone -q . copy; git worktree add -q tree; git init -q --bare bare
        git init -q new; cd new; echo > f; git add f; git commit -qm own; git push -qu ../bare main",
    );
    project.toolcell("review --apply").succeeds().omits("held back");
    let check = "for tree in copy tree new; do git -C $tree fsck; git -C $tree status -sb; done; git -C bare log --format=%s";
    project.host(check).prints("## main...origin/main\n## tree\n## main\nown\n");
    assert!(project.held().is_empty());
}

#[test]
fn every_ref_and_a_rebases_commands_are_shown() {
    let project = repository(User::Current, "");
    project.work(
        "git branch logs/x; git tag objects/y; git worktree add -q --detach tree; git stash list
        mkdir .git/rebase-merge; echo 'exec evil' > .git/rebase-merge/git-rebase-todo",
    );
    let shown = project.toolcell("review");
    shown.shows("added .git/refs/heads/logs/x").shows("added .git/refs/tags/objects/y");
    shown.shows("added .git/worktrees/tree/HEAD").shows("+exec evil").omits("logs/HEAD");
    project
        .toolcell("review --apply")
        .succeeds()
        .shows("held back .git/rebase-merge/git-rebase-todo");
    assert!(!project.has(".git/rebase-merge/git-rebase-todo"));
}

#[test]
fn what_git_ignores_is_folded_but_never_what_it_tracks() {
    let project = repository(User::Current, "");
    project.host("echo build/ > .gitignore");
    let script = "mkdir build; for n in {1..90}; do echo made > build/$n; done; echo 2 > src/c; echo src >> .gitignore";
    project.work(script).says("2 changes, and 91 that git ignores");
    let report = project.toolcell("review").succeeds().text();
    assert!(
        report.starts_with("changed .gitignore") && report.contains("changed src/c"),
        "{report}"
    );
    assert!(report.ends_with("ignored by git: build (90 added)") && !report.contains("made"));
    project.toolcell("review build/7").succeeds().shows("+made").omits("src/c");
    for words in ["--apply", "--undo", "--apply"] {
        project.toolcell(&format!("review {words}")).succeeds();
        assert_eq!(project.has("build"), words == "--apply");
    }
    assert_eq!(project.read("build/90"), "made\n");
}

#[test]
fn packed_refs_are_no_conflict_and_no_ref_is_left_without_its_objects() {
    let project = repository(User::Current, "");
    project.work("echo 2 > a; git commit -qam agent");
    project.host("git pack-refs --all");
    project.toolcell("review --apply .git/refs/heads/main").succeeds();
    project.host("git log -1 --format=%s; git branch keep").prints("agent\n");
    project.toolcell("review --undo").succeeds();
    project.toolcell("review --discard").succeeds();
    project.host("git fsck; git log -1 --format=%s; git show keep:a").prints("files\n2\n");
}

#[test]
fn two_runs_cannot_each_bring_half_of_a_repository() {
    let project = repository(User::Current, "");
    for script in [
        "mkdir -p x/objects x/refs; echo '[core]pager=evil' > x/config",
        "mkdir x; echo 'ref: refs/heads/a' > x/HEAD",
    ] {
        project.command("run --trust --fresh -- bash -c").arg(script).outcome().succeeds();
    }
    project.toolcell("review --apply x/config").succeeds();
    project.toolcell("review --apply x/HEAD").succeeds();
    project.toolcell("review --undo").succeeds();
    let runs = project.toolcell("review --json").json()["runs"].clone();
    let last = runs.as_array().unwrap().last().unwrap()["run"].clone();
    project
        .toolcell(&format!("review {} --apply", last.as_str().unwrap()))
        .shows("held back x/HEAD");
    assert!(project.has("x/config") && !project.has("x/HEAD"));
}

#[test]
fn a_ref_that_the_user_has_moved_and_packed_conflicts() {
    let project = repository(User::Current, "");
    project.work("git tag v1; git tag free");
    project.host("git commit -q --allow-empty -m release; git tag v1; git pack-refs --all");
    project.toolcell("review --apply").exits(1).says("refs/tags/v1").omits("free");
    project.toolcell("review --discard .git/refs/tags/v1").succeeds();
    project.toolcell("review --apply").succeeds();
    project
        .host("git log -1 --format=%s v1; git log -1 --format=%s free")
        .prints("release\nfiles\n");
}

#[test]
fn commits_on_two_branches_meet_no_conflict_and_are_listed() {
    let project = repository(User::Current, "");
    project.work(
        "git switch -qc feat; echo 2 > a; git rm -q b; git commit -qam agent; git switch -q main",
    );
    project.host("echo 2 > src/c; git commit -qam mine");
    project.toolcell("review").succeeds().shows(" agent (a, b)").omits("conflict");
    project.toolcell("review --apply").succeeds();
    project.host("git status -s; git log -1 --format=%s; git show feat:a").prints("mine\n2\n");
    project.host("git reflog").shows("commit: mine").shows("commit: agent");
}

#[test]
fn a_discarded_file_that_a_commit_still_has_is_named() {
    let project = repository(User::Current, "");
    project.work("echo 2 | cat > a; echo BAD > b; git commit -qam agent; echo 2 > src/c");
    project.toolcell("review --discard src/c").succeeds().omits("commits");
    project
        .toolcell("review --discard b")
        .succeeds()
        .says("commits still change b")
        .says("--discard .git");
    project.toolcell("review --discard .git").succeeds();
    project.toolcell("review --apply").succeeds();
    project.host("git status -s; git log -1 --format=%s").prints(" M a\nfiles\n");
}
