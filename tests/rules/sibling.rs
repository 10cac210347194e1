//! The cell in which an allowed call runs.

use nix::sys::signal::Signal;

use super::{REAL, rule};
use crate::support::{Launch, Project, User, as_each_user};

fn allowing_all(user: User, tools: &str, rest: &str) -> Project {
    Project::with_kubectl(user, tools, &format!("{rest}\n{}", rule("allow", "kubectl **")))
}

#[test]
fn streams_code_and_signals_are_relayed() {
    as_each_user(|user| {
        let project = allowing_all(user, "bash", "");
        let mut echo = project.bash_command("kubectl echo 7").start();
        echo.send("a\0b").finish().exits(7).prints("a\0b").says("on stderr");
        project
            .bash("kubectl get '' $'\\n' <&- | { read -rd ''; echo \"$REPLY\"; }")
            .shows("[] [\n]");
        for signal in [9, 13, 15] {
            project
                .toolcell(&format!("run --trust --status-file status -- kubectl raise {signal}"));
            assert!(project.read("status").contains(&format!("\"signal\": {signal}")));
        }
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let mut run = project.command("run --trust -- kubectl wait").start();
            run.wait_for("waiting").signal(signal).finish().exits(40 + signal as i32);
        }
    });
}

#[test]
fn it_ends_with_its_caller() {
    as_each_user(|user| {
        let project = allowing_all(user, "bash cat", "");
        // The pipe ends only once the sibling has gone.
        let script = "exec 3< <(exec kubectl wait); read -u3; kill -9 $!; cat <&3; echo gone";
        project.bash(script).succeeds().prints("gone\n");
        project.bash("read < <(kubectl wait)").succeeds();
        let mut run = project.command("run --trust -- kubectl wait").start();
        run.wait_for("waiting").signal(Signal::SIGKILL).finish();
    });
}

#[test]
fn it_ends_with_the_cell_though_it_holds_its_callers_line() {
    let project = allowing_all(User::Current, "python3", "");
    let script = r#"
import os, socket, struct
line, (reader, writer) = socket.socket(socket.AF_UNIX), os.pipe()
line.connect("/dev/.launcher")
socket.send_fds(line, [struct.pack("QQ", 0, 2)], [line.fileno(), writer, 2])
line.sendall(b"/\0kubectl\0wait\0")
print(os.read(reader, 7).decode())"#;
    project.cell(["python3", "-c", script]).succeeds().prints("waiting\n");
}

#[test]
fn a_call_too_many_is_told_so() {
    let project =
        Project::with_kubectl(User::Current, "bash python3", &rule("allow", "kubectl **"));
    let script = r#"
import socket, subprocess
subprocess.call(["kubectl", "get", "before"])
lines = [socket.socket(socket.AF_UNIX) for _ in range(80)]
for line in lines: line.connect("/dev/.launcher")
print(subprocess.call(["kubectl", "get"] + ["x" * 100_000] * 8))"#;
    project.cell(["python3", "-c", script]).shows("[before]\n125\n").says("under way already");
}

#[test]
fn it_shares_the_workspace_but_no_variable_home_or_scratch() {
    as_each_user(|user| {
        let rest = "[home]\nkeep = true\n[env]\nset.DECLARED = 'yes'\n[workspace]\nhide = ['/key']";
        let project = allowing_all(user, "bash", rest);
        project.write("key", "hidden-text");
        project.write("folder/note", "shared-text");
        let variables = project.bash("KUBECONFIG=mine DECLARED=no kubectl env");
        variables.shows("DECLARED=yes").omits("KUBECONFIG");
        for file in ["~/config", "/tmp/config"] {
            let script = format!("echo mine > {file} && kubectl read {file}");
            project.bash(&script).exits(1).says("kubectl: No such file");
        }
        project.bash("cd folder; kubectl read note; kubectl write new").prints("shared-text");
        assert!(project.has("folder/new"));
        let manifest = project.read("toolcell.toml");
        project
            .bash("kubectl read key; kubectl write toolcell.toml; kubectl write key")
            .exits(1)
            .omits("hidden-text");
        assert_eq!(project.read("toolcell.toml"), manifest);
    });
}

#[test]
fn a_mount_that_the_agent_has_turned_into_a_link_is_refused() {
    let project =
        allowing_all(User::Current, "bash ln mv", "[mounts]\n'/data' = { from = 'data' }");
    project.write("data/note", "granted\n");
    project.write(project.outside("private/note"), "private-text");
    let script =
        "kubectl read /data/note; mv data old && ln -s ../private data; kubectl read /data/note";
    project.bash(script).shows("granted").omits("private-text");
}

#[test]
fn another_tool_keeps_its_rules_there() {
    let project = allowing_all(User::Current, "cat", &rule("allow", "cat open"));
    project.write("open", "read\n");
    project.write("closed", "read\n");
    project.cell(["kubectl", "exec", "cat", "open"]).succeeds().prints("read\n");
    project.cell(["kubectl", "exec", "cat", "closed"]).exits(126).prints("").says("`cat closed`");
}

#[test]
fn it_reads_a_review_workspace_as_the_agent_has_changed_it() {
    as_each_user(|user| {
        let project = allowing_all(user, "bash", "[workspace]\nmode = 'review'");
        project.write("note", "old\n");
        let outcome = project.bash("echo new > note; kubectl read note; kubectl write other");
        outcome.exits(1).prints("new\n").says("Read-only");
        assert_eq!((project.read("note").as_str(), project.has("other")), ("old\n", false));
    });
}

#[test]
fn the_runs_limits_cover_it() {
    let project = allowing_all(User::Current, "", "[limits]\ntime = '1s'");
    project.cell(["kubectl", "wait"]).exits(124);
    project.declare_kubectl("", &format!("[limits]\noutput = '16B'\n{}", rule("allow", "kubectl")));
    project.cell(["kubectl"]).exits(126).prints(REAL).says("output");
}
