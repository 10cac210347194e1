//! `[limits]` without a cgroup. `guest` has those with one.

use nix::sys::signal::Signal;

use crate::support::{Launch, Outcome, Project, User, as_each_user, eventually, is_microvm};

fn limited(user: User, limits: &str) -> Project {
    let project = Project::owned_by(user);
    // Each fork holds as many MiB as the second argument says, for a minute at most.
    let source = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>
        int main(int n, char **v) {
            for (int i = 0; i < atoi(v[1]); i++)
                if (fork() == 0) {
                    size_t size = (size_t)atoi(v[2]) << 20;
                    char *volatile held = malloc(size + 1);
                    memset(held, 1, size);
                    setsid();
                    sleep(60);
                    return 0;
                }
            sleep(atoi(v[3]));
        }";
    project.compile("storm", source, &[]);
    project.declare("bash head nproc yes", &format!("storm = 'path:storm'\n[limits]\n{limits}"));
    project
}

/// Runs `script`, and checks that no process or mount of the cell is left.
fn run(project: &Project, script: &str) -> Outcome {
    let mark = project.outside("mark");
    let mut command = project.command("run --trust --status-file ../status -- bash -c");
    let outcome = command.arg(format!("export MARK={mark}; {script}; :")).arg(&mark).outcome();
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        for file in ["cmdline", "environ"] {
            let text = std::fs::read(process.path().join(file)).unwrap_or_default();
            assert!(
                !String::from_utf8_lossy(&text).contains(&mark),
                "{} is left",
                process.path().display()
            );
        }
    }
    assert!(
        !std::fs::read_to_string("/proc/self/mountinfo").unwrap().contains(&project.outside(""))
    );
    outcome
}

/// A microVM has cgroups of its own.
fn warns_of(outcome: &Outcome, limit: &str) {
    let warning = format!("`{limit}` is approximate");
    if is_microvm() {
        outcome.omits(&warning)
    } else {
        outcome.says(&warning)
    };
}

fn limit_in_status(project: &Project) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&project.read(project.outside("status"))).unwrap()["limit"].clone()
}

#[test]
fn an_endless_loop_ends_at_the_time_limit() {
    as_each_user(|user| {
        run(&limited(user, "time = '1m'"), "true").succeeds();
        let project = limited(user, "time = '1500ms'");
        run(&project, "trap '' TERM; storm 2 0 0; while :; do :; done")
            .exits(124)
            .says(r#"`time = "1500ms"`"#);
        assert_eq!(limit_in_status(&project), "time");
    });
}

#[test]
fn a_fork_storm_ends_at_the_process_limit() {
    as_each_user(|user| {
        let project = limited(user, "processes = 20");
        run(&project, "storm 18 0 1").succeeds();
        run(&project, "storm 100 0 60").exits(126).says("`processes = 20`");
        assert_eq!(limit_in_status(&project), "processes");
    });
}

#[test]
fn memory_counts_across_processes() {
    as_each_user(|user| {
        let project = limited(user, "memory = '100MiB'");
        warns_of(run(&project, "storm 2 30 1").succeeds(), "memory");
        run(&project, "storm 5 30 60")
            .exits(137)
            .says(r#"`memory = "100MiB"`"#)
            .omits("approximate");
        assert_eq!(limit_in_status(&project), "memory");
    });
}

#[test]
fn scratch_space_is_one_budget() {
    as_each_user(|user| {
        let project = limited(user, "scratch = '4MiB'");
        run(&project, "head -c 3M /dev/zero > /tmp/a").succeeds();
        let fill = "for f in /tmp/a /dev/shm/b ~/c; do head -c 2M /dev/zero > $f || exit; done";
        run(&project, fill).exits(126).says(r#"`scratch = "4MiB"`"#);
        run(&project, "while :; do yes > /tmp/a$((n++)); done 2> /dev/null")
            .exits(126)
            .says("scratch");
    });
}

#[test]
fn endless_output_is_cut_at_its_limit() {
    as_each_user(|user| {
        let project = limited(user, "output = '100KiB'");
        run(&project, "echo out; echo err >&2").succeeds().prints("out\n").says("err");
        assert_eq!(run(&project, "head -c 100K /dev/zero").succeeds().stdout.len(), 100 << 10);
        let endless = run(&project, "yes");
        assert_eq!(endless.exits(126).says(r#"`output = "100KiB"`"#).stdout.len(), 100 << 10);
        run(&project, "head -c 60K /dev/zero; head -c 60K /dev/zero >&2").exits(126);
    });
}

#[test]
fn a_reader_that_stalls_does_not_hold_off_the_time_limit() {
    let project = limited(User::Current, "output = '1GiB'\ntime = '1s'");
    project.digest();
    let script = r#"mkfifo pipe; exec 3<> pipe; "$0" run --trust -- yes >&3"#;
    project.program("bash").args(["-c", script]).arg(project.binary()).outcome().exits(124);
}

/// The pipes on the way have room for this much, so that the command ends and only its output is left.
#[test]
fn nor_does_one_that_stalls_on_the_last_output_or_on_toolcells_own() {
    let project = limited(User::Current, "output = '1GiB'\ntime = '1s'");
    project.digest();
    let script = r#"mkfifo pipe; exec "$0" run --trust -- head -c 100K /dev/zero 1<>pipe 2>&1"#;
    project.program("bash").args(["-c", script]).arg(project.binary()).outcome().exits(124);
}

#[test]
fn counted_output_that_cannot_be_written_is_no_success() {
    let project = Project::new();
    project.declare("echo", "[limits]\noutput = '1MiB'");
    let write_to = |device: &str| {
        let script = format!(r#"exec "$0" run --trust -- echo word >{device}"#);
        project.program("bash").args(["-c", &script]).arg(project.binary()).outcome()
    };
    write_to("/dev/null").succeeds();
    write_to("/dev/full").exits(125).says("cannot write the command's output: No space left");
}

#[test]
fn the_time_limit_holds_while_toolcell_is_stopped() {
    let project = Project::new();
    project.declare("bash sleep", "[limits]\ntime = '2s'");
    let mut run = project.bash_command("echo ready; exec sleep 1000").start();
    run.wait_for("ready").signal(Signal::SIGSTOP);
    let (own, state) = (run.id(), |id: &str| std::fs::read_to_string(format!("/proc/{id}/stat")));
    let init = std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")).unwrap();
    eventually("the cell has ended", || state(init.trim()).unwrap().contains(") Z "));
    run.signal(Signal::SIGCONT).finish().exits(124);
}

#[test]
fn cpus_keeps_the_cell_to_some_processors() {
    let hosts = std::process::Command::new("nproc").outcome().text();
    let all = if is_microvm() { "1" } else { &hosts };
    run(&limited(User::Current, ""), "nproc").prints(&format!("{all}\n"));
    warns_of(run(&limited(User::Current, "cpus = 0.5"), "nproc").prints("1\n"), "cpus");
}

#[test]
fn strict_refuses_what_would_be_approximate() {
    as_each_user(|user| {
        run(&limited(user, "strict = true\ntime = '1m'\nscratch = '1MiB'"), "true").succeeds();
        run(&limited(user, "strict = true\nmemory = '1GiB'"), "echo ran")
            .exits(125)
            .says("`memory`")
            .prints("");
    });
}

#[test]
fn there_are_defaults() {
    let project = Project::with_tools("bash");
    assert!(project.bash("ulimit -u").text().parse::<u32>().unwrap() <= 4098);
    project.toolcell("run --dry-run -- bash").shows("tmpfs of size 25%");
}

#[test]
fn a_wrong_amount_shows_its_line() {
    for (line, phrase) in [
        ("memory = 2", "2GiB"),
        ("time = '0s'", "above zero"),
        ("cpus = -1", "0.01"),
        ("processes = 0", "between"),
    ] {
        let project = Project::new();
        project.declare("", &format!("[limits]\n{line}"));
        project.toolcell("lock").exits(3).says(line).says(phrase);
    }
}
