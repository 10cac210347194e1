//! `learn` on a registry's base, with the packages of a mirror on loopback.

use std::fs;

use serde_json::Value;

use super::loopback::configured;
use super::mirror::Mirror;
use crate::support::{Launch, Outcome, Project};

const LIST: &str = "/usr/share/words/list";

fn mirror() -> Mirror {
    let mut mirror = Mirror::start();
    for name in ["first", "second", "optional"] {
        mirror.add(name, "1", "", &[]);
    }
    mirror.add("words", "1", "", &[&LIST[1..]]);
    mirror.publish("one", true);
    mirror
}

/// A project whose only tool is a static shell, which has `cat` and `mkdir` built in.
fn project(mirror: &Mirror) -> Project {
    let project = configured(mirror, "sh = 'path:tools/sh'");
    project.write("tools/sh", fs::read("/bin/busybox").unwrap());
    project.chmod("tools/sh", 0o755);
    project
}

fn toolcell(project: &Project, words: &str, script: &str) -> Outcome {
    let mut command = project.command(words);
    command.args(["--", "sh", "-c", script]).env("APT_CONFIG", project.path("apt.conf")).outcome()
}

fn entries(report: &Value) -> Vec<&str> {
    report["lines"].as_array().unwrap().iter().map(|it| it["entry"].as_str().unwrap()).collect()
}

#[test]
fn what_the_work_misses_is_added_until_it_succeeds() {
    let mirror = mirror();
    let project = project(&mirror);
    let script = format!("set -e; mkdir out; first >>log; /usr/bin/second >>log; cat {LIST} >>log");
    let report = toolcell(&project, "learn --trust --json --write", &script).succeeds().json();
    assert_eq!(entries(&report), ["tools.first", "tools.second", &format!("files.{LIST}")]);
    assert_eq!(report["complete"], true);
    assert_eq!(project.read("log"), "first 1\nsecond 1\nwords");
    toolcell(&project, "run --trust --locked", "first").succeeds().prints("first 1\n");
}

#[test]
fn a_program_is_proposed_only_if_the_work_cannot_do_without_it() {
    let mirror = mirror();
    let project = project(&mirror);
    for (script, expected) in [
        ("command -v optional && optional; first | cat", &["tools.first"][..]),
        ("command -v optional && optional; command -v first >/dev/null", &["tools.first"]),
        ("first || second || optional", &["tools.first"]),
        ("type optional; true", &[]),
    ] {
        let report = toolcell(&project, "learn --trust --json", script).succeeds().json();
        assert_eq!(entries(&report), expected, "{script}");
    }
}

#[test]
fn neither_a_program_of_the_host_nor_a_similar_name_stands_in() {
    let mirror = mirror();
    let project = project(&mirror);
    for name in ["git", "firs"] {
        toolcell(&project, "learn --trust", &format!(": >ran; command -v optional; {name}"))
            .exits(1)
            .prints("")
            .says(&format!("tried to start `{name}`, but no line brings it"));
    }
    assert!(!project.has("ran"));
}

#[test]
fn the_command_and_a_scripts_interpreter_are_learned_too() {
    let mirror = mirror();
    let project = configured(&mirror, "[workspace]\nexec = true");
    project.write_executable("script", "#!/usr/bin/second\n");
    let learn = |word| super::loopback::toolcell(&project, &format!("learn --trust -- {word}"));
    learn("first").succeeds().prints("[tools]\nfirst = \"*\"\n");
    learn("./script").succeeds().prints("[tools]\nsecond = \"*\"\n");
    learn("absent").exits(3).says("no program `absent`");
}
