//! The index is true in the cell and on the host, though files have another owner in each.

use crate::support::{Launch, Project, User, as_each_user};

/// Two files of one size and one time, as those of a checkout often are.
pub(super) const TWINS: &str =
    "echo 1 > a; echo 2 > b; touch -d yesterday *; git add -A; git commit -qm twins";

#[test]
fn a_file_that_is_replaced_by_its_twin_is_committed() {
    as_each_user(|user| {
        for (on_host, in_cell) in [(":", "mv b a"), ("mv b a", ":")] {
            let project = Project::repository(user, "bash git mv", "");
            project.host(TWINS);
            project.work("git status -s").prints("");
            project.host(on_host);
            project.work(&format!("{in_cell}; git commit -qam moved"));
            project.host("git show HEAD:a").prints("2\n");
        }
    });
}

/// `diff-files` lists each file that git would have to read again.
#[test]
fn neither_side_has_to_read_the_files_again() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host(&format!(
        "{TWINS}; git clone -q . copy; git worktree add -q tree; touch -d yesterday copy/* tree/*
        git -C copy update-index -q --refresh --index-version 4; git -C tree update-index -q --refresh"
    ));
    for folder in [".", "copy", "tree"] {
        let look = format!("git -C {folder} diff-files --name-only");
        let work = format!("echo > {folder}/new; git -C {folder} add -N new");
        project.work(&format!("{look}; {work}; {look}; git -C {folder} fsck")).prints("new\n");
        project.host(&format!("{look}; git -C {folder} fsck")).prints("new\n");
    }
    for mode in ["read", "review"] {
        project.declare("bash git", &format!("[workspace]\nmode = '{mode}'"));
        project.work("git diff-files --name-only").prints("new\ntoolcell.toml\n");
    }
    // The layer's index is the cell's from then on.
    project.work("git rm -q --cached a; git ls-files a b").prints("b\n");
}

#[test]
fn the_cell_has_the_index_that_either_side_wrote_last() {
    let project = Project::repository(User::Current, "bash git cp", "");
    project.host(TWINS);
    let script = "cp .git/index /tmp/old; git ls-files a b; echo ready; read; git ls-files a b
        cp /tmp/old .git/index; git ls-files a b";
    let mut cell = project.bash_command(script).start();
    cell.wait_for("ready");
    project.host("git rm -q --cached a");
    cell.send("\n").finish().succeeds().prints("a\nb\nready\nb\na\nb\n");
    project.assert_clean();
}

#[test]
fn a_sensitive_file_that_reaches_the_host_stays_unchanged_to_git() {
    let project = Project::repository(User::Current, "bash git sleep", "");
    project.host(
        "git switch -qc team; echo 1 > .envrc; git add -A; git commit -qm one; git switch -q main",
    );
    // git counts in seconds, so one must pass before the host gets the file.
    let script = "git checkout -q team .envrc; sleep 1.1
        git symbolic-ref HEAD refs/heads/team; git diff-files --name-only";
    project.work(script).prints("");
    project.assert_clean();
}

#[test]
fn the_copy_of_an_index_goes_when_the_index_has_gone() {
    let project = Project::repository(User::Current, "bash git rm", "");
    let list =
        format!("shopt -s nullglob; set -- {}/state/held/*/indexes/*; echo $#", project.home());
    project.work(
        "git status; for r in a b c; do git clone -q . $r; git -C $r status; done; rm -rf a b",
    );
    project.host(&list).prints("2\n");
    project.host("rm -rf c");
    project.work(":");
    project.host(&list).prints("1\n");
}
