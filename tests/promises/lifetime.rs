//! No process outlives its cell.
//!
//! A lingering process holds a lock on a file, so the lock is free exactly when it is gone.

use std::fs::File;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::{Launch, Project, Running, User, as_each_user, eventually};

/// Leaves a daemon that holds the lock for as long as the file exists, and at most five minutes.
const LINGER: &str = r#"
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

int main(void) {
    if (flock(open("alive", O_RDONLY), LOCK_EX) != 0) return 2;
    if (fork() == 0) {
        setsid();
        for (int stream = 0; stream < 3; stream++) close(stream);
        alarm(300);
        while (access("alive", F_OK) == 0) usleep(10000);
        return 0;
    }
    puts("ready");
    fflush(stdout);
    getchar();
    return 0;
}
"#;

fn project(user: User) -> Project {
    let project = Project::owned_by(user);
    project.compile("linger", LINGER, &[]);
    project.declare("", "linger = 'path:linger'");
    project
}

fn lingers(project: &Project) -> bool {
    File::open(project.path("alive")).unwrap().try_lock().is_err()
}

fn start(project: &Project, command: impl Fn(&Project) -> Command) -> Running {
    project.write("alive", "");
    let mut running = command(project).start();
    running.wait_for("ready");
    assert!(lingers(project));
    running
}

fn unconfined(project: &Project) -> Command {
    project.program("./linger")
}

fn confined(project: &Project) -> Command {
    project.command("run --trust -- linger")
}

#[test]
fn background_processes_end_with_the_run() {
    as_each_user(|user| {
        let (control, project) = (project(user), project(user));
        start(&control, unconfined).finish().succeeds();
        start(&project, confined).finish().succeeds();
        assert!(!lingers(&project));
        assert!(lingers(&control));
    });
}

#[test]
fn the_cell_ends_when_its_launcher_is_killed() {
    as_each_user(|user| {
        let (control, project) = (project(user), project(user));
        start(&control, unconfined).signal(Signal::SIGKILL).wait();
        // Its input stays open, so the command has no reason of its own to end.
        let mut launcher = start(&project, confined);
        launcher.signal(Signal::SIGKILL).wait();
        eventually("the cell is gone", || !lingers(&project));
        assert!(lingers(&control));
    });
}
