//! The life of the cell's PID 1.
//!
//! It is a copy of one thread of the launcher, where another thread may have held any lock. So
//! nothing in this module allocates, logs or panics.

mod apply;
mod confine;
mod mount;
mod supervise;

use std::os::fd::BorrowedFd;

use nix::unistd::write;

use self::apply::Setup;
pub(crate) use self::supervise::FORWARDED;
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
    let report = match set_up(Setup::new(&init, streams, launcher), steps) {
        Ok(()) => supervise::run(init, command, launcher).unwrap_or_else(Report::InitFailed),
        Err(report) => report,
    };
    // If this fails, nobody is left to tell.
    let _ = write(launcher, report.encode().as_flattened());
}

fn set_up(mut setup: Setup, steps: &[Step]) -> Result<(), Report> {
    (0..).zip(steps).try_for_each(|(index, step)| {
        setup.apply(step).map_err(|errno| Report::StepFailed(index, errno))
    })
}
