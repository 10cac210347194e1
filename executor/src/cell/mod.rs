//! The life of the cell's PID 1.
//!
//! It is a copy of one thread of the launcher, where another thread may have held any lock. So
//! nothing in this module allocates, logs or panics.
//!
//! Some steps take rights away, and the command's process applies those itself. PID 1 keeps its
//! capabilities in the cell's namespaces, to mount again what the host has undone. The command
//! cannot see or trace it.

mod apply;
mod confine;
mod mount;
mod sockets;
mod spawn;
mod stand_ins;
mod supervise;

use std::ops::Range;
use std::os::fd::BorrowedFd;

use nix::unistd::write;

use self::apply::{Setup, apply_early};
pub(crate) use self::sockets::SocketKind;
pub(crate) use self::supervise::FORWARDED;
use self::supervise::Supervisor;
use crate::plan::Exec;
use crate::report::Report;
use crate::step::Step;
use crate::sys::{Command, Early, Init, Program, Serve, exit_at_once};

/// Standard input, output and error.
pub(crate) type Streams<'a> = [BorrowedFd<'a>; 3];

pub(crate) fn main(
    init: Init,
    steps: &[Step],
    command: &Program,
    streams: Option<Streams>,
    launcher: BorrowedFd,
) {
    finish(init, steps, command, streams, launcher, |report| report)
}

/// The same for a PID 1 that knows only the `opening` steps, and gets the others from `receive`.
pub(crate) fn stand_by(
    init: Init,
    opening: &[Step],
    launcher: BorrowedFd,
    receive: impl FnOnce() -> nix::Result<(Vec<Step>, Exec)>,
) {
    let mut setup = Setup::new(&init, None, launcher);
    let opened = each(opening, 0..opening.len(), |step| setup.apply(step));
    match opened.and_then(|()| receive().map_err(Report::InitFailed)) {
        Ok((steps, exec)) => {
            let command = Program::new(exec.program.as_c_str(), &exec.argv, &exec.env);
            finish(init, &steps, &command, None, launcher, |report| report.after(opening.len()))
        }
        Err(report) => end(launcher, report),
    }
}

fn finish(
    init: Init,
    steps: &[Step],
    command: &Program,
    streams: Option<Streams>,
    launcher: BorrowedFd,
    renumber: impl FnOnce(Report) -> Report,
) -> ! {
    // The command's process may still be using this when `live` fails, so this frame never returns.
    let early = || each(steps, early_steps(steps), apply_early);
    let early: Early = &early;
    let (Ok(report) | Err(report)) = live(init, steps, &early, command, streams, launcher);
    end(launcher, renumber(report))
}

fn end(launcher: BorrowedFd, report: Report) -> ! {
    // If this fails, nobody is left to tell.
    let _ = write(launcher, report.encode().as_flattened());
    exit_at_once()
}

fn live(
    init: Init,
    steps: &[Step],
    early: &Early,
    command: &Program,
    streams: Option<Streams>,
    launcher: BorrowedFd,
) -> Result<Report, Report> {
    let own = steps.iter().position(|step| *step == Step::BecomeCommand).unwrap_or(steps.len());
    let theirs = early_steps(steps);
    let mut setup = Setup::new(&init, streams, launcher);
    let mut apply = |range| each(steps, range, |step| setup.apply(step));
    apply(0..theirs.start)?;
    let process = Command::start(&init, early).map_err(Report::InitFailed)?;
    apply(theirs.end..own)?;
    let mounts = supervise::open_mounts().map_err(Report::InitFailed)?;
    let serve = steps.contains(&Step::BecomeSpawner).then_some(spawn::serve as Serve);
    let command = process.release(command, serve, &mut || apply(own..steps.len()))?;
    // The private terminal stays open, so that the command can close and reopen it.
    let (terminal, line) = (setup.terminal.take(), setup.line.take());
    drop(setup);
    // Whoever is at the other end of a pipe must notice when the command closes it.
    init.close_streams().map_err(Report::InitFailed)?;
    Supervisor { steps, command, launcher, mounts, line, has_terminal: terminal.is_some() }
        .run()
        .map_err(Report::InitFailed)
}

/// They stand together in every plan.
fn early_steps(steps: &[Step]) -> Range<usize> {
    let is_early = |step: &&Step| matches!(step, Step::Early(_));
    let start = steps.iter().take_while(|step| !is_early(step)).count();
    start..start + steps.iter().skip(start).take_while(is_early).count()
}

fn each(
    steps: &[Step],
    range: Range<usize>,
    mut apply: impl FnMut(&Step) -> nix::Result<()>,
) -> Result<(), Report> {
    let mut chosen = (0..).zip(steps).take(range.end).skip(range.start);
    chosen
        .try_for_each(|(index, step)| apply(step).map_err(|errno| Report::StepFailed(index, errno)))
}
