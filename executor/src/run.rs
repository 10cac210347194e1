//! Runs a cell, and watches over it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::poll::PollFlags;
use nix::sys::signal::Signal;

use crate::launch::{Running, check_streams, ready};
use crate::limits::{Cgroup, Limit, Watchdog};
use crate::network::{Proxy, Published};
use crate::relay::Relay;
use crate::signals::Signals;
use crate::terminal::Outer;
use crate::trace::{CallObserver, Tracer};
use crate::wiring::Wiring;
use crate::{Error, NetworkObserver, Outcome, Plan, Standby};

/// How to run a plan this once.
#[derive(Default)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The cell grows from it where it can, which is faster. This thread must have started it.
    pub standby: Option<Standby>,
    /// Standard input, output and error, in place of the caller's own.
    pub streams: Option<[BorrowedFd<'a>; 3]>,
    /// Hears what the proxy decides.
    pub on_network: Option<Arc<NetworkObserver>>,
    /// Hears of each path that a [traced](crate::Spec::is_traced) cell names. The call waits for
    /// it, and if it breaks, the cell is ended before the call is carried out.
    pub on_call: Option<&'a mut CallObserver<'a>>,
}

/// All that the launcher attends to while a cell runs.
struct Watch<'a, 'b> {
    signals: &'a Signals,
    wiring: &'a Wiring,
    watchdog: Watchdog<'a>,
    proxy: Option<Proxy>,
    tracer: Option<Tracer<'b>>,
}

impl Plan {
    /// Runs the cell on the caller's standard streams. When this returns, the cell is gone.
    ///
    /// Meanwhile `INT`, `QUIT`, `HUP` and `WINCH` go to the command's process group, as they would
    /// from a terminal, and `TERM`, `USR1` and `USR2` to the command. `TSTP` stops the whole cell
    /// with the caller. That needs the caller's other threads, if it has any, to block them.
    pub fn run(&self) -> Result<Outcome, Error> {
        self.launch(Launch::default())
    }

    /// The same, with more said.
    pub fn launch(&self, launch: Launch<'_>) -> Result<Outcome, Error> {
        let Launch { standby, streams: given, on_network, on_call } = launch;
        let own = (io::stdin(), io::stdout(), io::stderr());
        let streams = given.unwrap_or([own.0.as_fd(), own.1.as_fd(), own.2.as_fd()]);
        check_streams(streams)?;
        let published = self.gateway.as_deref().map(Published::bind).transpose()?;
        let signals = Signals::intercept()?;
        let cgroup =
            self.cgroup.as_ref().map(|parent| Cgroup::create(parent, &self.limits)).transpose()?;
        let mut wiring = Wiring::new(given.is_none().then(Outer::save).flatten());

        let is_relayed = self.has_terminal || self.limits.output.is_some();
        let standby = standby.filter(|_| !is_relayed && given.is_none() && cgroup.is_none());
        let cell = match standby.and_then(|standby| standby.follow(self)) {
            Some(cell) => cell,
            None if is_relayed => {
                wiring.relay(self, streams, |streams| self.start(Some(streams), cgroup.as_ref()))?
            }
            None => self.start(given, cgroup.as_ref())?,
        };
        // The cell hands over its descriptors in the order of its steps.
        let mut proxy = None;
        if let Some((gateway, published)) = self.gateway.clone().zip(published)
            && let [Some(lender), ..] = cell.receive()?
        {
            let started = Proxy::start(gateway, published, lender, on_network);
            proxy = Some(started.map_err(Error::supervise("set up the cell's network"))?);
        }
        let tracer = Tracer::attach(self, &cell, on_call)?;

        let watchdog = Watchdog::new(&self.limits, cgroup.as_ref(), &self.approximate);
        let mut watch = Watch { signals: &signals, wiring: &wiring, watchdog, proxy, tracer };
        let (outcome, was_cut_off) = watch.until_end(cell)?;
        let is_halted = watch.proxy.take().is_some_and(Proxy::finish);
        // A limit that the kernel or the relay enforced shows only as the command's failure.
        let breach = watch.watchdog.breach().filter(|_| outcome != Outcome::Exited(0));
        let is_too_long = wiring.relay.take().is_some_and(|relay| relay.finish(was_cut_off));
        Ok(match breach.or(is_too_long.then_some(Limit::Output)) {
            _ if is_halted => Outcome::Halted,
            Some(limit) if !was_cut_off => Outcome::Exceeded(limit),
            _ => outcome,
        })
    }

    fn start(
        &self,
        streams: Option<[BorrowedFd; 3]>,
        cgroup: Option<&Cgroup>,
    ) -> Result<Running<'_>, Error> {
        // A pipe could not carry descriptors.
        let (ours, theirs) = UnixStream::pair().map_err(Error::supervise("make a socket"))?;
        Running::start(self, streams, cgroup, (ours.into(), theirs.into()))
    }
}

impl Watch<'_, '_> {
    /// Returns how the cell ended, and whether the launcher ended it.
    fn until_end(&mut self, mut cell: Running) -> Result<(Outcome, bool), Error> {
        loop {
            let fds = [
                Some(cell.report()),
                Some(self.signals.as_fd()),
                self.wiring.relay.as_ref().map(Relay::alarm),
                self.proxy.as_ref().map(Proxy::halt),
                self.tracer.as_ref().map(Tracer::as_fd),
            ];
            let events = ready(fds, self.watchdog.patience())?;
            let [reported, signaled, is_too_long, is_halted, _] = events.map(|it| !it.is_empty());
            if is_too_long {
                return Ok((Outcome::Exceeded(Limit::Output), true));
            }
            // After a mere hang-up, some kernels would wait for a call forever.
            let tracer = self.tracer.as_mut().filter(|_| events[4].contains(PollFlags::POLLIN));
            if is_halted || tracer.map(Tracer::answer).transpose()?.is_some_and(|it| it.is_break())
            {
                return Ok((Outcome::Halted, true));
            }
            if reported {
                if !cell.has_stopped()? {
                    return cell.finish().map(|outcome| (outcome, false));
                }
                self.wiring.suspend(self.signals, &cell)?;
            }
            if signaled {
                self.forward_signals(&cell)?;
            }
            if let Some(outcome) = self.watchdog.check(cell.init()) {
                return Ok((outcome, true));
            }
        }
    }

    fn forward_signals(&self, cell: &Running) -> Result<(), Error> {
        while let Some(signal) = self.signals.next()? {
            match signal {
                Signal::SIGTSTP => self.wiring.suspend(self.signals, cell)?,
                Signal::SIGWINCH if self.wiring.has_terminal() => self.wiring.resize(),
                signal => cell.signal(signal)?,
            }
        }
        Ok(())
    }
}
