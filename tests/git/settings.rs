//! The user's settings in a cell.

use crate::support::{Project, User};

fn repository(tools: &str, host: &str) -> Project {
    let project = Project::repository(User::Current, tools, "");
    project.host(host);
    project
}

#[test]
fn ignore_lists_attributes_and_line_ends_apply() {
    for lists in [
        "git config --global core.excludesFile '~/a'; git config --global core.attributesFile '~/b'",
        "mkdir -p ~/.config/git; mv ~/a ~/.config/git/ignore; mv ~/b ~/.config/git/attributes",
        "mv ~/a ~/ignored; git config core.excludesFile '~/ignored'; git config --global core.attributesFile ~/b",
    ] {
        let project = repository(
            "bash git",
            &format!(
                "printf '\\xef\\xbb\\xbf.env\\r\\n' > ~/a; echo '*.txt text' > ~/b; {lists}; echo key > .env"
            ),
        );
        project.work("printf 'a\\r\\n' > a.txt; git add -A; git commit -qm work; git clean -qf");
        project.host("git ls-files .env; git show HEAD:a.txt; cat .env").prints("a\nkey\n");
    }
}

#[test]
fn includes_apply_under_their_conditions() {
    let project = repository(
        "bash git",
        r#"git remote add origin https://example.com/work/a.git; n=0
        for condition in "gitdir:$PWD/" gitdir/i:WORKSPACE/ onbranch:main 'hasconfig:remote.*.url:https://example.com/work/**' \
            gitdir:/elsewhere/ onbranch:other 'hasconfig:remote.*.url:https://example.com/home/**'; do
            n=$((n + 1)); printf '[includeIf "%s"]\npath = %s\n' "$condition" $n >> ~/more; echo "[alias] a$n = version" > ~/$n
        done
        git config --global include.path more; echo '[alias] own = version' > ~/own; git config include.path '~/own'"#,
    );
    let list = "git config --name-only --get-regexp '^alias.(a|own)'";
    let expected = "alias.a1\nalias.a2\nalias.a3\nalias.a4\nalias.own\n";
    project.host(list).prints(expected);
    project.work(list).prints(expected);
}

#[test]
fn credentials_never_enter() {
    let project = repository(
        "bash git cat env",
        "set() { git config --global \"$@\"; }; set pull.rebase true; set github.token SECRET; set other.key SECRET
        set http.extraHeader SECRET; set url.https://x:SECRET@example.com/.insteadOf https://example.com/
        set credential.helper '!echo password=SECRET'; set alias.up '!curl -H SECRET'
        git remote add origin https://x:SECRET@example.com/a.git; git config http.https://example.com/.extraHeader SECRET
        git config include.path more; mkdir -p .git/modules/lib; touch .git/modules/lib/HEAD
        for f in more config.worktree modules/lib/config; do git config -f .git/$f http.extraHeader SECRET; done",
    );
    let look = "git config --list; cat .git/{config*,more,modules/lib/config} /etc/gitconfig; env";
    let script = format!(
        "{look}; git config pull.ff only; git config core.pager x; {look}; cat .git/config > copy"
    );
    project
        .work(&script)
        .shows("pull.rebase=true")
        .shows("url=https://example.com/a.git")
        .omits("SECRET");
    project.host("git config pull.ff; grep -c SECRET .git/config").prints("only\n2\n");
    project.toolcell("review").succeeds().shows("pager").omits("SECRET");
    project.work("git remote rename origin up; : >> .git/more; cat .git/more").omits("SECRET");
    project
        .host("git remote; git remote get-url up")
        .prints("up\nhttps://x:SECRET@example.com/a.git\n");
}

#[test]
fn a_list_is_not_read_through_a_link_that_a_cell_has_made() {
    let project = repository(
        "bash git ln cat",
        "echo SECRET > ~/key; git config --global core.excludesFile $PWD/ignored",
    );
    project.work(&format!("ln -s {} ignored", project.outside("user/key")));
    project.bash("cat /etc/git/ignore").exits(1).omits("SECRET");
}

#[test]
fn a_filter_runs_if_its_program_is_declared_and_otherwise_stops_git() {
    for scope in ["--global", "--local"] {
        let project = repository(
            "bash git",
            &format!(
                "git config {scope} filter.x.clean '/usr/bin/tr a-z A-Z'; echo '*.big filter=x' > .gitattributes"
            ),
        );
        project.work("git add .gitattributes");
        project.bash("echo plain > a.big; git add a.big").exits(128).says("toolcell add tr");
        project.toolcell("add tr").succeeds();
        project.work("git add a.big; git show :a.big").prints("PLAIN\n");
    }
}

#[test]
fn git_lfs_stores_and_restores_large_files() {
    let project = repository(
        "bash git rm",
        "git lfs install; git lfs track '*.bin'; git add -A; git commit -qm lfs",
    );
    project.bash("echo large > a.bin; git add a.bin").exits(128).says("toolcell add git-lfs");
    project.toolcell("add git-lfs").succeeds();
    project.work("git add -A; git commit -qm large; rm a.bin; git checkout -q a.bin").omits("held");
    project.host("git show HEAD:a.bin; cat a.bin").shows("oid sha256:").shows("large");
    project.assert_clean();
}

#[test]
fn plumbing_finds_no_change_in_what_the_host_has_checked_out() {
    let project = repository("bash git", "touch -d yesterday *; git status");
    project.work("git diff-files --name-only").prints("");
}
