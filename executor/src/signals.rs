//! The launcher's signals, which are the cell's for as long as it runs.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::cell::FORWARDED;
use crate::launch::Running;
use crate::{Error, sys};

/// Holds back the forwarded signals from this thread, until it is dropped.
pub(crate) struct Signals {
    fd: SignalFd,
    previous_mask: SigSet,
}

impl Signals {
    pub(crate) fn intercept() -> Result<Self, Error> {
        Self::block().map_err(Error::supervise("intercept signals"))
    }

    fn block() -> nix::Result<Self> {
        let mut set: SigSet =
            FORWARDED.iter().map(|(signal, _)| *signal).chain([Signal::SIGTSTP]).collect();
        // Under `nohup` the command is meant to outlive the terminal.
        if sys::is_ignored(Signal::SIGHUP)? {
            set.remove(Signal::SIGHUP);
        }
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, previous_mask: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    pub(crate) fn next(&self) -> Result<Option<Signal>, Error> {
        let next = || {
            self.fd
                .read_signal()?
                .map(|info| Signal::try_from(info.ssi_signo.cast_signed()))
                .transpose()
        };
        next().map_err(Error::supervise("read a signal"))
    }

    /// Stops the cell and this process, as a job, until the shell lets it go on. All of the cell
    /// stops: nobody watches its limits meanwhile.
    #[allow(clippy::unused_self, reason = "`self` is the proof that the signal is blocked")]
    pub(crate) fn suspend(&self, cell: &Running, on_return: impl FnOnce()) -> Result<(), Error> {
        cell.signal(Signal::SIGTSTP)?;
        let stop = SigSet::from(Signal::SIGTSTP);
        raise(Signal::SIGTSTP)
            .and_then(|()| stop.thread_unblock())
            .and_then(|()| stop.thread_block())
            .map_err(Error::supervise("stop"))?;
        on_return();
        cell.signal(Signal::SIGCONT)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // Those that came too late for the command must not cost the caller its outcome.
        while let Ok(Some(_)) = self.fd.read_signal() {}
        let _ = self.previous_mask.thread_set_mask();
    }
}
