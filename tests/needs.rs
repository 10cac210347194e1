//! The tools that a tool needs: `init` and `add` declare them, and `lock` lists them.

use crate::support::Project;

/// A project beside which the host has `app`, a `script` in a prefix of its own.
fn with_app(script: &str) -> (Project, String) {
    let project = Project::new();
    let app = project.outside("app/bin/app");
    project.write_executable(&app, script);
    (project, format!("path:{app}"))
}

#[test]
fn init_and_add_write_the_lines_that_a_tool_needs_and_trust_them() {
    let (project, app) =
        with_app("#!/usr/bin/env sh\n[ \"$1\" = up ] && echo a | tr a A\nexit 0\n");
    project.toolcell("init make").succeeds().says("added sh = \"*\" # for make\n");
    project.toolcell(&format!("add {app}")).succeeds().says("added env").says("added tr");
    let manifest = project.read("toolcell.toml");
    assert!(manifest.contains("\nsh = \"*\" # for make\n"), "{manifest}");
    assert!(manifest.contains("\ntr = \"*\" # for app\n"), "{manifest}");
    project.toolcell("run -- app up").succeeds().prints("A\n");
    // Only some of its work needs this one.
    project.toolcell("remove tr").succeeds();
    project.toolcell("remove env").exits(3).says("tools.app needs `env`");
    project.toolcell("remove app").succeeds().says("toolcell remove env`");
}

#[test]
fn one_error_lists_all_the_lines_that_a_manifest_lacks() {
    let (project, app) = with_app("#!/usr/bin/env perl\nprint 42;\n");
    project.declare("make", &format!("app = '{app}'"));
    let hint = "run `toolcell add env perl sh`, or add `env = \"*\"`, `perl = \"*\"`, `sh = \"*\"`";
    project.toolcell("lock").exits(3).says("tools.app, tools.make need").says(hint);
    project.toolcell("add env perl sh").succeeds();
    project.cell(["app"]).succeeds().prints("42");
}

#[test]
fn add_declares_nothing_for_a_line_that_someone_else_wrote() {
    let (project, app) = with_app("#!/usr/bin/perl\n");
    project.toolcell("init true").succeeds();
    project.declare("true", &format!("app = '{app}'"));
    project.toolcell("add cat").exits(3).says("tools.app needs `perl`");
    assert!(!project.read("toolcell.toml").contains("perl"));

    project.declare("true", "");
    project.write("toolsets/recipes/cat.toml", "tools = ['cat']\nneeds = ['curl']");
    project.toolcell("add cat").exits(3).says("tools.cat needs `curl`");
}

#[test]
fn bash_serves_as_sh_only_for_a_tool_that_needs_one() {
    let project = Project::with_tools("bash ls");
    project.bash("[[ -e /bin/sh ]]").exits(1);
    project.write("Makefile", "all: ; @echo $$BASH_VERSION && true\n");
    project.toolcell("add make").succeeds().omits("added");
    assert!(!project.cell(["make"]).succeeds().text().is_empty());
    project.toolcell("remove bash").exits(3).says("needs `sh`");
    project.toolcell("remove make").succeeds();
    project.bash("[[ -e /bin/sh ]]").exits(1);
}

#[test]
fn a_trial_finds_what_no_reading_could() {
    let project = Project::new();
    let prefix = project.outside("app");
    // It puts the names together, and stops at the first thing that it lacks.
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        int main(void) {
            char text[999];
            sprintf(text, "%s/share/doc/%s", PREFIX, "banner");
            if (!fopen(text, "r")) return 1;
            sprintf(text, "%s/bin/app-%s && %s%s 1", PREFIX, "core", "se", "q");
            return !!system(text);
        }"#;
    project.compile(format!("{prefix}/bin/app"), source, &[&format!("-DPREFIX=\"{prefix}\"")]);
    for name in ["app-core", "app-admin"] {
        project.compile(format!("{prefix}/bin/{name}"), "int main(void) {}", &[]);
    }
    for name in ["banner", "manual"] {
        project.write(format!("{prefix}/share/doc/{name}"), name);
    }
    project.toolcell(&format!("init path:{prefix}/bin/app")).succeeds().says("added seq");
    project.toolcell("run -- app").succeeds().prints("1\n");
    let parts = project.toolcell("ls --all");
    parts.shows("app-core").shows("banner").omits("app-admin").omits("manual");
}

#[test]
fn a_projects_own_tool_is_tried_only_once_it_is_trusted() {
    let project = Project::new();
    project.write_executable("app", "#!/bin/sh\n$(echo nl) </dev/null\n");
    project.declare("sh", "app = 'path:app'");
    project.toolcell("lock").succeeds().omits("nl");
    project.toolcell("trust --yes").succeeds().says("toolcell add nl");
    project.toolcell("add path:app nl").succeeds();
    project.toolcell("run -- app").succeeds();
}

#[test]
fn a_network_client_is_never_a_helper() {
    let project = Project::new();
    project.toolcell("init git[ssh]").succeeds().says("added ssh = \"*\" # for git");
    project.write("toolsets/recipes/cat.toml", "tools = ['cat']\nhelpers = [{ tool = 'curl' }]");
    project.declare("cat", "");
    project.toolcell("lock").exits(3).says("`curl = \"*\"`");
}

#[test]
fn a_program_that_the_host_lacks_is_pointed_to_its_packages() {
    let mut project = Project::new();
    project.set("PATH", "/usr/bin");
    project
        .toolcell("init vitest")
        .exits(3)
        .says("toolcell add vitest=npm:vitest")
        .omits("did you mean");
}

#[test]
fn the_utilities_that_a_program_or_its_private_scripts_start_are_declared() {
    let (project, app) =
        with_app("#!/bin/sh\n[ \"$1\" = go ] && exec \"${0%/*}/../libexec/work\"\n");
    project.write_executable(project.outside("app/libexec/work"), "#!/bin/sh\nbasename /a/done\n");
    let source = r#"#include <stdio.h>
        int main(int count, char **words) { return count == 1 && pclose(popen("sort -u /dev/null", "r")); }"#;
    project.compile(project.outside("unique"), source, &[]);
    project.toolcell(&format!("init {app} path:{}", project.outside("unique"))).succeeds();
    project.toolcell("run -- app go").succeeds().prints("done\n");
    project.toolcell("run -- unique").succeeds();
}

#[test]
fn a_line_that_someone_else_wrote_does_not_choose_the_source_of_a_need() {
    let project = Project::new();
    let shell = project.outside("other/sh");
    project.link(&shell, "/usr/bin/bash");
    project.toolcell("init true").succeeds();
    project.write_executable("aaa", &format!("#!{shell}\n"));
    project.declare("true", "aaa = 'path:aaa'");
    project.toolcell("add make").succeeds().says("added sh = \"*\"");
}

#[test]
fn a_projects_tool_that_is_named_by_its_whole_path_waits_for_trust_too() {
    let project = Project::new();
    project.write_executable("app", "#!/bin/sh\n$(echo nl) </dev/null\n");
    project.declare("sh", &format!("app = 'path:{}'", project.path("app").display()));
    project.toolcell("lock").succeeds().omits("nl");
    project.toolcell("trust --yes").succeeds().says("toolcell add nl");
}

#[test]
fn a_network_client_is_named_but_added_only_where_a_recipe_needs_it() {
    let (project, app) = with_app("#!/bin/sh\n$(echo curl) --version\n");
    project.toolcell(&format!("init {app}")).succeeds().says("toolcell add curl");
    assert!(!project.read("toolcell.toml").contains("curl"));
    project.toolcell("add scp").succeeds().says("added ssh");
}

#[test]
fn sh_can_be_refused() {
    let project = Project::with_tools("bash gawk");
    project.bash("[[ -e /bin/sh ]]").succeeds();
    project.write("common.toml", "tools.sh = '*'");
    project.write(
        "toolcell.toml",
        "extends = ['common.toml']\n".to_owned() + &project.read("toolcell.toml") + "sh = false",
    );
    project.bash("[[ -e /bin/sh ]]").exits(1);
}

#[test]
fn an_index_that_only_the_lock_asks_for_is_not_trusted() {
    let project = Project::new();
    project.toolcell("init ls cat").succeeds();
    let (lock, genuine) = (project.read("toolcell.lock"), "host:/usr/lib/locale/C.utf8");
    assert!(lock.contains(genuine), "{lock}");
    let forged = lock.replace(genuine, "index:graphviz:/usr/bin/ls");
    project.write(
        "toolcell.lock",
        forged.replace("data of /usr/lib/x86_64-linux-gnu/libc.so.6", "data of tools.ls"),
    );
    project.write("toolcell.toml", project.read("toolcell.toml").replace("cat = \"*\"", ""));
    project.toolcell("run -- ls").exits(125).says("index:graphviz:/usr/bin/ls");
}

#[test]
fn tar_comes_with_gzip() {
    let project = Project::new();
    project.toolcell("init tar").succeeds().says("added gzip");
    project.toolcell("run -- tar czf /tmp/a.tgz toolcell.toml").succeeds();
}

#[test]
fn a_helper_that_is_declared_later_keeps_sh_once_its_tool_has_gone() {
    let project = Project::new();
    let (app, helper) = (project.outside("app/bin/app"), project.outside("app/libexec/work"));
    project.compile(&app, "int main(void) {}", &[]);
    // The trial, which passes a flag, sees no start.
    let source = r#"#include <stdlib.h>
        int main(int count, char **words) { return count == 1 && system(":"); }"#;
    project.compile(&helper, source, &[]);
    project.toolcell(&format!("init bash path:{app}")).succeeds();
    project.toolcell(&format!("add path:{helper}")).succeeds();
    project.toolcell("remove app").succeeds();
    project.toolcell("run -- work").succeeds();
}
