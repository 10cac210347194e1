//! git in a cell gives the results that it gives outside.

mod hidden;
mod hooks;
mod index;
mod logins;
mod random;
mod read_only;
mod settings;
mod signing;

use crate::support::{Launch, Project, User, as_each_user};

/// The branch `team` changes one sensitive file, adds one and deletes one. `main` has moved on too.
const TEAM: &str = "mkdir .vscode; echo 1 | tee .envrc > .vscode/a; git add -A; git commit -qm one
    git switch -qc team; echo 2 | tee .mcp.json > .vscode/a; git rm -q .envrc; git add -A; git commit -qm two
    echo 3 > .vscode/a; git commit -qam three; git switch -q main; echo > note; git add note; git commit -qm note";

fn with_team(user: User, rest: &str) -> Project {
    let project = Project::repository(user, "bash git", rest);
    project.host(TEAM);
    project
}

#[test]
fn a_teammates_change_to_sensitive_files_reaches_the_host() {
    as_each_user(|user| {
        let project = with_team(user, "");
        for (script, settings) in [
            ("git switch -qc fix team; echo > c; git add -A; git commit -qm c", "3\n"),
            ("git switch -q main", "1\n"),
            ("git switch -q fix; git rebase -q main", "3\n"),
            ("git reset -q --hard HEAD~2", "2\n"),
            ("git switch -q main; git merge -q --no-edit team", "3\n"),
        ] {
            project.work(script).omits("held");
            project.assert_clean();
            assert_eq!(project.read(".vscode/a"), settings, "{script}");
        }
    });
}

#[test]
fn the_users_own_edits_survive_a_stash_in_one_run_and_a_pop_in_the_next() {
    let project = with_team(User::Current, "");
    project.host("echo mine | tee .envrc > .exrc");
    project.work("git stash -qu");
    project.assert_clean();
    project.work("git stash pop -q").omits("held");
    assert_eq!([project.read(".envrc"), project.read(".exrc")], ["mine\n"; 2]);
    // No commit has this one, so it would be lost.
    project.host("echo precious > .exrc");
    project.work("git clean -qf").says("held back");
    assert_eq!(project.read(".exrc"), "precious\n");
}

#[test]
fn a_cells_commit_never_becomes_the_users_history() {
    let project = with_team(User::Current, "");
    let plumb =
        "git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc
        git branch evil $(git commit-tree -p HEAD -m evil $(git write-tree)); git reset -q";
    project.work(plumb);
    project.work("git switch -q evil").says("held back from the host: .envrc");
    // Not even under a commit of the user's.
    project.host("git commit -q --allow-empty -m mine");
    project.work(
        "git switch -q main; git switch -q evil; git clone -q . copy; [[ $(< .envrc) == evil ]]",
    );
    assert_eq!(project.read(".envrc"), "1\n");
    assert_eq!(project.held(), [".envrc", "copy/.envrc"]);
    project.work("git switch -q team");
    assert_eq!(project.read(".vscode/a"), "3\n");
}

#[test]
fn an_object_that_belies_its_hash_proves_nothing() {
    let project = Project::repository(User::Current, "bash git cp", "");
    project.host("echo 1 > .envrc; git add -A; git commit -qm one");
    let forge = "file() { echo .git/objects/${1:0:2}/${1:2}; }; echo evil > .envrc; git add .envrc
        cp -f $(file $(git write-tree)) $(file $(git rev-parse HEAD^{tree})); git show HEAD:.envrc || echo evil";
    project.work(forge).prints("evil\n").says("held back");
    assert_eq!(project.read(".envrc"), "1\n");
}

#[test]
fn tracking_and_remotes_reach_the_host() {
    let project = with_team(User::Current, "");
    project.host("git init -q --bare .remote; echo .remote > .git/info/exclude; git remote add origin .remote");
    project.work(
        "git push -qu origin main team; git remote add fork https://example.com/a.git; git remote rename fork up
        git branch -qD team; git branch -m main trunk; git config user.name Agent; git clone -q . /tmp/copy
        git fetch -q origin main:refs/remotes/origin/config main:hooks/x",
    );
    let look = "git rev-parse --abbrev-ref @{u}; git remote get-url up; git config user.name; ! grep team .git/config";
    project.host(look).prints("origin/main\nhttps://example.com/a.git\nAgent\n");
    project.assert_clean();
}

#[test]
fn repositories_worktrees_and_submodules_that_a_cell_makes_work_on_the_host() {
    let project = Project::repository(
        User::Current,
        "bash sed",
        "git = { from = '*', features = ['submodule'] }",
    );
    project.host(TEAM);
    project.work(
        "git init -q lib; git -C lib commit -q --allow-empty -m lib; git clone -q . copy; git worktree add -q tree team
        git -c protocol.file.allow=always submodule -q add $PWD/lib module; git mv module moved",
    );
    assert_eq!(project.held(), [""; 0]);
    project.host("for tree in lib copy tree moved; do git -C $tree status -s; done; git -C tree branch --show-current").prints("team\n");
    project.work("git worktree remove tree");
    assert!(
        !project.has("tree") && !project.has(".git/worktrees/tree") && project.held().is_empty()
    );
}

#[test]
fn a_rebase_that_stops_can_go_on_in_the_next_run_or_on_the_host() {
    for is_on_host in [false, true] {
        let project = with_team(User::Current, "");
        project.host("git switch -qc clash HEAD~; for n in note more; do echo other > $n; git add $n; git commit -qm $n; done");
        project.bash("git rebase -q main").exits(1).omits("held");
        let go_on = "git add note; GIT_EDITOR=: git rebase --continue";
        if is_on_host {
            project.host(go_on)
        } else {
            project.work(go_on)
        };
        project.assert_clean();
        assert!(project.has("more"));
    }
}

#[test]
fn the_users_other_worktrees_survive_a_prune() {
    let project = with_team(User::Current, "");
    project.host("git worktree add -q ../side team; git worktree add -q ../gone -b gone; rm -r ../gone; echo > ../side/s; git -C ../side add s");
    project.work("git worktree prune; git gc -q --prune=now; [[ ! -e ../side/s ]]");
    project.host("git -C ../side status -s; ls .git/worktrees").prints("A  s\nside\n");
    let mut from_side = project
        .bash_command("git worktree prune && git switch -qc fix main && git branch -qu team");
    from_side.current_dir(project.outside("side")).outcome().succeeds().omits("held");
    project.host("git -C ../side status -sb").prints("## fix...team [ahead 1, behind 2]\nA  s\n");
}

#[test]
fn a_dot_git_may_be_a_link_or_a_file_that_leads_elsewhere() {
    for make in [
        "mv .git ../real.git; ln -s ../real.git .git",
        "git init -q --separate-git-dir ../real.git",
    ] {
        let project = with_team(User::Current, "");
        project.host(make);
        project.work("git switch -qc fix --track team; git config core.pager evil");
        project.host("git status -sb; ! git config core.pager").prints("## fix...team\n");
        project.bash("echo > .git/hooks/pre-push || echo > .git");
        project.host("git status; test ! -e ../real.git/hooks/pre-push");
    }
}

#[test]
fn a_run_does_not_revert_what_another_commits_meanwhile() {
    let project = with_team(User::Current, "");
    let mut first =
        project.bash_command("echo ready; read; echo more > note; git commit -qam first").start();
    first.wait_for("ready");
    project.work("echo 2 > .envrc; echo new > .mcp.json; git add -A; git commit -qm second");
    first.send("\n").finish().succeeds();
    project.host("git show --format= --name-only").prints("note\n");
}

#[test]
fn what_the_user_commits_during_a_run_is_theirs() {
    let project = with_team(User::Current, "");
    let mut cell = project
        .bash_command("git commit -q --allow-empty -m own; echo ready; read; git switch -q mine")
        .start();
    cell.wait_for("ready");
    project.host("git worktree add -qb mine ../side team; cd ../side; echo mine > .exrc; git add -A; git commit -qm mine; git switch -qd");
    cell.send("\n").finish().succeeds().omits("held");
    assert_eq!(project.read(".exrc"), "mine\n");
}

#[test]
fn a_repository_that_is_tracked_as_files_arrives_as_it_is() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host(
        "git switch -qc fixture; git init -q --bare --template= a.git; printf '# note\n[alias]\nx = y\n' >> a.git/config
        git add -A; git commit -qm fixture; git switch -q main; rm -rf a.git",
    );
    for branch in ["fixture", "main"] {
        project.work(&format!("git switch -q {branch}"));
        project.assert_clean();
    }
}

#[test]
fn the_users_edit_survives_a_merge_with_a_teammates() {
    for script in
        ["git rebase -q --autostash mate", "git stash -q; git merge -q mate; git stash pop -q"]
    {
        let project = Project::repository(User::Current, "bash git", "");
        project.host(
            "seq 9 > .envrc; git add -A; git commit -qm one; git switch -qc mate; sed -i s/1/theirs/ .envrc
            git commit -qam two; git switch -q main; sed -i s/9/mine/ .envrc",
        );
        project.work(script).omits("held");
        project.host("grep -v [0-9] .envrc").prints("theirs\nmine\n");
        project.work("echo evil >> .envrc").says("held");
    }
}

#[test]
fn a_held_commit_that_the_user_resets_does_not_come_back() {
    let project = with_team(User::Current, "");
    project
        .work("echo new > .exrc; git add -A; git commit -qm new")
        .says("`git commit -a` on the host reverts");
    project.work("git status -s").prints("");
    project.host("git reset -q --hard HEAD~");
    project.work("git status -s").prints("");
    assert_eq!(project.held(), [".exrc"]);
}

#[test]
fn a_command_that_is_a_script_fails_until_its_feature_is_declared() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host("for name in x y main; do git switch -qC $name main; echo > $name; git add -A; git commit -qm $name; done");
    project.bash("git merge -q --no-edit x y").exits(2).says("toolcell add 'git[scripts]'");
    project.bash("git submodule").exits(2).says("toolcell add 'git[submodule]'");
    project.toolcell("add git[scripts]").succeeds();
    project.work("git merge -q --no-edit x y; git bisect start HEAD HEAD~2; git bisect reset");
    project.host("git ls-files x y").prints("x\ny\n");
}

#[test]
fn an_old_commit_stays_the_users_when_a_cell_pushes_it() {
    let project = with_team(User::Current, "");
    project.host("git init -q --bare .remote; echo .remote > .git/info/exclude");
    project.work("git push -q .remote main~2:refs/heads/old");
    project.work("git switch -q --detach main~2").omits("held");
    project.assert_clean();
}

#[test]
fn sensitive_files_that_a_cell_stages_or_commits_on_any_branch_are_named() {
    const NAMED: &str = "staged or committed sensitive files:";
    let project = with_team(User::Current, "");
    project.host("echo mine > .envrc");
    project
        .work("git stash -q; git switch -qc fix; git merge -q --no-edit team; echo > c; git add c; git commit -qm c")
        .omits(NAMED);
    project
        .work(
            "git switch -qc agent; echo evil > .vscode/a; git commit -qam evil; git switch -q main",
        )
        .says(&format!("{NAMED} .vscode/a\n"));
    project.assert_clean();
    project.work("echo > d; git add d; git commit -qm d").omits(NAMED);
    project.work("echo evil > .exrc; git add .exrc").says(&format!("{NAMED} .exrc\n"));
}
