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
