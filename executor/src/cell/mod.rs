//! The life of the cell's PID 1.
//!
//! It is a copy of one thread of the launcher, where another thread may have held any lock. So
//! nothing in this module allocates, logs or panics.
//!
//! The last steps take rights away, and the command's process applies those itself. PID 1 keeps its
//! capabilities in the cell's namespaces, to mount again what the host has undone. The command
//! cannot see or trace it.

mod apply;
mod confine;
mod mount;
mod supervise;

use std::os::fd::BorrowedFd;

use nix::unistd::write;

use self::apply::Setup;
pub(crate) use self::supervise::FORWARDED;
use self::supervise::Supervisor;
use crate::report::Report;
use crate::step::Step;
use crate::sys::{Init, Program};

/// Standard input, output and error.
pub(crate) type Streams<'a> = [BorrowedFd<'a>; 3];

pub(crate) fn main(
    init: Init,
    steps: &[Step],
    command: &Program,
    streams: Option<Streams>,
    launcher: BorrowedFd,
) {
    let (Ok(report) | Err(report)) = live(init, steps, command, streams, launcher);
    // If this fails, nobody is left to tell.
    let _ = write(launcher, report.encode().as_flattened());
}

fn live(
    init: Init,
    steps: &[Step],
    command: &Program,
    streams: Option<Streams>,
    launcher: BorrowedFd,
) -> Result<Report, Report> {
    let own = steps.iter().position(|step| *step == Step::BecomeCommand).unwrap_or(steps.len());
    let mut setup = Setup::new(&init, streams, launcher);
    let mut apply = |range: std::ops::Range<usize>| {
        let mut chosen = (0..).zip(steps).take(range.end).skip(range.start);
        chosen.try_for_each(|(index, step)| {
            setup.apply(step).map_err(|errno| Report::StepFailed(index, errno))
        })
    };
    apply(0..own)?;
    let mounts = supervise::open_mounts().map_err(Report::InitFailed)?;
    let command = init.spawn(command, &mut || apply(own..steps.len()))?;
    // The private terminal stays open, so that the command can close and reopen it.
    let terminal = setup.terminal.take();
    drop(setup);
    // Whoever is at the other end of a pipe must notice when the command closes it.
    init.close_streams().map_err(Report::InitFailed)?;
    Supervisor { steps, command, launcher, mounts, has_terminal: terminal.is_some() }
        .run()
        .map_err(Report::InitFailed)
}
