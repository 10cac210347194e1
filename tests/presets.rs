//! Presets' extras and features, and the locks that were made before a preset had them.

use std::fs;

use crate::support::Project;

fn tools(project: &Project) -> Vec<String> {
    let listed = project.toolcell("ls --json --locked").succeeds().json();
    listed["tools"].as_object().unwrap().keys().cloned().collect()
}

fn has(project: &Project, tool: &str) -> bool {
    tools(project).iter().any(|name| name == tool)
}

#[test]
fn an_extra_comes_where_the_base_has_it() {
    let mut project = Project::new();
    // A toolchain of rustup's without clippy.
    let (rustup, bin) = (project.outside("user/.rustup"), project.outside("user/.cargo/bin"));
    project.write(format!("{rustup}/settings.toml"), "default_toolchain = 'own'\n");
    project.compile(format!("{rustup}/toolchains/own/bin/other"), "int main(void) {}", &[]);
    project.compile(format!("{bin}/rustup"), "int main(void) {}", &[]);
    project.link(format!("{bin}/ps"), "rustup");
    project.set("PATH", format!("{bin}:/usr/bin"));
    project.toolcell("init preset:shell").succeeds();
    assert!(has(&project, "which") && has(&project, "nproc") && !has(&project, "ps"));
    project.toolcell("lock --check").succeeds();
    project.toolcell("run -- which nohup").succeeds().prints("/opt/toolcell/bin/nohup\n");
    project.toolcell("run -- ps").exits(127).says("toolcell add ps");

    project.set("PATH", "/usr/bin");
    project.toolcell("add jq").succeeds();
    assert!(!has(&project, "ps"));
    project.toolcell("lock --update").succeeds();
    project.toolcell("run -- true").exits(125).says("ps from the base");
}

#[test]
fn python_is_a_second_name_that_gets_around_nothing() {
    let project = Project::new();
    let with = |rest: &str| {
        project
            .write("toolcell.toml", format!("base = 'host'\nextends = ['preset:python']\n{rest}"));
        project.toolcell("lock --update").succeeds();
        has(&project, "python")
    };
    assert!(with(""));
    project.cell(["python", "-c", "import json"]).succeeds();
    assert!(!with("tools.python3 = false"));
    assert!(!with("rules = [{ match = ['python3', '-V'], action = 'allow' }]"));
}

#[test]
fn naming_a_presets_tool_keeps_its_features_unless_others_are_named() {
    let project = Project::new();
    for (line, has_venv) in [("'*'", true), ("{ from = '*', features = [] }", false)] {
        let manifest =
            format!("base = 'host'\nextends = ['preset:python']\ntools.python3 = {line}");
        project.write("toolcell.toml", manifest);
        let _ = fs::remove_file(project.path("toolcell.lock"));
        project.cell(["python3", "-c", "import ensurepip"]).exits(i32::from(!has_venv));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_lock_of_version_1_builds_as_it_did_and_an_update_brings_the_data() {
    let project = Project::new().reaching_conda().sharing_downloads();
    for name in ["toolcell.toml", "toolcell.lock"] {
        let fixture = format!("{}/../tests/fixtures/presets-1/{name}", env!("CARGO_MANIFEST_DIR"));
        fs::copy(fixture, project.path(name)).unwrap();
    }
    let lock = project.read("toolcell.lock");
    project.toolcell("lock --check").succeeds();
    assert!(lock.contains(&project.toolcell("build --locked").succeeds().text()));
    assert_eq!(project.read("toolcell.lock"), lock);
    let work = "cmake --help-module FindZLIB && python -m ensurepip --version";
    project.bash(work).exits(1);

    project.toolcell("trust --yes").succeeds();
    project.toolcell("add jq").succeeds();
    project.toolcell("run --locked -- jq -n 1").succeeds();
    assert!(!has(&project, "which"));

    project.toolcell("lock --update").succeeds();
    project.bash(work).succeeds();
}
