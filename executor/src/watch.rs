//! Attends to a cell while it runs.

use std::os::fd::{AsFd, BorrowedFd};

use nix::poll::PollFlags;
use nix::sys::signal::Signal;

use crate::cell::FORWARDED;
use crate::launch::{Running, ready};
use crate::limits::{Limit, Watchdog};
use crate::listen::Calls;
use crate::network::Proxy;
use crate::relay::Relay;
use crate::signals::Signals;
use crate::stand_in::Callers;
use crate::wiring::Wiring;
use crate::{Caller, Error, Outcome};

/// Whose signals a cell gets.
pub(crate) enum SignalSource<'a> {
    Own(Box<Signals>),
    Remote(BorrowedFd<'a>),
}

pub(crate) struct Watch<'a, 'b> {
    pub(crate) signals: &'a SignalSource<'b>,
    pub(crate) wiring: &'a Wiring,
    pub(crate) watchdog: Watchdog<'a>,
    pub(crate) leash: Option<BorrowedFd<'b>>,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) calls: Option<Calls<'b>>,
    pub(crate) callers: Option<(Callers, &'b dyn Fn(Caller))>,
}

impl Watch<'_, '_> {
    /// Returns how the cell ended, and whether the launcher is to end it.
    pub(crate) fn until_end(&mut self, cell: &mut Running) -> Result<(Outcome, bool), Error> {
        loop {
            let patience = self.watchdog.patience();
            let patience = self.calls.as_mut().map_or(patience, |calls| calls.use_pause(patience));
            let fds = [
                Some(cell.report()),
                Some(match self.signals {
                    SignalSource::Own(signals) => signals.as_fd(),
                    SignalSource::Remote(remote) => *remote,
                }),
                self.wiring.relay.as_ref().map(Relay::alarm),
                self.proxy.as_ref().map(Proxy::halt),
                self.leash,
                self.callers.as_ref().map(|(callers, _)| callers.as_fd()),
                self.calls.as_ref().map(Calls::as_fd),
            ];
            let [events @ .., waiting] = ready(fds, patience)?;
            let [reported, signaled, is_too_long, is_halted, is_pulled, is_called] =
                events.map(|events| !events.is_empty());
            if is_too_long {
                return Ok((Outcome::Exceeded(Limit::Output), true));
            }
            // After a hang-up no process is left that could call. The broker holds the cell's mount namespace, and
            // whoever lets go of that last must wait while it is taken apart.
            self.calls.take_if(|_| waiting == PollFlags::POLLHUP);
            let calls = self.calls.as_mut().filter(|_| waiting.contains(PollFlags::POLLIN));
            if is_halted
                || is_pulled
                || calls.map(Calls::answer).transpose()?.is_some_and(|flow| flow.is_break())
            {
                return Ok((Outcome::Halted, true));
            }
            if reported {
                if !cell.has_stopped()? {
                    return cell.finish().map(|outcome| (outcome, false));
                }
                match self.signals {
                    SignalSource::Own(signals) => self.wiring.suspend(signals, cell)?,
                    // No shell is there that could let it go on.
                    SignalSource::Remote(_) => cell.signal(Signal::SIGCONT)?,
                }
            }
            if signaled && !self.forward_signals(cell)? {
                return Ok((Outcome::Signaled(libc::SIGKILL), true));
            }
            if let Some((callers, serve)) = self.callers.as_mut().filter(|_| is_called) {
                serve(callers.accept().map_err(Error::supervise("hear a stand-in"))?);
            }
            if let Some(outcome) = self.watchdog.check(cell.init()) {
                return Ok((outcome, true));
            }
        }
    }

    /// False if their source has ended.
    fn forward_signals(&self, cell: &Running) -> Result<bool, Error> {
        match self.signals {
            SignalSource::Own(signals) => {
                while let Some(signal) = signals.next()? {
                    match signal {
                        Signal::SIGTSTP => self.wiring.suspend(signals, cell)?,
                        Signal::SIGWINCH if self.wiring.has_terminal() => self.wiring.resize(),
                        signal => cell.signal(signal)?,
                    }
                }
                Ok(true)
            }
            SignalSource::Remote(remote) => {
                let mut number = [0];
                let has_more = nix::unistd::read(remote, &mut number) == Ok(1);
                let known =
                    FORWARDED.iter().find(|(signal, _)| *signal as i32 == i32::from(number[0]));
                known.map_or(Ok(()), |(signal, _)| cell.signal(*signal)).map(|()| has_more)
            }
        }
    }

    /// Tells whether an observer has wanted the cell ended, if only after its end.
    pub(crate) fn finish(self) -> bool {
        self.proxy.is_some_and(Proxy::finish)
    }
}
