//! `learn`: from real work to the manifest lines that it needs.

use std::net::TcpListener;
use std::process::Command;

use crate::support::{Launch, Outcome, Project, as_each_user, manifest};

const RUBY: &str = r#"require "json"; require "digest"; require "zlib"; require "yaml"
puts JSON.generate(YAML.load("a: [1]")), Digest::SHA256.hexdigest("x"), Zlib.crc32("x")
p "ü".encode("ISO-8859-2").bytes"#;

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

/// `work` fails with its tool alone, and under the learned manifest prints what it does outside.
#[track_caller]
fn assert_learns(project: &Project, work: &[&str]) {
    let outside = project.program(work[0]).args(&work[1..]).env("LANG", "C.UTF-8").outcome();
    outside.succeeds();
    learn(project, "--write", work).succeeds().shows(&format!("[tools]\n{} = \"*\"\n", work[0]));
    project.toolcell("trust --yes").succeeds();
    let inside = project.command("run --locked --").args(work).outcome();
    assert_eq!(inside.succeeds().stdout, outside.stdout);
    learn(project, "", work).succeeds().prints("").says("there is nothing to add");

    project.declare(work[0], "");
    let control = project.cell(work);
    assert!(!control.status.success() || control.stdout != outside.stdout, "{control}");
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
fn iconv_gets_its_plug_ins() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        project.write("text", "日本語\n");
        assert_learns(&project, &["iconv", "-f", "UTF-8", "-t", "EUC-JP", "text"]);
    });
}

#[test]
fn ruby_gets_its_standard_library_and_extensions() {
    assert_learns(&Project::new(), &["ruby", "-e", RUBY]);
}

#[test]
fn sqlite3_gets_its_time_zone() {
    let project = Project::new();
    let query = "select datetime(0, 'unixepoch', 'localtime')";
    let work = ["env", "TZ=Asia/Tokyo", "sqlite3", ":memory:", query];
    assert_learns(&project, &work);
    project.declare("env sqlite3", "");
    project.cell(work).succeeds().prints("1970-01-01 00:00:00\n");
    assert_eq!(entries(&project, &work), ["files./usr/share/zoneinfo/Asia/Tokyo"]);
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
        let files =
            format!("[files]\n\"{app}/share/app/a\" = \"*\"\n\"{app}/share/app/b\" = \"*\"\n");
        with_installed(&project, "app", &script, "")
            .outcome()
            .exits(1)
            .prints(&format!("{tools}\n{files}"))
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
        project.write(".envrc", "");
        project.toolcell("init").succeeds();
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let acts = [
            format!("test -e {secret}"),
            format!("test -e {}/store", project.home()),
            format!("exec 3<>/dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()),
            "test -w .envrc".into(),
            "test -w toolcell.toml".into(),
            "test -e /etc/shadow".into(),
        ];
        let script = acts.map(|act| format!("({act}) 2>/dev/null; printf %s, $?; ")).concat();
        project.program("bash").args(["-c", &script]).outcome().prints("0,0,0,0,0,0,");
        learn(&project, "", &["bash", "-c", &script]).succeeds().says("1,1,1,1,1,1,");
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
    for script in [": >toolcell.toml", ": >toolcell.lock", "mkdir -p toolsets/recipes"] {
        let outcome = learn(&Project::new(), "--write", &["sh", "-c", script]);
        outcome.exits(3).prints("").says("appeared during the work");
    }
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
