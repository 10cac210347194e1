//! The logins in every repository of the workspace stay out of the cell.

use crate::support::{Launch, Project, User};

const URL: &str = "https://me:SECRET@example.com/a.git";

fn pull(folder: &str) -> String {
    format!(
        "git -C ../up commit -q --allow-empty -m more
        git -C {folder} -c url.$PWD/../up.insteadOf={URL} pull -q {URL} main"
    )
}

#[test]
fn those_of_nested_repositories_are_found_whenever_they_were_made() {
    let project = Project::repository(User::Current, "bash git grep mv", "");
    // More folders than a start looks at.
    project.host("mkdir -p packages/{1..300}/lib vendor/old");
    let look = || project.work("grep -r example.com/a.git .").omits("SECRET").text();
    for (count, make) in
        [(1, "packages/7/lib/a"), (2, "vendor/old/deep/er/b"), (3, "--bare mirror.git")]
    {
        let folder = make.trim_start_matches("--bare ");
        project.host(&format!("git init -q {make}; git -C {folder} remote add origin {URL}"));
        assert_eq!(look().lines().count(), count);
    }
    project.host("mv packages moved");
    assert_eq!(look().lines().count(), 3);
    project.work("git -C vendor/old/deep/er/b config pull.ff only").omits("held");
    project.work("mv mirror.git other; grep url other/config").omits("SECRET");
    project.host("grep -r SECRET . | wc -l").prints("3\n");
}

#[test]
fn a_workspace_may_be_a_folder_of_clones() {
    let project = Project::with_tools("bash grep");
    project.host(&format!("git init -q api; git -C api remote add origin {URL}"));
    project.host("git init -q damaged; echo '[' > damaged/.git/config");
    project.work("grep -r url api/.git/config").shows("https://example.com/a.git");
}

#[test]
fn one_that_a_pull_has_logged_is_masked() {
    let project = Project::repository(User::Current, "bash git grep", "");
    project.host("git clone -q . ../up; git clone -q . nested");
    project.work("git status").omits("masked");
    project.host(&format!("{}; {}; git reflog", pull("."), pull("nested"))).shows("SECRET");
    project
        .work("grep -r example.com/a .; git commit -q --allow-empty -m own")
        .shows("https://*********@example.com/a.git")
        .omits("SECRET")
        .says("masked a login in .git/logs/HEAD");
    project.host("git reflog | wc -l").prints("3\n");
    project.work("git status").omits("masked");
}

#[test]
fn git_shows_none_that_the_host_adds_during_the_run() {
    let project = Project::repository(User::Current, "bash git", "");
    project.host("git clone -q . ../up");
    let mut cell = project.bash_command("echo ready; read; git remote -v; git reflog").start();
    cell.wait_for("ready");
    project.host(&format!("git remote add origin {URL}; {}", pull(".")));
    cell.send("\n")
        .finish()
        .succeeds()
        .shows("origin\thttps://example")
        .shows("pull")
        .omits("SECRET");
    project.host("git remote -v").shows("SECRET");
}

#[test]
fn a_cell_that_only_reads_sees_none_and_changes_no_file() {
    let mount = "mode = 'none'\n[mounts]\n'/repository' = { from = '.' }";
    for (policy, folder) in [("mode = 'read'", "."), (mount, "/repository")] {
        let project =
            Project::repository(User::Current, "bash grep", &format!("[workspace]\n{policy}"));
        project.host(&format!("git clone -q . ../up; git remote add origin {URL}; {}", pull(".")));
        project.work(&format!("grep -r example.com/a {folder}")).shows("url").omits("SECRET");
        project.host("git reflog").shows("SECRET");
    }
}

#[test]
fn a_cell_that_only_reads_has_the_rest_of_the_log() {
    let project = Project::repository(User::Current, "bash git", "[workspace]\nmode = 'read'");
    project.host(&format!("git clone -q . ../up; {}", pull(".")));
    let mut cell = project.bash_command("git reflog; echo ready; read; git reflog -1").start();
    cell.wait_for("ready");
    project.host(&format!("{} --rebase", pull(".")));
    cell.send("\n").finish().succeeds().shows("(initial): first").shows("--rebase").omits("SECRET");
    project.host("git reflog | grep -c SECRET").prints("2\n");
}

#[test]
fn subjects_and_the_names_of_stashes_stay_as_they_are() {
    let project = Project::repository(User::Current, "bash grep", "");
    project.host(&format!(
        "git clone -q . ../up; echo 1 > a; git add a; git commit -qm 'use amqp://guest:guest@mq'
        {} --rebase; echo 2 > a; git stash push -qm 'pull amqp://guest:guest@mq'",
        pull(".")
    ));
    // git takes most logins out of these itself.
    project.host(&format!(
        "printf '0 1 U\\t%s\\n' 'clone: from {URL}' 'fetch {URL} a:b: storing head' > .git/logs/refs/heads/b
        printf '1\\t\\tbranch a of {URL}\\n' > .git/FETCH_HEAD"
    ));
    let subjects = || project.host("grep -rho ': [a-z]* amqp.*' .git/logs").text();
    let before = subjects();
    project.work("grep -r example.com/a .git").shows("(pick): use amqp://guest:").omits("SECRET");
    assert_eq!(subjects(), before);
}

#[test]
fn a_tracked_log_is_never_written() {
    for mode in ["write", "review"] {
        let policy = format!("[workspace]\nmode = '{mode}'");
        let project = Project::repository(User::Current, "bash git cat", &policy);
        let log = |url: &str| format!("printf '0 1 U\\tclone: from {url}\\n' >> r.git/logs/HEAD");
        project.host(&format!(
            "git init -q --bare r.git; mkdir r.git/logs; {}; git add -A; git commit -qm fixture",
            log("https://user:pass@example.com/")
        ));
        project.work("git -C r.git rev-parse; git status -s").prints("").omits("mask");
        project.host(&format!("git diff --exit-code; {}", log(URL)));
        project.work("cat r.git/logs/HEAD").shows("example.com/a").omits("SECRET");
        project.host("cat r.git/logs/HEAD").shows("user:pass").shows("SECRET");
    }
}

#[test]
fn a_log_with_another_hard_link_is_covered_and_not_written() {
    let project = Project::repository(User::Current, "bash git cat", "");
    project.host("git clone -q . ../up; ln .git/logs/HEAD ../backup");
    let mut cell = project.bash_command("echo ready; read; git reflog").start();
    cell.wait_for("ready");
    project.host(&pull("."));
    cell.send("\n").finish().succeeds().shows("pull").omits("SECRET");
    project
        .work("cat .git/logs/HEAD; ! git commit -q --allow-empty -m own")
        .shows("pull")
        .omits("SECRET")
        .says("cannot mask a login in .git/logs/HEAD");
    project.host("cp .git/logs/HEAD copy; mv copy .git/logs/HEAD");
    project.work("git commit -q --allow-empty -m own; git reflog").omits("SECRET");
    project.host("cat ../backup").shows("SECRET");
}

#[test]
fn a_dry_run_writes_no_log() {
    let project = Project::repository(User::Current, "bash cat", "");
    project.host(&format!("git clone -q . ../up; {}", pull(".")));
    project.toolcell("run --dry-run -- bash").succeeds().omits("masked");
    project.host("git reflog").shows("SECRET");
    project.work("cat .git/logs/HEAD").omits("SECRET").says("masked a login");
}

#[test]
fn a_folder_whose_name_is_not_utf8_is_remembered() {
    let project = Project::repository(User::Current, "bash grep", "");
    project.host(&format!("git init -q $'caf\\xe9'; git -C caf* remote add origin {URL}"));
    let walked = || {
        project.work("grep -h url caf*/.git/config").shows("https://example.com/a.git");
        project.host(&format!("cat {}/state/held/*/inventory", project.home())).json()["walked"]
            .clone()
    };
    assert_eq!(walked(), walked());
}
