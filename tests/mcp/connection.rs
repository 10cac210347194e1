//! How a connection begins and ends, and what no official client would send.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{SERVE, logged};
use crate::rules::rule;
use crate::support::{Launch, Project, Running, eventually};

pub(crate) fn request(id: u32, method: &str, params: &Value) -> String {
    format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))
}

fn greeted(project: &Project) -> Running {
    greet(&mut project.command(SERVE))
}

/// Starts a server, and greets it with the oldest version of the protocol.
pub(crate) fn greet(command: &mut Command) -> Running {
    let client = json!({ "name": "test", "version": "0" });
    let hello =
        json!({ "protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": client });
    let mut server = command.start();
    server.send(request(0, "initialize", &hello)).wait_for("2024-11-05");
    server
}

pub(crate) fn bash(script: &str) -> Value {
    json!({ "name": "run", "arguments": { "command": script } })
}

#[test]
fn an_untrusted_manifest_is_not_served() {
    let project = Project::with_tools("cat");
    project.toolcell("mcp").exits(1).prints("").says("toolcell trust --yes");
    project.toolcell("trust --yes").succeeds();
    project.toolcell("mcp").succeeds().prints("");
}

#[test]
fn the_end_of_a_connection_ends_its_calls_and_is_logged() {
    for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGINT)] {
        let project = Project::with_tools("bash sleep");
        let mut server = greeted(&project);
        server.send(request(1, "tools/call", &bash(">begun; sleep 1000")));
        eventually("the call has begun", || project.has("begun"));
        if let Some(signal) = signal {
            server.signal(signal).wait();
        }
        server.finish().succeeds();
        assert_eq!(
            logged(&project, "call")[0]["argv"],
            json!(["bash", "-c", ">begun; sleep 1000"])
        );
        assert_eq!(logged(&project, "return")[0]["outcome"], "signaled");
        assert_eq!(logged(&project, "end").len(), 1);
        project.toolcell("log --verify").succeeds();
    }
}

#[test]
fn junk_does_not_end_a_connection() {
    let project = Project::with_tools("bash");
    let mut server = greeted(&project);
    server.send(b"\xff not JSON\n[]\n{}\n");
    let mut forged = bash(">ran");
    forged["requestState"] = "0".into();
    server.send(request(1, "tools/call", &forged)).wait_for("no call waits");
    server.send(request(2, "tools/call", &bash("echo $((6 * 7))"))).wait_for(r#""42\n""#);
    assert!(!project.has("ran"));
}

#[test]
fn whatever_has_an_id_is_answered() {
    let project = Project::with_tools("bash");
    let mut server = greeted(&project);
    server.line();
    let write = |content: &str, id: &str| {
        let params =
            format!(r#"{{"name":"write_file","arguments":{{"path":"f","content":{content}}}}}"#);
        format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{params},"id":{id}}}"#)
    };
    for (line, id, phrase) in [
        (write(r#""cut \ud83d""#, "1"), json!(1), "surrogate"),
        (
            write(&"[".repeat(200), "2").replace(r#"{"jsonrpc""#, r#"{"id":2,"jsonrpc""#),
            json!(2),
            "-32700",
        ),
        (write(&format!(r#""{}""#, "x".repeat(16 << 20)), r#""late""#), json!("late"), "16 MiB"),
        (write(r#""x""#, "1.5"), json!(1.5), "-32600"),
        (format!("[{}]", write(r#""x""#, "3")), json!(3), "batches"),
        (r#"{"id":4}"#.into(), json!(4), "-32600"),
    ] {
        let answer: Value = serde_json::from_slice(&server.send(line + "\n").line()).unwrap();
        assert!(answer["id"] == id && answer["error"].to_string().contains(phrase), "{answer}");
    }
    assert!(!project.has("f"));
    // The last line needs no newline.
    server.send(write(r#""whole \ud83d\ude00""#, "5")).finish().succeeds().shows("wrote");
    assert_eq!(project.read("f"), "whole \u{1f600}");
}

#[test]
fn a_stopped_server_does_not_let_a_call_outlast_its_time() {
    let project = Project::new();
    project.declare("bash env sleep", &rule("allow", "env **"));
    let mut server = greeted(&project);
    Command::new("mkfifo").arg(project.path("alive")).outcome().succeeds();
    // The answer to the greeting.
    server.line();
    // What `env` starts runs in a cell of its own.
    for (id, prefix) in [(1, ""), (2, "env ")] {
        let mut call = bash(&format!("{prefix}bash -c 'exec 3>alive; echo >&3; exec sleep 1000'"));
        call["arguments"]["timeout"] = 2.into();
        server.send(request(id, "tools/call", &call));
        let mut reader = project.program("cat").arg("alive").start();
        reader.wait_for("\n");
        server.signal(Signal::SIGSTOP);
        reader.finish().succeeds();
        let answer = String::from_utf8(server.signal(Signal::SIGCONT).line()).unwrap();
        assert!(answer.contains(r#""exit_code":124"#), "{answer}");
    }
}

#[test]
fn the_cell_has_no_hold_on_the_connection() {
    let project = Project::with_tools("bash");
    let mut server = greeted(&project);
    let script = "for fd in /proc/*/fd/* /dev/tty; do echo planted >$fd; done >/dev/null 2>&1";
    server.send(request(1, "tools/call", &bash(script))).wait_for("exit_code");
    for line in server.finish().succeeds().text().lines() {
        serde_json::from_str::<Value>(line).unwrap();
    }
}

#[test]
fn a_request_has_at_most_16_mib() {
    let project = Project::with_tools("bash");
    let mut server = greeted(&project);
    for (id, size, answer) in [(1, (16 << 20) + 1, "-32600"), (2, 16 << 20, "wrote")] {
        let write = |content: &str| {
            let arguments = json!({ "path": id.to_string(), "content": content });
            request(id, "tools/call", &json!({ "name": "write_file", "arguments": arguments }))
        };
        server.send(write(&"x".repeat(size - write("").len()))).wait_for(answer);
    }
    assert!(!project.has("1") && project.has("2"));
}

#[test]
fn only_so_many_calls_wait() {
    let project = Project::with_tools("sleep");
    let mut server = greeted(&project);
    let sleep = json!({ "name": "run", "arguments": { "argv": ["sleep", "1000"] } });
    let requests: Vec<_> = (1..=1025).map(|id| request(id, "tools/call", &sleep)).collect();
    server.send(requests.concat()).wait_for("1024 calls run or wait already");
    server.signal(Signal::SIGTERM).wait().finish().succeeds();
    let returns = logged(&project, "return");
    assert_eq!(returns.iter().filter(|record| record["outcome"] == "failed").count(), 1);
}
