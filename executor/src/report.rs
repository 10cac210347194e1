//! What PID 1 tells the launcher. It ends after any message but `Stopped`.

use nix::errno::Errno;

use crate::plan::Exec;
use crate::step::Step;
use crate::{Error, Limit, Outcome};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Report {
    /// The step with this index failed, and the command did not start.
    StepFailed(u32, Errno),
    /// PID 1 could not make a process for the command, or watch over it.
    InitFailed(Errno),
    ExecFailed(Errno),
    /// The command ended with this wait status.
    Ended(i32),
    /// The command has stopped, on a private terminal.
    Stopped,
    ScratchFull,
    TimedOut,
    /// The host has undone the step with this index, and it cannot be done again.
    Unprotected(u32, Errno),
}

/// A tag, a step's index and a value: short enough for a pipe to carry whole.
pub(crate) type Wire = [[u8; 4]; 3];

impl Report {
    /// The same, for a plan that has `skipped` more steps at its start.
    pub(crate) fn after(self, skipped: usize) -> Self {
        let later = |index: u32| index.saturating_add(skipped.try_into().unwrap_or(u32::MAX));
        match self {
            Self::StepFailed(index, errno) => Self::StepFailed(later(index), errno),
            Self::Unprotected(index, errno) => Self::Unprotected(later(index), errno),
            other => other,
        }
    }

    /// What a last report means, for a cell of these steps and this command.
    pub(crate) fn explain(self, steps: &[Step], exec: &Exec) -> Result<Outcome, Error> {
        let lost = || Error::supervise("learn how the cell ended")(Errno::EBADMSG);
        let step = |index: u32| steps.get(index as usize).ok_or_else(lost);
        Err(match self {
            Self::Ended(status) => return Ok(Outcome::of(status)),
            Self::ScratchFull => return Ok(Outcome::Exceeded(Limit::Scratch)),
            Self::TimedOut => return Ok(Outcome::TimedOut),
            Self::StepFailed(index, errno) => {
                let step = step(index)?;
                Error::Step { step: step.to_string(), stage: step.stage(), source: errno.into() }
            }
            Self::Unprotected(index, errno) => {
                Error::Unprotected { step: step(index)?.to_string(), source: errno.into() }
            }
            Self::InitFailed(errno) => Error::supervise("run the command")(errno),
            Self::ExecFailed(errno) => {
                Error::Exec { program: exec.program.as_path().to_owned(), source: errno.into() }
            }
            Self::Stopped => lost(),
        })
    }

    pub(crate) fn encode(self) -> Wire {
        let (tag, step, value): (u32, u32, i32) = match self {
            Self::StepFailed(step, errno) => (1, step, errno as i32),
            Self::InitFailed(errno) => (2, 0, errno as i32),
            Self::ExecFailed(errno) => (3, 0, errno as i32),
            Self::Ended(status) => (4, 0, status),
            Self::Stopped => (5, 0, 0),
            Self::ScratchFull => (6, 0, 0),
            Self::Unprotected(step, errno) => (7, step, errno as i32),
            Self::TimedOut => (8, 0, 0),
        };
        [tag.to_ne_bytes(), step.to_ne_bytes(), value.to_ne_bytes()]
    }

    pub(crate) fn decode([tag, step, value]: Wire) -> Option<Self> {
        let value = i32::from_ne_bytes(value);
        match u32::from_ne_bytes(tag) {
            1 => Some(Self::StepFailed(u32::from_ne_bytes(step), Errno::from_raw(value))),
            2 => Some(Self::InitFailed(Errno::from_raw(value))),
            3 => Some(Self::ExecFailed(Errno::from_raw(value))),
            4 => Some(Self::Ended(value)),
            5 => Some(Self::Stopped),
            6 => Some(Self::ScratchFull),
            7 => Some(Self::Unprotected(u32::from_ne_bytes(step), Errno::from_raw(value))),
            8 => Some(Self::TimedOut),
            _ => None,
        }
    }
}
