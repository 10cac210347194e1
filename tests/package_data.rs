//! A tool of the host brings its package's data and helpers, and nothing that is private.

use crate::support::{Launch, Project};

/// Prints the files that its arguments name, from its prefix. With `--render`, it starts a helper.
const REPORT: &str = r#"#include <libgen.h>
    #include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    int main(int count, char **words) {
        char own[4096] = {0}, text[99];
        if (readlink("/proc/self/exe", own, 4095) < 0 || chdir(dirname(dirname(own)))) return 2;
        if (count > 1 && !strcmp(words[1], "--render")) execl("libexec/render", "render", (char *)0);
        for (int n = 1; n < count; n++) {
            FILE *file = fopen(words[n], "r");
            if (!file) return 1;
            while (fgets(text, sizeof text, file)) fputs(text, stdout);
        }
    }"#;

fn printing(text: &str) -> String {
    format!("#include <stdio.h>\nint main(void) {{ puts(\"{text}\"); }}")
}

/// A project, and the prefix beside it in which `report` is installed.
fn installed(folder: &str) -> (Project, String) {
    let project = Project::new();
    let prefix = project.outside(folder);
    project.compile(format!("{prefix}/bin/report"), REPORT, &[]);
    project.write(format!("{prefix}/share/report/title"), "Sales\n");
    project.declare("bash", &format!("report = 'path:{prefix}/bin/report'"));
    (project, prefix)
}

#[test]
fn a_tool_brings_its_prefixs_data_unless_it_is_told_not_to() {
    let (project, prefix) = installed("app");
    project.write(format!("{prefix}/share/man/man1/report.1"), "manual");
    project.write(format!("{prefix}/notes"), "a checkout's");
    project.cell(["report", "share/report/title"]).succeeds().prints("Sales\n");
    for absent in ["share/man/man1/report.1", "notes"] {
        project.cell(["report", absent]).exits(1);
    }
    project.toolcell(&format!("why {prefix}/share/report/title")).shows("data of tools.report");

    project.declare("", &format!("report = {{ from = 'path:{prefix}/bin/report', data = false }}"));
    project.cell(["report"]).succeeds();
    project.cell(["report", "share/report/title"]).exits(1);
}

#[test]
fn without_data_there_are_no_features() {
    let project = Project::new();
    project.declare("", "git = { from = '*', data = false, features = ['https'] }");
    project.toolcell("lock").exits(3).says("`data = false` leaves out");
}

#[test]
fn a_packages_own_program_is_a_helper_and_one_for_people_is_absent() {
    let (project, prefix) = installed("app");
    project.compile(format!("{prefix}/libexec/render"), &printing("rendered"), &[]);
    for name in ["bin/report-admin", "share/report/tests/sample"] {
        project.compile(format!("{prefix}/{name}"), &printing("ran"), &[]);
    }
    for name in ["curl", "dash"] {
        project.write_executable(format!("{prefix}/libexec/{name}"), "");
        project.write(
            format!("{prefix}/libexec/{name}"),
            std::fs::read(format!("/usr/bin/{name}")).unwrap(),
        );
    }
    project.write_executable(format!("{prefix}/libexec/runner"), "");
    project.write(format!("{prefix}/libexec/runner"), std::fs::read("/usr/bin/bash").unwrap());
    project.cell(["report", "--render"]).succeeds().prints("rendered\n");
    project.toolcell("why render").succeeds().shows("helper of tools.report");
    project.bash("render").exits(127);
    let all = format!("cd {prefix}; shopt -s globstar; echo bin/* libexec/* share/**");
    project.bash(&all).prints("bin/report libexec/render share/ share/report share/report/title\n");
}

#[test]
fn what_is_private_or_holds_a_login_stays_out() {
    let (project, prefix) = installed("opt/app");
    project.write(format!("{prefix}/etc/plain.conf"), "colour = red\n");
    project.write(format!("{prefix}/etc/login.conf"), "password = hunter2\n");
    project.write(format!("{prefix}/share/report/key"), "key");
    project.chmod(format!("{prefix}/share/report/key"), 0o600);
    project.write(format!("{prefix}/.env"), "A=1");
    project.write(format!("{prefix}/share/report/server.key"), "-----BEGIN PRIVATE KEY-----");
    project.write(format!("{prefix}/share/report/secrets.yaml"), "password: hunter2");
    // A program that is not everyone's does not make every private file the tool's.
    project.chmod(format!("{prefix}/bin/report"), 0o750);
    // A link must not bring what would stay out by itself.
    project.link(format!("{prefix}/share/report/login"), "../../etc/login.conf");
    project.write(format!("{prefix}/settings.json"), r#"{"password": "hunter2",}"#);
    project.link(format!("{prefix}/share/report/settings"), "../../settings.json");
    let hint = format!("toolcell add {prefix}/etc/login.conf");
    project.toolcell("lock").succeeds().says(&hint).omits("plain.conf");
    project.cell(["report", "etc/plain.conf"]).succeeds();
    let shared = ["login", "settings", "key", "server.key", "secrets.yaml"]
        .map(|it| format!("share/report/{it}"));
    for absent in shared.iter().map(String::as_str).chain(["etc/login.conf", ".env"]) {
        project.cell(["report", absent]).exits(1);
    }
    project.toolcell(&hint["toolcell ".len()..]).succeeds();
    project.cell(["report", "etc/login.conf"]).succeeds();
}

#[test]
fn an_unrecorded_installation_brings_its_dotfiles_and_no_login_of_any_form() {
    let (project, prefix) = installed("opt/app");
    let harmless = [
        (".version", "1"),
        ("share/report/config/names.py", "SECRET_KEY = 'AWS_SECRET_ACCESS_KEY'"),
        ("share/report/specifications/a-1.gemspec", ""),
        ("share/report/gems/a-1/config/sample.yml", "password: sample1"),
        ("share/report/template/.gitignore", ".env"),
        ("share/report/template/.env.example", "PASSWORD="),
        ("share/report/token.py", "token = read()\nACCESS_TOKEN = 'access_token'"),
    ];
    let logins = [
        ("share/report/settings.py", "API_KEY = \"hunter7Zp2mXv9Lk4Tb8Rw3\""),
        ("share/report/token", "hunter"),
        ("share/report/.netrc", "machine example.com login me password hunter"),
        ("share/report/.env.staging", "API_KEY=hunter"),
        ("share/other.txt", "PASSWORD=hunter"),
        (".aws/sso", "hunter"),
        ("share/report/gems/a-1/.env", "A=hunter"),
    ];
    for (name, text) in harmless.into_iter().chain(logins).chain([(".git/config", "hunter")]) {
        project.write(format!("{prefix}/{name}"), text);
    }
    let locking = project.toolcell("lock");
    let pinned = project.closure().join(&prefix[1..]);
    for (name, _) in harmless {
        assert!(pinned.join(name).exists(), "{name}");
    }
    for (name, _) in logins {
        locking.says(&format!("toolcell add {prefix}/{}`", name.trim_end_matches("/sso")));
    }
    project.program("grep").args(["-r", "hunter"]).arg(pinned).outcome().exits(1);
}

#[test]
fn data_that_no_package_lists_leaves_the_machine_only_when_asked() {
    let (project, prefix) = installed("app");
    project.write(format!("{prefix}/share/notes"), "of no known form");
    for command in ["export -o archive", "export --format oci -o image", "push ./cache"] {
        let refused = project.toolcell(command);
        refused.exits(3).says(&format!("{prefix}/share/report\n")).says("share/notes");
        assert!(!["archive", "image", "cache"].iter().any(|name| project.has(name)));
    }
    project.toolcell("export -o archive --include-unrecorded").succeeds();
    project.declare(
        "bash",
        &format!("report = {{ from = 'path:{prefix}/bin/report', data = false }}"),
    );
    project.toolcell("export -o archive").succeeds();
}

#[test]
fn a_file_of_the_manifest_takes_the_place_of_a_packages() {
    let (project, prefix) = installed("app");
    project.toolcell("lock").succeeds();
    project.write("title", "Costs\n");
    let files = format!("[files]\n'{prefix}/share/report/title' = 'path:title'\n");
    project.write("toolcell.toml", project.read("toolcell.toml") + &files);
    project.cell(["report", "share/report/title"]).succeeds().prints("Costs\n");
}

#[test]
fn a_wrapper_script_finds_its_files_by_its_own_path() {
    let (project, prefix) = installed("app");
    let script = "#!/bin/sh\nexec \"$(dirname \"$0\")/report\" share/report/title \"$@\"\n";
    project.write_executable(format!("{prefix}/bin/it's"), script);
    let mut add = project.command("add");
    add.arg(format!("title=path:{prefix}/bin/it's")).outcome().succeeds().says("# for title");
    project.toolcell("remove report").succeeds();
    project.toolcell("lock --update").succeeds();
    project.cell(["title", "share/report/title"]).succeeds().prints("Sales\nSales\n");
    project.bash("report").exits(127);

    let lock = project.read("toolcell.lock");
    let (before, after) = lock.split_once("script = ").unwrap();
    project.write(
        "toolcell.lock",
        format!("{before}script = {}", after.replacen("it's", "report", 1)),
    );
    project.toolcell("lock --check").exits(1).says("starts another file");
}

#[test]
fn a_systems_package_brings_its_dependencies_data_and_is_named() {
    let project = Project::with_tools("ruby file");
    let code = r#"require "yaml"; require "json"; puts YAML.load("a: [1]").to_json"#;
    project.cell(["ruby", "-e", code]).succeeds().prints("{\"a\":[1]}\n");
    project.toolcell("why ruby").succeeds().shows("of the package dpkg:ruby");
    project.toolcell("why libmagic-mgc").succeeds().shows("magic.mgc").shows("tools.file");
    project.toolcell("ls --tree").succeeds().shows("─ dpkg:libmagic-mgc@");
    for absent in ["/usr/share/doc", "/usr/share/man", "/usr/share/locale", "/usr/bin/gem"] {
        assert!(!project.closure().join(&absent[1..]).exists(), "{absent}");
    }
    project.write("other.toml", "base = 'host'\n[tools]\nruby = '*'");
    project.toolcell("lock -m other.toml").succeeds();
    let diff = project.toolcell("diff other.toml toolcell.toml");
    diff.exits(1).shows("dpkg:libmagic-mgc@").omits("magic.mgc");
}

#[test]
fn a_global_npm_command_brings_the_packages_that_it_requires() {
    let mut project = Project::new();
    let modules = project.outside("npm/lib/node_modules");
    let write =
        |name: &str, text: &str| project.write_executable(format!("{modules}/{name}"), text);
    write(
        "greet/package.json",
        r#"{"name": "greet", "version": "1", "dependencies": {"words": "1"}}"#,
    );
    write("greet/cli.js", "#!/usr/bin/env node\nconsole.log(require('words'))");
    for name in ["words", "stranger"] {
        write(&format!("{name}/package.json"), "{}");
        write(
            &format!("{name}/index.js"),
            "module.exports = 'hello'\nconst token = 'q7Zp2mXv9Lk4Tb8Rw3Nc'",
        );
    }
    project.link(project.outside("npm/bin/greet"), "../lib/node_modules/greet/cli.js");
    project.set("PATH", format!("{}:/usr/bin", project.outside("npm/bin")));
    project.toolcell("init greet").succeeds().says("added env = \"*\" # for greet");
    project.toolcell("run -- greet").succeeds().prints("hello\n");
    project.cell(["node", "-e", &format!("require('{modules}/stranger')")]).exits(1);
}

#[test]
fn a_command_of_a_virtual_environment_brings_what_pip_recorded() {
    let project = Project::new();
    let venv = project.outside("venvs/greet");
    project.program("python3").args(["-m", "venv", "--without-pip", &venv]).outcome().succeeds();
    let mut python = project.program(format!("{venv}/bin/python"));
    let site =
        python.args(["-c", "import site; print(site.getsitepackages()[0])"]).outcome().text();
    for (name, more) in [
        ("greet", "../../../bin/greet,,\n/etc/debian_version,,\n"),
        ("some_words", ""),
        ("stranger", ""),
    ] {
        let code = "text = 'hello'\nSAMPLE_TOKEN = 'q7Zp2mXv9Lk4Tb8Rw3Nc'";
        project.write(format!("{site}/{name}.py"), code);
        project.write(format!("{site}/{name}-1.dist-info/RECORD"), format!("{name}.py,,\n{more}"));
    }
    let requires = "Requires-Dist: Some.Words>=1\nRequires-Dist: stranger; extra == 'more'\n";
    project.write(format!("{site}/greet-1.dist-info/METADATA"), requires);
    let script = format!("#!{venv}/bin/python\nimport sys\nprint(__import__(sys.argv[1]).text)");
    project.write_executable(format!("{venv}/bin/greet"), &script);
    project.toolcell(&format!("init path:{venv}/bin/greet")).succeeds().says("python3 = \"*\"");
    project.toolcell("run -- greet some_words").succeeds().prints("hello\n");
    project.toolcell("run -- greet stranger").exits(1).says("No module named");
    let lock = project.read("toolcell.lock");
    assert!(lock.contains("some_words") && !lock.contains("debian_version"), "{lock}");
    project.toolcell("export -o archive").succeeds();
}

#[test]
fn a_shell_leaves_with_its_line_though_a_package_has_it() {
    let (project, prefix) = installed("app");
    let dash = format!("{prefix}/libexec/dash");
    project.write_executable(&dash, "");
    project.write(&dash, std::fs::read("/usr/bin/dash").unwrap());
    project.toolcell(&format!("add path:{dash}")).succeeds();
    project.toolcell("lock --update").succeeds();
    project.cell([&dash, "-c", "true"]).succeeds();
    project.toolcell("remove dash").succeeds();
    project.cell([&dash, "-c", "true"]).exits(127);
}

#[test]
fn an_installation_under_a_strict_umask_brings_its_data() {
    let (project, prefix) = installed("app");
    project.program("chmod").args(["-R", "go=", &prefix]).outcome().succeeds();
    project.cell(["report", "share/report/title"]).succeeds().prints("Sales\n");
}
