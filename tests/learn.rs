//! `learn`: from real work to the manifest lines that it needs.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;

use crate::support::{Launch, Outcome, Project, as_each_user, manifest};

/// A tool of no package, which loads each argument that ends in `.so` and prints each other one.
const READER: &str = r#"#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
int main(int count, char **paths) {
    for (int i = 1; i < count; i++) {
        if (strstr(paths[i], ".so")) {
            if (!dlopen(paths[i], RTLD_NOW)) return 1;
            continue;
        }
        FILE *file = fopen(paths[i], "r");
        if (!file) return 1;
        for (int c; (c = getc(file)) != EOF;) putchar(c);
    }
}"#;
const LICENSES: &str = "/usr/share/common-licenses";

fn learn(project: &Project, flags: &str, work: &[&str]) -> Outcome {
    project.command(&format!("learn {flags} --")).args(work).outcome()
}

/// The entries that `learn` proposes for `work`, which must succeed.
#[track_caller]
fn entries(project: &Project, work: &[&str]) -> Vec<String> {
    let report = learn(project, "--trust --json", work).succeeds().json();
    let lines = report["lines"].as_array().unwrap().iter();
    lines.map(|line| line["entry"].as_str().unwrap().to_owned()).collect()
}

/// `reader` fails on `paths` until it has learned `entry`, and then prints what it does outside.
#[track_caller]
fn assert_learns(project: &Project, paths: &[&str], entry: &str) {
    project.compile("reader", READER, &[]);
    project.declare("", "reader = 'path:reader'");
    let work = [&["reader"], paths].concat();
    let outside = project.program(project.path("reader")).args(paths).outcome();
    project.cell(&work).exits(1);
    learn(project, "--trust --write", &work)
        .succeeds()
        .prints(&format!("[files]\n\"{entry}\" = \"*\"\n"));
    project.toolcell("trust --yes").succeeds();
    let inside = project.command("run --locked --").args(&work).outcome();
    assert_eq!(inside.succeeds().stdout, outside.succeeds().stdout);
    learn(project, "", &work).succeeds().prints("").says("there is nothing to add");
}

/// Installs a script `name` in the user's `~/tools/app/bin`, and returns a `learn` that finds it.
fn with_installed(project: &Project, name: &str, script: &str, flags: &str) -> Command {
    let bin = project.outside("user/tools/app/bin");
    project.write_executable(format!("{bin}/{name}"), script);
    let mut command = project.command(&format!("learn {flags} -- {name}"));
    command.env("PATH", format!("{bin}:/usr/bin"));
    command
}

#[test]
fn a_tool_gets_the_folder_of_its_data() {
    as_each_user(|user| {
        let files = ["GPL-2", "GPL-3"].map(|name| format!("{LICENSES}/{name}"));
        assert_learns(&Project::owned_by(user), &[&files[0], &files[1]], LICENSES);
    });
}

#[test]
fn a_tool_gets_a_single_file() {
    let file = format!("{LICENSES}/GPL-3");
    assert_learns(&Project::new(), &[&file], &file);
}

#[test]
fn a_tool_gets_plug_ins_with_their_libraries() {
    let mut project = Project::new();
    let prefix = project.outside("user/tools/other");
    project.write(format!("{prefix}/bin/.keep"), "");
    project.set("PATH", format!("{prefix}/bin:/usr/bin"));
    let plug_ins = ["a", "b"].map(|name| format!("{prefix}/lib/other/{name}.so"));
    for file in &plug_ins {
        let source =
            "const char *zlibVersion(void); const char *it(void) { return zlibVersion(); }";
        project.compile(file, source, &["-shared", "-fPIC", "-l:libz.so.1"]);
    }
    assert_learns(&project, &[&plug_ins[0], &plug_ins[1]], &format!("{prefix}/lib/other"));
}

#[test]
fn only_the_run_under_the_proposal_changes_the_workspace() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        project.write("old", "");
        let script = "set -e; mkdir out; rm old; echo ran >>log";
        let report = learn(&project, "--json", &["sh", "-c", script]).succeeds().json();
        assert_eq!(report["complete"], true);
        assert!(project.has("out") && !project.has("old"));
        assert_eq!(project.read("log"), "ran\n");

        learn(&project, "", &["sh", "-c", "echo again >>log; exit 4"]).exits(1).says("with 4");
        assert_eq!(project.read("log"), "ran\n");
        let layers = walkdir::WalkDir::new(format!("{}/state/reviews", project.home()));
        assert_eq!(layers.min_depth(2).into_iter().count(), 0);
    });
}

#[test]
fn under_review_only_the_last_run_waits() {
    let project = Project::new();
    project.declare("", "[workspace]\nmode = 'review'");
    learn(&project, "--trust", &["sh", "-c", "echo ran >>log"]).succeeds().says("has 1 change");
    project.toolcell("review --apply").succeeds();
    assert_eq!(project.read("log"), "ran\n");
}

#[test]
fn a_proposal_under_which_the_work_fails_is_incomplete() {
    let project = Project::new();
    // A program that is only looked at is not proposed, and the learning cell has it.
    let outcome = learn(&project, "--json", &["sh", "-c", "command -v jq"]);
    let report = outcome.exits(1).says("the proposal is incomplete").json();
    assert_eq!((&report["complete"], &report["work"]["code"]), (&false.into(), &127.into()));
    learn(&project, "", &["sh", "-c", "command -v jq && jq -n 1"]).succeeds().omits("incomplete");
}

#[test]
fn every_run_gets_the_same_input() {
    let project = Project::new();
    project.write("given", "from a file\n");
    let learn = |script: &str| {
        let mut command = project.command("learn -- sh -c");
        command.arg(script);
        command
    };
    let text = "through a pipe\n".repeat(20_000);
    learn("cat >copy").start().send(&text).finish().succeeds();
    assert!(project.read("copy") == text);
    let from_file = learn("cat >copy").stdin(File::open(project.path("given")).unwrap()).output();
    assert!(from_file.unwrap().status.success());
    assert_eq!(project.read("copy"), "from a file\n");
    // Input without an end must not be waited for.
    let mut endless = project.program("sh");
    endless.args(["-c", "yes | \"$0\" learn -- sh -c 'head -n 2 >copy'"]).arg(project.binary());
    endless.outcome().succeeds();
    assert_eq!(project.read("copy"), "y\ny\n");
}

#[test]
fn rules_hold_under_the_proposal() {
    let project = Project::new();
    project.declare("uname", "[[rules]]\nmatch = ['uname', '-s']\naction = 'allow'");
    let script = "uname -s >name; uname -r >release; cat name";
    assert_eq!(entries(&project, &["sh", "-c", script]), ["tools.cat", "tools.sh"]);
    assert_eq!([project.read("name"), project.read("release")], ["Linux\n", ""]);
}

#[test]
fn the_work_does_not_run_with_a_recipe_that_is_not_trusted() {
    let project = Project::new();
    let secret = project.outside("user/secret");
    project.write(&secret, "contents of the secret");
    let recipe = format!("tools = ['cat']\ndata = [{{ path = '{secret}' }}]");
    project.write("toolsets/recipes/cat.toml", recipe);
    let work = ["sh", "-c", &format!("cat {secret}; true")];
    learn(&project, "", &work).exits(1).shows("cat = ").says("not trusted").omits("contents of");
    learn(&project, "--trust", &work).succeeds().says("contents of the secret");
}

#[test]
fn a_library_that_is_loaded_late_is_named_and_those_it_links_to_are_not() {
    let project = Project::new();
    let source = "#include <dlfcn.h>\nint main(void) { return !dlopen(\"libreadline.so.8\", 2); }";
    project.compile("late", source, &[]);
    project.declare("", "late = \"path:late\"");
    assert_eq!(entries(&project, &["late"]), ["libraries.libreadline.so.8"]);
    project.cell(["late"]).exits(1);
    learn(&project, "--trust --write", &["late"]).succeeds();
    project.cell(["late"]).succeeds();
}

#[test]
fn nothing_is_written_without_write() {
    let project = Project::new();
    let work = ["sh", "-c", "echo from the work"];
    for flags in ["", "-m other"] {
        let outcome = learn(&project, flags, &work);
        outcome.succeeds().prints("[tools]\nsh = \"*\"\n").says("from the work").says("--write");
        assert_eq!(project.workspace.read_dir().unwrap().count(), 0);
    }
    project.toolcell("init cat").succeeds();
    let before = [project.read("toolcell.toml"), project.read("toolcell.lock")];
    learn(&project, "", &work).succeeds().shows("sh = ");
    assert_eq!([project.read("toolcell.toml"), project.read("toolcell.lock")], before);
}

#[test]
fn only_what_was_used_and_is_missing_is_proposed() {
    let project = Project::with_tools("cat");
    project.write("note", "ü");
    let script = "command -v jq; ls /usr/bin >/tmp/all; cat note /etc/passwd /proc/self/stat; \
                  wc -m </tmp/all; test -e /usr/share/absent; awk 'BEGIN {}'";
    let expected = ["tools.awk", "tools.ls", "tools.sh", "tools.wc"];
    assert_eq!(entries(&project, &["sh", "-c", script]), expected);
}

#[test]
fn files_collapse_to_their_packages_folder_and_no_further() {
    let project = Project::with_tools("cat");
    let zones = ["/usr/share/zoneinfo/Asia/Tokyo", "/usr/share/zoneinfo/Asia/Seoul"];
    let headers = ["/usr/include/stdio.h", "/usr/include/stdlib.h"];
    assert_eq!(
        entries(&project, &[&["cat"][..], &zones, &headers].concat()),
        [headers[0], headers[1], "/usr/share/zoneinfo/Asia"].map(|path| format!("files.{path}"))
    );
}

#[test]
fn a_recipes_helpers_are_not_proposed_and_its_features_are() {
    let project = Project::new();
    project.write("a.c", "#include <stdio.h>\nint main(void) { return puts(\"a\") < 0; }");
    assert_eq!(entries(&project, &["gcc", "a.c"]), ["tools.gcc"]);
    // Nothing listens on the cell's own loopback, but git gets as far as its transport.
    learn(&project, "", &["git", "ls-remote", "http://127.0.0.1:1/"])
        .exits(1)
        .shows("git = { from = \"*\", features = [\"https\"] }\n")
        .omits("git-remote-http =");
}

#[test]
fn an_installation_in_the_home_is_shown_with_its_interpreters_and_nothing_private() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        let app = project.outside("user/tools/app");
        for name in ["share/app/a", "share/app/b", "share/app/key", "notes"] {
            project.write(format!("{app}/{name}"), format!("contents of {name}\n"));
        }
        project.chmod(format!("{app}/share/app/key"), 0o600);
        let script =
            format!("#!/usr/bin/env sh\ncd {app}; cat share/app/a share/app/b share/app/key notes");
        let tools = "[tools]\napp = \"*\"\ncat = \"*\"\nenv = \"*\"\nsh = \"*\"\n";
        with_installed(&project, "app", &script, "")
            .outcome()
            .exits(1)
            .prints(tools)
            .says("contents of share/app/a")
            .says("share/app/key, which is private")
            .omits("contents of share/app/key")
            .omits("contents of notes");
    });
}

#[test]
fn a_shim_gives_way_to_the_program_behind_it() {
    let project = Project::new();
    let root = project.outside("user/.rbenv");
    project.write_executable(format!("{root}/shims/app"), "#!/bin/sh\nRBENV_ROOT=x; exit 9");
    project.write_executable(format!("{root}/versions/1/bin/app"), "#!/bin/sh\necho version 1");
    project.write(format!("{root}/version"), "1");
    let mut learn = project.command("learn -- app");
    let outcome = learn.env("PATH", format!("{root}/shims:/usr/bin")).outcome();
    outcome.succeeds().says("version 1").prints("[tools]\napp = \"*\"\nsh = \"*\"\n");
}

#[test]
fn the_learning_cell_has_no_home_no_network_and_nothing_of_toolcells() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        let secret = project.outside("user/secret");
        project.write(&secret, "x");
        project.toolcell("init").succeeds();
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let acts = [
            format!("test -e {secret}"),
            format!("test -e {}/store", project.home()),
            format!("exec 3<>/dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()),
            "test -e /etc/shadow".into(),
        ];
        let script = acts.map(|act| format!("({act}) 2>/dev/null; printf %s, $?; ")).concat();
        project.program("bash").args(["-c", &script]).outcome().prints("0,0,0,0,");
        learn(&project, "", &["bash", "-c", &script]).succeeds().says("1,1,1,1,");
    });
}

#[test]
fn learning_needs_trust_and_gives_none() {
    let project = Project::new();
    project.write("toolcell.toml", manifest("", "# Mine.\n[env]\npass = [\"*\"]"));
    let work = ["touch", "ran"];
    learn(&project, "--write", &work).exits(1).says("not trusted");
    assert!(!project.has("ran"));
    project.toolcell("trust --yes").succeeds();
    learn(&project, "--write", &work).succeeds().says("toolcell trust");
    assert!(project.has("ran") && project.read("toolcell.toml").contains("# Mine."));
    project.toolcell("run -- touch again").exits(125).says("touch");
}

#[test]
fn a_manifest_lock_or_recipe_that_the_work_writes_is_not_adopted() {
    let script = "echo '# planted' | tee toolcell.toml toolcell.lock > toolsets/recipes/sh.toml";
    let project = Project::new();
    project.write("toolsets/README", "");
    let outcome = learn(&project, "--write", &["sh", "-c", "mkdir toolsets/recipes"]);
    outcome.exits(3).prints("").says("appeared during the work");
    project.remove("toolsets/recipes");
    let script = format!("mkdir toolsets/recipes; {script}");
    learn(&project, "--write", &["sh", "-c", &script]).succeeds().says("held back");
    assert!(!(project.read("toolcell.toml") + &project.read("toolcell.lock")).contains("planted"));
    assert!(!project.has("toolsets/recipes"));
}

#[test]
fn work_that_runs_its_own_files_gets_advice() {
    let project = Project::new();
    project.write_executable("build", "#!/bin/sh\nuname");
    let work = ["bash", "-c", "./build"];
    learn(&project, "", &work)
        .exits(1)
        .says("exited with 126")
        .says("set `exec = true`")
        .shows("bash = ");
    learn(&project, "", &["./build"]).exits(3).says("`exec = true`");
    project.declare("", "[workspace]\nexec = true");
    assert_eq!(entries(&project, &["./build"]), ["tools.sh", "tools.uname"]);
}

#[test]
fn a_program_that_the_host_lacks_is_an_error() {
    let project = Project::new();
    learn(&project, "--write", &["no-such-\u{1b}"]).exits(3).says(r"no program `no-such-\u{1b}`");
    learn(&project, "", &["ls -l"]).exits(3).says("separate words");
    learn(&project, "", &["/usr/bin/no-such"]).exits(3).says("cannot execute");
    assert!(!project.has("toolcell.toml"));
}
