//! A command on a real pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::process::Command;

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use super::process::Stream;
use super::{Outcome, Project, Running};

/// The keyboard and screen of a command. The screen counts as its standard output.
pub(crate) struct Terminal {
    keyboard: File,
    running: Running,
}

impl Terminal {
    /// Starts `toolcell` in a new session that this terminal controls.
    pub(crate) fn toolcell(project: &Project, args: &[&str]) -> Self {
        let mut command = project.program("setsid");
        command.args(["--ctty", "--wait"]).arg(project.binary()).args(args).env("TERM", "dumb");
        Self::start(command)
    }

    /// Starts the host's own interactive bash, in which `$T` is toolcell.
    pub(crate) fn host_shell(project: &Project) -> Self {
        let mut command = project.program("setsid");
        command
            .args(["--ctty", "--wait", "bash", "--norc"])
            .env("T", project.binary())
            .env("TERM", "dumb");
        Self::start(command)
    }

    pub(crate) fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        let mut stty = Command::new("stty");
        stty.args(["rows", &rows.to_string(), "cols", &columns.to_string()]);
        assert!(stty.stdin(self.keyboard.try_clone().unwrap()).status().unwrap().success());
        self
    }

    /// Takes the command by value: it holds the terminal open until it is dropped.
    fn start(mut command: Command) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname_r(&master).unwrap();
        let device =
            || nix::fcntl::open(name.as_str(), flags, nix::sys::stat::Mode::empty()).unwrap();
        let master = || File::from(master.as_fd().try_clone_to_owned().unwrap());

        let mut running = Running::spawn(command.stdin(device()).stdout(device()).stderr(device()));
        running.stdout = Stream::of(master());
        Self { keyboard: master(), running }
    }

    #[track_caller]
    pub(crate) fn wait_for(&mut self, phrase: &str) -> &mut Self {
        self.running.wait_for(phrase);
        self
    }

    pub(crate) fn type_in(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub(crate) fn finish(&mut self) -> Outcome {
        self.running.finish()
    }
}
