//! The three streams and the arguments pass through untouched.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{Launch, Project, Terminal, as_each_user};

#[test]
fn every_byte_value_passes_through() {
    let project = Project::with_tools("cat");
    // A prime period, so that a lost or repeated block shows.
    let input: Vec<u8> = (0..=255).chain([b'\n']).cycle().take(3_000_000).collect();
    let outcome = project.command("run --trust -- cat").start().send(&input).finish();
    assert!(outcome.succeeds().stdout == input, "{outcome}");
}

#[test]
fn stdout_and_stderr_stay_apart_and_toolcell_adds_nothing() {
    let project = Project::with_tools("bash");
    project.digest();
    let outcome = project.bash("printf out; printf err >&2");
    assert_eq!(outcome.succeeds().prints("out").stderr, b"err", "{outcome}");
}

#[test]
fn nothing_is_held_back_in_either_direction() {
    let project = Project::with_tools("cat");
    let mut cat = project.command("run --trust -- cat").start();
    cat.send("no newline").wait_for("no newline").send(", nor here").wait_for("nor here");
    cat.finish().succeeds().prints("no newline, nor here");
}

#[test]
fn input_that_the_command_leaves_is_there_for_the_next_reader() {
    let project = Project::with_tools("bash");
    let mut shell = project.program("bash");
    shell.args(["-c", r#""$0" run --trust -- bash -c read; cat"#]).arg(project.binary());
    shell.start().send("first\nsecond\n").finish().succeeds().prints("second\n");
}

#[test]
fn the_streams_can_be_opened_by_name() {
    as_each_user(|user| {
        let project = Project::owned_by(user);
        project.declare("bash cat", "");
        // The user's own shell makes the pipes: one of root's could not be reopened, cell or no cell.
        let script = r#"echo hi | "$0" run --trust -- bash -c 'cat /dev/stdin >/dev/stdout' | cat"#;
        let mut shell = project.program("bash");
        shell.args(["-c", script]).arg(project.binary()).outcome().succeeds().prints("hi\n");
    });
}

#[test]
fn a_terminal_stays_a_terminal() {
    let project = Project::with_tools("bash");
    let script = "[[ -t 0 && -t 1 ]] && read -p 'name? ' && echo \"hello $REPLY\"";
    let mut terminal =
        Terminal::toolcell(&project, &["run", "--trust", "--", "bash", "-c", script]);
    terminal.wait_for("name? ").type_in("world\n").finish().succeeds().shows("hello world");
}

#[test]
fn arguments_arrive_as_given() {
    let project = Project::with_tools("printf");
    let args: [&[u8]; 7] = [b"printf", b"[%s]", b"", b"two words", b"--help", b"$HOME", b"\xff\n"];
    let outcome = project.cell(args.map(OsStr::from_bytes));
    assert_eq!(outcome.succeeds().stdout, b"[][two words][--help][$HOME][\xff\n]");
}
