//! Exit codes, `--status-file` and `--dry-run`.

use serde_json::{Value, json};

use crate::support::{Launch, Project};

/// Runs `toolcell run` with `args`, checks its exit code, and returns its status file.
#[track_caller]
fn status_of(project: &Project, args: &[&str], code: i32) -> Value {
    let file = project.outside("status.json");
    project.command("run --status-file").arg(&file).args(args).outcome().exits(code);
    let status: Value = serde_json::from_str(&project.read(file)).unwrap();
    assert_eq!(status["code"], code, "{status}");
    status
}

#[test]
fn the_commands_own_code_is_told_apart_from_toolcells() {
    let project = Project::with_tools("bash");
    let closure = project.digest();
    for code in [0, 1, 125, 126, 127, 143, 255] {
        let script = format!("exit {code}");
        let status = status_of(&project, &["--trust", "--", "bash", "-c", &script], code);
        assert_eq!(status, json!({ "outcome": "exited", "code": code, "closure": closure }));
    }
}

#[test]
fn a_signal_gives_128_plus_its_number() {
    let project = Project::with_tools("bash");
    for signal in [9, 15] {
        let script = format!("kill -{signal} $$");
        let status = status_of(&project, &["--trust", "--", "bash", "-c", &script], 128 + signal);
        assert_eq!(status["outcome"], "signaled");
        assert_eq!(status["signal"], signal);
    }
}

#[test]
fn a_command_outside_the_toolset_gives_127() {
    let project = Project::with_tools("bash");
    project.cell(["curl"]).exits(127).prints("").says("`curl`").says("toolcell add curl");
    project.cell(["/usr/bin/env"]).exits(127);

    let status = status_of(&project, &["--trust", "--", "curl"], 127);
    assert_eq!(status["outcome"], "not-in-toolset");
    assert!(status["message"].as_str().unwrap().contains("curl"), "{status}");
}

#[test]
fn a_file_that_may_not_execute_gives_126() {
    let project = Project::with_tools("bash");
    project.write_executable("script", "#!/bin/bash\necho ran\n");
    project.cell(["./script"]).exits(126).prints("").says("exec = true");
    assert_eq!(status_of(&project, &["--trust", "--", "./script"], 126)["outcome"], "refused");
}

#[test]
fn a_refusal_to_start_gives_125() {
    let project = Project::with_tools("bash");
    let status = status_of(&project, &["--", "bash", "-c", ":"], 125);
    assert_eq!(status["outcome"], "refused");
    assert!(status["message"].as_str().unwrap().contains("trust"), "{status}");
}

#[test]
fn a_failure_to_start_gives_125() {
    let project = Project::with_tools("bash no-such-tool");
    let status = status_of(&project, &["--trust", "--", "bash", "-c", ":"], 125);
    assert_eq!(status["outcome"], "failed");
    assert!(status["message"].as_str().unwrap().contains("no-such-tool"), "{status}");
}

#[test]
fn a_status_file_that_cannot_be_written_stops_the_command_from_starting() {
    let project = Project::with_tools("bash");
    let mut run = project.command("run --trust --status-file no/such/folder -- bash -c");
    run.arg("echo ran").outcome().exits(125).prints("").says("no/such/folder");
}

#[test]
fn the_status_file_does_not_follow_a_link_that_the_cell_left() {
    let project = Project::with_tools("ln");
    let victim = project.outside("victim");
    project.write(&victim, "precious");
    let plant = format!("ln -sf {victim} status");

    // During the run the file is read-only, so `ln` fails.
    project.toolcell(&format!("run --trust --status-file status -- {plant}")).exits(1);
    assert!(project.read("status").contains("exited"));

    project.toolcell(&format!("run --trust -- {plant}")).succeeds();
    project.toolcell("run --trust --status-file status -- ln --version").exits(125).says("link");
    assert_eq!(project.read(victim), "precious");
}

#[test]
fn other_commands_give_2_for_wrong_usage_and_3_for_a_failure() {
    let project = Project::with_tools("no-such-tool");
    project.toolcell("frobnicate").exits(2).prints("");
    project.toolcell("build --frobnicate").exits(2).prints("");
    project.toolcell("build").exits(3).prints("").says("error: ").says("hint: ");
}

#[test]
fn wrong_usage_of_run_cannot_pass_for_the_commands_code() {
    Project::with_tools("bash").toolcell("run --frobnicate -- bash").exits(125);
}

#[test]
fn dry_run_prints_the_plan_and_runs_nothing() {
    let project = Project::with_tools("touch");
    let plan = project.toolcell("run --trust --dry-run -- touch made");
    plan.succeeds().shows(project.workspace.to_str().unwrap()).shows("noexec").shows("touch");
    assert!(!project.has("made"));

    project.toolcell("run --trust -- touch made").succeeds();
    assert!(project.has("made"));
}

#[test]
fn the_status_file_does_not_follow_a_link_to_its_folder() {
    let project = Project::with_tools("true");
    project.write(project.outside("private/status.json"), "precious");
    project.link("out", &project.outside("private"));
    project.toolcell("run --trust --status-file out/status.json -- true").exits(125).says("link");
    assert_eq!(project.read("out/status.json"), "precious");
    project.toolcell("run --trust --status-file ../private/status.json -- true").succeeds();
}
