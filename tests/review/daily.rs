//! A review that lasts for several commands, and is applied in parts.

use super::reviewed;
use crate::support::{Launch, User, as_each_user};

#[test]
fn a_command_goes_on_with_the_run_that_waits_and_sees_the_users_other_work() {
    as_each_user(|user| {
        let project = reviewed(user);
        project.host("mkdir d gone; echo old | tee edited copied d/f > gone/f");
        project.work("echo new > edited; echo old > copied; rm -r d gone; mkdir d; echo x > shut; chmod 0 shut");
        project.host("echo mine | tee copied d/mine > gone/mine");
        project
            .work("cat edited copied d/*; [[ ! -r shut && ! -e gone ]]; echo more >> edited")
            .prints("new\nmine\nmine\n")
            .says("gone/mine");
        project.command("run --trust --fresh -- cat edited").outcome().prints("old\n");
        project.toolcell("review --apply").exits(1).says("gone/mine");
        project.toolcell("review --discard gone/mine").succeeds();
        project.toolcell("review --apply").succeeds();
        project
            .host("cat edited copied; echo d/* gone/*; stat -c %a shut")
            .prints("new\nmore\nmine\nd/mine gone/mine\n0\n");
    });
}

#[test]
fn a_running_cell_can_be_read_and_one_beside_it_has_its_own_layer() {
    let project = reviewed(User::Current);
    project.work("echo first > one");
    let mut running = project.bash_command("echo second > two; echo ready; read").start();
    running.wait_for("ready");
    project.toolcell("review").succeeds().shows("+first").shows("+second").says("still running");
    project.work("[[ ! -e one ]]; echo > three").says("a layer of its own");
    running.send("\n").finish().succeeds();
    project.work("[[ -e one && -e two && ! -e three ]]");
    project.toolcell("review --apply three").succeeds();
    assert!(project.has("three") && !project.has("one"));
}

#[test]
fn a_command_that_does_not_start_or_only_touches_leaves_things_as_they_were() {
    let project = reviewed(User::Current);
    project.write("f", "same\n");
    project.work("touch f; echo same > f; mkdir __pycache__; echo > __pycache__/f.pyc");
    project.toolcell("review").succeeds().says("no run waits");
    project.work("echo new > f");
    project.cell(["missing"]).exits(127);
    project.toolcell("run --dry-run -- bash").succeeds();
    project.toolcell("review").shows("+new");
    project.work("echo same > f");
    project.toolcell("review").succeeds().says("no run waits");
}

#[test]
fn paths_are_applied_and_discarded_singly() {
    let project = reviewed(User::Current);
    project.host("mkdir old; echo 1 | tee a b old/x > old/y");
    project.work(
        "echo 2 | cat > a; echo 2 > b; rm -r old; mkdir -p n/m; echo > n/m/one; echo > n/two",
    );
    project.toolcell("review --apply a nothing").exits(2).says("does not change nothing");
    project.toolcell("review --apply a n/m/one").succeeds().says("the rest of run");
    project.toolcell("review --discard b old/x").succeeds();
    assert_eq!(project.held(), ["n/two", "old/y"]);
    project.host("echo 3 > a");
    project.work("cat a b; echo old/* n/*").prints("3\n1\nold/x n/m n/two\n");
    project.toolcell("review --apply").succeeds();
    project.host("cat a b; echo old/* n/*").prints("3\n1\nold/x n/m n/two\n");
}

#[test]
fn what_is_held_back_is_kept_and_passes_only_by_its_own_name() {
    let project = reviewed(User::Current);
    project.write("notes.md", "PRECIOUS\n");
    project.work("mkdir -p d .claude/commands; mv notes.md .claude/commands; echo own | cat > d/secret; echo > d/.envrc; echo > d/.exrc; echo > d/plain");
    project.toolcell("review --apply d/.exrc").succeeds();
    project.toolcell("review --apply d").succeeds().shows("held back d/secret: hidden");
    project.host("ls -A d").prints(".exrc\nplain\n");
    project.toolcell("review --apply").succeeds();
    project.work("cat .claude/commands/notes.md d/secret").prints("PRECIOUS\nown\n");
    project.toolcell("review --apply d/secret").succeeds();
    project.toolcell("review --apply .claude").succeeds();
    project.host("cat .claude/commands/notes.md d/secret").prints("PRECIOUS\nown\n");
    assert_eq!(project.held(), ["d/.envrc"]);
}

#[test]
fn a_new_folder_at_the_workspaces_path_does_not_get_the_old_ones_run() {
    let project = reviewed(User::Current);
    project.work("echo > old");
    project.work("[[ -e old ]]");
    project.host("mv $PWD $PWD.away; cp -a $PWD.away $PWD");
    project.work("[[ ! -e old ]]");
    assert_eq!(project.held(), ["old"]);
}

#[test]
fn an_undo_gives_a_part_back_to_its_run_and_holds_back_what_was_held_back() {
    let project = reviewed(User::Current);
    project.work("mkdir d; echo 1 | cat > a; echo 2 > b; echo 3 > d/secret");
    project.toolcell("review --apply a d/secret").succeeds();
    project.work("echo 4 >> b");
    project.toolcell("review --undo").succeeds();
    project.work("cat a b d/secret").prints("1\n2\n4\n3\n").omits("does not see");
    project.toolcell("review --apply").succeeds().shows("held back d/secret");
    assert!(project.has("a") && !project.has("d/secret"));
}

#[test]
fn an_undo_restores_the_held_changes_that_an_apply_has_used_up() {
    let project = reviewed(User::Current);
    project.write(".envrc", "mine\n");
    for version in ["one", "two"] {
        project.work(&format!("echo {version} > .envrc"));
        project.toolcell("review --apply").succeeds();
    }
    project.toolcell("review --undo").succeeds();
    project.toolcell("review --discard").succeeds();
    project.toolcell("review --apply .envrc").succeeds();
    assert_eq!(project.read(".envrc"), "one\n");
    project.toolcell("review --undo").succeeds();
    assert_eq!(project.read(".envrc"), "mine\n");
    project.work("cat .envrc").prints("one\n");
}

#[test]
fn a_hidden_file_in_a_folder_that_the_run_has_deleted_stops_no_command() {
    let project = reviewed(User::Current);
    project.write("d/f", "");
    project.work("rm -r d");
    project.write("d/secret", "SECRET");
    project.work("[[ ! -e d ]]");
    project.toolcell("review --discard d").succeeds();
    project.work("cat d/*").prints("");
}

#[test]
fn a_moved_file_that_is_discarded_gets_its_old_name_back() {
    let project = reviewed(User::Current);
    project.write("d/a", "kept\n");
    project.work("mv d e; echo > other");
    project.toolcell("review --discard e").succeeds();
    assert_eq!(project.held(), ["other"]);
}

#[test]
fn a_running_cell_comes_to_see_what_the_user_saves_deletes_and_adds() {
    as_each_user(|user| {
        let project = reviewed(user);
        project.host("echo old | tee saved > gone");
        let script = "cat saved gone new; echo ready; read; until [[ $(<saved) == mine && ! -e gone && -e new ]]; do read -t .1; done";
        let mut running = project.bash_command(&format!("{script}; echo seen")).start();
        running.wait_for("ready");
        project.host("sed -i s/old/mine/ saved; mv gone new");
        running.send("\n").wait_for("seen").finish().succeeds();
    });
}
