//! What `[tools]`, `[libraries]` and `[files]` put into a cell.

use crate::support::Project;

const LEAF: &str = "int leaf(void) { return 40; }";
const BRANCH: &str = "int leaf(void); int branch(void) { return leaf() + 2; }";
const CALLS_LEAF: &str = "int leaf(void); int main(void) { return leaf(); }";
const CALLS_BRANCH: &str = "int branch(void); int main(void) { return branch(); }";
const RPATH: &str = "-Wl,--disable-new-dtags";
const RUNPATH: &str = "-Wl,--enable-new-dtags";

/// A project with `lib/libbranch.so`, which needs `lib/libleaf.so` and does not say where it is.
fn with_libraries() -> Project {
    let project = Project::new();
    project.compile("lib/libleaf.so", LEAF, &["-shared", "-fPIC"]);
    project.compile("lib/libbranch.so", BRANCH, &["-shared", "-fPIC", "-Llib", "-lleaf"]);
    project.declare("", "app = 'path:bin/app'");
    project
}

#[test]
fn origin_finds_a_library_through_rpath_or_runpath() {
    for tag in [RPATH, RUNPATH] {
        let project = with_libraries();
        project.compile(
            "bin/app",
            CALLS_LEAF,
            &["-Llib", "-lleaf", tag, "-Wl,-rpath,$ORIGIN/../lib"],
        );
        project.cell(["app"]).exits(40);
    }
}

#[test]
fn rpath_is_inherited_and_runpath_is_not() {
    let build = |tag| {
        let project = with_libraries();
        let flags = ["-Llib", "-lbranch", "-Wl,-rpath-link,lib", tag, "-Wl,-rpath,$ORIGIN/../lib"];
        project.compile("bin/app", CALLS_BRANCH, &flags);
        project
    };
    build(RPATH).cell(["app"]).exits(42);
    build(RUNPATH).toolcell("build").exits(3).says("libleaf.so").says("libbranch.so").says("app");
}

#[test]
fn a_host_program_keeps_its_path_and_its_absolute_runpath() {
    let project = Project::new();
    let (app, lib) = (project.outside("vendor/app"), project.outside("vendor/lib"));
    project.compile(format!("{lib}/libleaf.so"), LEAF, &["-shared", "-fPIC"]);
    project.compile(
        &app,
        CALLS_LEAF,
        &["-L", &lib, "-lleaf", RUNPATH, &format!("-Wl,-rpath,{lib}")],
    );
    project.declare("", &format!("app = 'path:{app}'"));
    project.cell(["app"]).exits(40);
    project.cell([app]).exits(40);
}

#[test]
fn static_programs_bring_no_library() {
    for flag in ["-static", "-static-pie"] {
        let project = Project::new();
        project.compile("app", "int main(void) { return 5; }", &[flag]);
        project.declare("", "app = 'path:app'");
        project.cell(["app"]).exits(5);
        assert!(!project.read("toolcell.lock").contains("libc.so"));
    }
}

#[test]
fn program_gives_a_tool_another_name() {
    let project = Project::new();
    project.declare("ls", "show = { from = '*', program = 'cat' }");
    project.write("note", "hello");
    project.cell(["show", "note"]).succeeds().prints("hello");
    project.cell(["ls", "/opt/toolcell/bin"]).prints("ls\nshow\n");
    project.cell(["cat", "note"]).exits(127);
}

#[test]
fn a_script_runs_once_its_interpreters_are_declared() {
    let shebangs = [
        ("#!/bin/bash", "", "bash"),
        ("#! /usr/bin/bash -e", "", "bash"),
        ("#!/usr/bin/env bash", "bash", "env"),
        ("#!/usr/bin/env -S bash -e", "env", "bash"),
    ];
    for (shebang, declared, missing) in shebangs {
        let project = Project::new();
        project.write_executable("scripts/deploy", &format!("{shebang}\necho deployed $1\n"));
        project.declare(declared, "deploy = 'path:scripts/deploy'");
        project.toolcell("build").exits(3).says("deploy").says(&format!("toolcell add {missing}"));

        project.declare(&format!("{declared} {missing}"), "deploy = 'path:scripts/deploy'");
        project.cell(["deploy", "now"]).succeeds().prints("deployed now\n");
    }
}

#[test]
fn a_project_link_may_not_leave_the_project() {
    let project = Project::new();
    project.write(project.outside("secret"), "private");
    project.link("data", "../secret");
    project.declare("cat", "[files]\n'/etc/data' = 'path:data'");
    project.cell(["cat", "/etc/data"]).exits(125).prints("").says("data");
}

#[test]
fn a_declared_library_can_be_loaded_at_run_time() {
    let source = "#include <dlfcn.h>\nint main(void) { return !dlopen(\"libz.so.1\", RTLD_NOW); }";
    let project = Project::new();
    project.compile("app", source, &[]);
    project.declare("", "app = 'path:app'");
    project.cell(["app"]).exits(1);
    project.declare("", "app = 'path:app'\n[libraries]\n'libz.so.1' = '*'");
    project.cell(["app"]).succeeds();
}

#[test]
fn files_come_from_the_project_or_the_host() {
    let project = Project::new();
    let tree = project.outside("tree");
    project.write("conf/app.conf", "conf ");
    project.write(format!("{tree}/deep/leaf"), "leaf");
    project.link(format!("{tree}/alias"), "deep/leaf");
    project.declare(
        "cat",
        &format!("[files]\n'/etc/app.conf' = 'path:conf/app.conf'\n'{tree}' = '*'"),
    );
    project.cell(["cat", "/etc/app.conf", &format!("{tree}/alias")]).succeeds().prints("conf leaf");
}

#[test]
fn a_data_tree_does_not_smuggle_in_a_program() {
    let project = Project::new();
    project.write("data/readme", "text");
    project.compile("data/stowaway", "int main(void) { return 5; }", &[]);
    project.declare("ls", "[files]\n'/data' = 'path:data'");
    project.cell(["ls", "/data"]).succeeds().prints("readme\n");
}

#[test]
fn two_files_for_one_path_are_an_error_that_names_both() {
    let project = Project::new();
    project.write("impostor", "text");
    project.declare("cat", "[files]\n'/usr/bin/cat' = 'path:impostor'");
    project.toolcell("build").exits(3).says("/usr/bin/cat").says("impostor");
}

#[test]
fn a_program_cannot_be_brought_in_as_a_loader() {
    let project = Project::new();
    project.declare("", "app = \"path:app\"");
    project.compile(
        "app",
        "int main(void) { return 0; }",
        &["-Wl,--dynamic-linker=/usr/bin/busybox"],
    );
    project.toolcell("lock").exits(3).says("no dynamic loader at /usr/bin/busybox");
    project.compile("app", "int main(void) { return 0; }", &[]);
    project.toolcell("lock").succeeds();
}

#[test]
fn a_pinned_library_that_the_manifest_does_not_name_is_protected() {
    let project = Project::new();
    project.compile("lib/libown.so", "int own(void) { return 0; }", &["-shared"]);
    let flags = ["-Llib", "-lown", "-Wl,-rpath,$ORIGIN/lib"];
    project.compile("app", "int own(void); int main(void) { return own(); }", &flags);
    project.declare("bash", "app = \"path:app\"");
    project.bash("echo >> lib/other").succeeds();
    project.bash("echo >> lib/libown.so").succeeds().says("held back from the host: lib/libown.so");
}
