//! Recipes of a project's own, marks, and misses that explain themselves.

use crate::support::{Launch, Project};

/// A host tool, `report`, that needs a data file, a helper and a variable.
fn with_report(recipe: &str) -> Project {
    let project = Project::new();
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(void) {
            char title[20], *path = getenv("REPORT_TITLE"), *helper = getenv("REPORT_HELPER");
            FILE *file = path ? fopen(path, "r") : 0;
            if (!file || !fgets(title, sizeof title, file) || !helper) return 1;
            return execl(helper, "render", title, (char *)0);
        }"#;
    project.compile(project.outside("app/bin/report"), source, &[]);
    let render = "#include <stdio.h>\nint main(int n, char **v) { printf(\"<%s>\", v[1]); }";
    project.compile(project.outside("app/libexec/render"), render, &[]);
    project.write(project.outside("app/share/title"), "Sales");
    project.write("toolsets/recipes/report.toml", format!("tools = ['report']\n{recipe}"));
    project.declare("bash", &format!("report = 'path:{}'", project.outside("app/bin/report")));
    project
}

const WHOLE: &str = r#"
data = [{ path = ["{prefix}/none", "{prefix}/share/t*"], env = "REPORT_TITLE" }]
helpers = [{ path = "{prefix}/libexec/render", env = "REPORT_HELPER" }]
smoke = [{ run = ["{tool}"], output = "<S*>" }]
"#;

#[test]
fn a_projects_recipe_brings_data_helpers_and_variables() {
    with_report("").cell(["report"]).exits(1);
    let project = with_report(WHOLE);
    project.cell(["report"]).succeeds().prints("<Sales>");
    project.bash("render").exits(127);
    project.toolcell("why render").succeeds().shows("helper of tools.report");
    project.bash("echo >> toolsets/recipes/report.toml").succeeds().says("held back");
}

#[test]
fn a_projects_smoke_test_runs_only_once_it_is_trusted() {
    let project = with_report(&WHOLE.replace("<S*>", "<Costs>"));
    for command in ["lock", "build", "run --dry-run -- report"] {
        project.toolcell(command).succeeds().omits("Sales");
    }
    project.toolcell("trust").exits(1).omits("Sales");
    project.toolcell("trust --yes").exits(3).says("should print `<Costs>`").says("<Sales>");
    project.toolcell("run -- report").exits(125);
}

#[test]
fn a_tool_that_fails_its_smoke_test_is_not_pinned() {
    let project = Project::new();
    project.compile(project.outside("jq"), "int main(void) { return 0; }", &[]);
    project.declare("", &format!("jq = 'path:{}'", project.outside("jq")));
    project.toolcell("lock").exits(3).says("should print `true`");
    assert!(!project.has("toolcell.lock"));
}

#[test]
fn a_smoke_test_has_the_tools_that_its_own_needs_and_no_others() {
    let project = Project::with_tools("sh cat");
    project.toolcell("lock").succeeds();
    // It passes for make if it finds `sh` and not `cat`.
    let make = r#"
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            printf("%d", access("/usr/bin/sh", X_OK) == 0 && access("/usr/bin/cat", X_OK) ? 42 : 0);
        }"#;
    project.compile(project.outside("make"), make, &[]);
    project.declare("sh cat", &format!("make = 'path:{}'", project.outside("make")));
    project.toolcell("lock").succeeds();
    project.cell(["make"]).succeeds().prints("0");
}

#[test]
fn a_projects_files_have_no_say_in_pythons_bytecode() {
    let bytecode = |project: &Project| {
        let parts =
            project.toolcell("ls --json").succeeds().json()["parts"].as_array().unwrap().clone();
        parts
            .into_iter()
            .find(|part| {
                part["origin"].as_str().is_some_and(|origin| origin.starts_with("bytecode:"))
            })
            .unwrap()
    };
    let (plain, planted) = (Project::with_tools("python3"), Project::new());
    planted.write("py_compile.py", "raise SystemExit('planted')");
    planted
        .program("python3")
        .args(["-m", "zipfile", "-c", "first.zip", "py_compile.py"])
        .outcome()
        .succeeds();
    let first =
        plain.program("python3").args(["-c", "import sys; print(sys.path[1])"]).outcome().text();
    planted.declare("python3", &format!("[files]\n'{first}' = 'path:first.zip'"));
    planted.cell(["python3", "-I", "-c", "import py_compile"]).exits(1).says("planted");
    assert_eq!(bytecode(&planted)["sha256"], bytecode(&plain)["sha256"]);
}

#[test]
fn a_smoke_test_sees_no_workspace() {
    let project = Project::new();
    project.declare("bash", "");
    let script =
        format!("test -e {} && echo seen || echo hidden", project.path("toolcell.toml").display());
    let recipe = format!(
        "tools = ['bash']\nsmoke = [{{ run = ['{{tool}}', '-c', '{script}'], output = 'hidden' }}]"
    );
    project.write("toolsets/recipes/bash.toml", recipe);
    project.bash(&script).succeeds().prints("seen\n");
}

#[test]
fn a_general_purpose_program_is_never_a_helper() {
    for (helper, name) in
        [("'/usr/bin/sh'", "sh"), ("{ tool = 'sed' }", "sed"), ("'/usr/bin/busybox'", "busybox")]
    {
        let project = with_report(&format!("helpers = [{helper}]"));
        project.toolcell("lock").exits(3).says(&format!("`{name} = \"*\"`"));
    }
    with_report("helpers = [{ tool = 'basename' }]").toolcell("lock").succeeds();
}

#[test]
fn a_feature_needs_its_tools_declared_and_keeps_them() {
    let project = Project::new();
    project.toolcell("init git").succeeds();
    project.toolcell("add git[submodul]").exits(3).says("did you mean `submodule`");
    project.toolcell("add git[submodule]").succeeds().says("added sed").says("added sh");
    project.toolcell("add git[https] git").succeeds();
    assert!(project.read("toolcell.toml").contains(r#"features = ["submodule", "https"]"#));
    project.toolcell("remove sed").exits(3).says("needs `sed`");
}

#[test]
fn a_mistake_in_a_recipe_shows_its_line() {
    with_report("helper = []").toolcell("lock").exits(3).says("report.toml:2").says("`helpers`");
    with_report("data = ['{prefx}/share']").toolcell("lock").exits(3).says("unknown variable");
    with_report("data = ['{prefix}/none']").toolcell("lock").exits(3).says("app/none");
}

#[test]
fn add_does_not_trust_a_recipe_that_was_lying_in_wait() {
    let project = Project::new();
    project.toolcell("init true").succeeds();
    project.write("toolsets/recipes/cat.toml", "tools = ['cat']\ndata = ['/etc/ld.so.conf']");
    project.toolcell("add ls").succeeds();
    project.toolcell("run -- true").succeeds();
    project.toolcell("add cat").succeeds();
    project.toolcell("run -- true").exits(125).says("the project's recipe cat");
    project.toolcell("trust --yes").succeeds().shows("/etc/ld.so.conf");
}

#[test]
fn a_preset_is_added_trusted_and_cut_down() {
    let project = Project::new();
    project.toolcell("init preset:shel").exits(2).says("preset:shell");
    project.toolcell("init jq").succeeds();
    project.toolcell("add preset:shell").succeeds();
    project.toolcell("run -- tar --version").succeeds();
    project.toolcell("remove tar").succeeds();
    project.toolcell("run -- tar --version").exits(127);
}

#[test]
fn interpreters_and_multi_call_binaries_are_marked() {
    let project = Project::with_tools("jq");
    project.toolcell("lock").succeeds().omits("multi-call");
    assert!(!project.read("toolcell.lock").contains("marks"));
    // A copy under an applet's name gives nothing away but by its contents.
    project.write("list", std::fs::read("/usr/bin/busybox").unwrap());
    project.declare("bash", "ls = 'path:list'");
    project.toolcell("lock").succeeds().says("multi-call binary stands behind `ls`");
    let lock = project.read("toolcell.lock");
    assert!(
        lock.contains(r#"marks = ["multi-call"]"#) && lock.contains(r#"marks = ["interpreter"]"#)
    );
}

#[test]
fn a_shim_is_pinned_as_the_program_that_it_would_start() {
    let project = Project::with_tools("hello");
    project
        .write_executable(project.outside("pyenv/shims/hello"), "#!/bin/sh\nexport PYENV_ROOT=\n");
    for version in ["1.0", "2.0"] {
        let source = format!("#include <stdio.h>\nint main(void) {{ puts(\"{version}\"); }}");
        project.compile(
            project.outside(&format!("pyenv/versions/{version}/bin/hello")),
            &source,
            &[],
        );
    }
    project.write(".python-version", "1\n");
    let run = || {
        project
            .command("run --trust -- hello")
            .env("PATH", project.outside("pyenv/shims"))
            .outcome()
    };
    run().succeeds().prints("1.0\n");
    project.write(".python-version", "2\n");
    run().succeeds().prints("1.0\n");
}

#[test]
fn bash_tells_the_agent_what_is_withheld_and_what_it_has() {
    let project = Project::with_tools("bash jq");
    project.bash("curl").exits(127).says("curl is withheld").says("tools here are: bash jq\n");
    project.bash("jq -n 1").succeeds().omits("withheld");
}

#[test]
fn a_missing_interpreter_or_library_names_its_line() {
    let project = Project::new();
    project.declare("true", "[workspace]\nexec = true");
    project.write_executable("script", "#!/usr/bin/env sh\necho ran\n");
    project.cell(["./script"]).exits(127).says("interpreter `env`").says("toolcell add env");
    project.toolcell("add env").succeeds();
    project.cell(["./script"]).exits(127).says("interpreter `sh`").says("toolcell add sh");
    project.toolcell("add sh").succeeds();
    project.cell(["./script"]).succeeds().prints("ran\n");

    project.compile("app", "int main(void) { return 0; }", &["-Wl,--no-as-needed", "-l:libz.so.1"]);
    project.cell(["./app"]).exits(127).says("library `libz.so.1`").says("toolcell add libz.so.1");
    project.toolcell("add libz.so.1").succeeds();
    project.cell(["./app"]).succeeds();

    project.write_executable("own", "#!/bin/sh\nexit 127\n");
    project.cell(["./own"]).exits(127).omits("error");
}

#[test]
fn a_compiler_without_exec_or_a_hook_without_its_shell_gets_a_warning() {
    let project = Project::with_tools("gcc git");
    project.git_init();
    project.toolcell("lock").succeeds().says("built with `gcc`").says("exec = true");
    project.cell(["git", "status"]).succeeds().omits("hook");
    project.write_executable(".git/hooks/pre-commit", "#!/bin/sh\n");
    project.cell(["git", "status"]).succeeds().says("cannot run the hook").says("add sh");

    project.declare("gcc git sh", "[workspace]\nexec = true");
    project.write_executable(".git/hooks/pre-push", "#!/bin/sh\n");
    project.toolcell("lock").succeeds().omits("warning");
    project.cell(["git", "status"]).succeeds().omits("warning");
}
