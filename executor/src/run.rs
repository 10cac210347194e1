//! Runs a cell on the caller's own streams, and watches over it.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;
use nix::sys::stat::fstat;

use crate::launch::{Running, check_streams, ready};
use crate::limits::{Cgroup, Limit, Watchdog};
use crate::relay::Relay;
use crate::signals::Signals;
use crate::terminal::Outer;
use crate::{Error, Outcome, Plan, Standby, sys};

/// What the launcher holds of a cell's streams.
struct Wiring {
    outer: Option<Outer>,
    /// The private terminal's far end.
    master: Option<OwnedFd>,
    relay: Option<Relay>,
}

impl Plan {
    /// Runs the cell on the caller's standard streams. When this returns, the cell is gone.
    ///
    /// Meanwhile `INT`, `QUIT`, `HUP` and `WINCH` go to the command's process group, as they would
    /// from a terminal, and `TERM`, `USR1` and `USR2` to the command. `TSTP` stops the whole cell
    /// with the caller. That needs the caller's other threads, if it has any, to block them.
    pub fn run(&self) -> Result<Outcome, Error> {
        self.run_on(None)
    }

    /// The same, but sooner where the cell can grow from `standby`, which this thread has started.
    pub fn run_on(&self, standby: Option<Standby>) -> Result<Outcome, Error> {
        check_streams([io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
        let signals = Signals::intercept()?;
        let cgroup =
            self.cgroup.as_ref().map(|parent| Cgroup::create(parent, &self.limits)).transpose()?;
        let mut wiring = Wiring { outer: Outer::save(), master: None, relay: None };
        let cell = self.start_wired(standby, cgroup.as_ref(), &mut wiring)?;
        let mut watchdog = Watchdog::new(&self.limits, cgroup.as_ref(), &self.approximate);
        let (outcome, was_cut_off) = watch(cell, &signals, &wiring, &mut watchdog)?;
        let is_too_long = wiring.relay.take().is_some_and(|relay| relay.finish(was_cut_off));
        // A limit that the kernel or the relay enforced shows only as the command's failure.
        let breach = watchdog
            .breach()
            .filter(|_| outcome != Outcome::Exited(0))
            .or(is_too_long.then_some(Limit::Output));
        Ok(breach.filter(|_| !was_cut_off).map_or(outcome, Outcome::Exceeded))
    }

    fn start_wired(
        &self,
        standby: Option<Standby>,
        cgroup: Option<&Cgroup>,
        wiring: &mut Wiring,
    ) -> Result<Running<'_>, Error> {
        if !self.has_terminal && self.limits.output.is_none() {
            let ready = standby.filter(|_| cgroup.is_none()).and_then(|it| it.follow(self));
            return ready.map_or_else(|| Running::start(self, None, cgroup), Ok);
        }
        drop(standby);
        let failed = Error::supervise::<io::Error>("connect the cell's streams");
        let (input, output, error) = (io::stdin(), io::stdout(), io::stderr());
        let mut relay = Relay::new(self.limits.output).map_err(&failed)?;
        let is_counted = |stream: BorrowedFd| {
            self.limits.output.is_some() && !(self.has_terminal && stream.is_terminal())
        };
        let pipe_for =
            |stream: BorrowedFd| is_counted(stream).then(io::pipe).transpose().map_err(&failed);
        // Two pipes would lose the order of what goes to one place.
        let identity = |stream: BorrowedFd| fstat(stream).map(|stat| (stat.st_dev, stat.st_ino));
        let is_merged =
            is_counted(output.as_fd()) && identity(output.as_fd()) == identity(error.as_fd());
        let pipes =
            [pipe_for(output.as_fd())?, if is_merged { None } else { pipe_for(error.as_fd())? }];
        let writer = |index: usize| pipes[index].as_ref().map(|(_, writer)| writer.as_fd());
        let streams = [
            input.as_fd(),
            writer(0).unwrap_or(output.as_fd()),
            writer(usize::from(!is_merged)).unwrap_or(error.as_fd()),
        ];

        // A pipe could not carry the terminal.
        let (ours, theirs) = UnixStream::pair().map_err(&failed)?;
        let cell =
            Running::start_reporting(self, Some(streams), cgroup, (ours.into(), theirs.into()))?;
        for (pipe, to) in pipes.into_iter().zip([output.as_fd(), error.as_fd()]) {
            pipe.map_or(Ok(()), |(reader, _)| relay.output(reader.into(), to)).map_err(&failed)?;
        }
        if self.has_terminal
            && let Some([keys, screen]) = cell.receive_pair()?
        {
            wiring.master = Some(screen.try_clone().map_err(&failed)?);
            wiring.resume();
            relay
                .input(input.as_fd(), keys)
                .and_then(|()| relay.output(screen, output.as_fd()))
                .map_err(&failed)?;
        }
        wiring.relay = Some(relay);
        Ok(cell)
    }
}

impl Wiring {
    /// Hands the keyboard to the private terminal, if there is one.
    fn resume(&self) {
        if let (Some(outer), Some(_)) = (&self.outer, &self.master) {
            outer.make_raw();
            self.resize();
        }
    }

    fn resize(&self) {
        // A terminal that has hung up has no size.
        let _ =
            self.master.as_ref().map(|master| sys::copy_size(io::stdin().as_fd(), master.as_fd()));
    }

    fn suspend(&self, signals: &Signals, cell: &Running) -> Result<(), Error> {
        self.outer.as_ref().filter(|_| self.master.is_some()).inspect(|outer| outer.restore());
        signals.suspend(cell, || self.resume())
    }
}

/// Returns how the cell ended, and whether the launcher ended it.
fn watch(
    mut cell: Running,
    signals: &Signals,
    wiring: &Wiring,
    watchdog: &mut Watchdog,
) -> Result<(Outcome, bool), Error> {
    loop {
        let alarm = wiring.relay.as_ref().map_or(signals.as_fd(), Relay::alarm);
        let [reported, signaled, alarmed] =
            ready([cell.report(), signals.as_fd(), alarm], watchdog.patience())?;
        if alarmed && wiring.relay.is_some() {
            return Ok((Outcome::Exceeded(Limit::Output), true));
        }
        if reported {
            if !cell.has_stopped()? {
                return cell.finish().map(|outcome| (outcome, false));
            }
            wiring.suspend(signals, &cell)?;
        }
        while let Some(signal) = signaled.then(|| signals.next()).transpose()?.flatten() {
            match signal {
                Signal::SIGTSTP => wiring.suspend(signals, &cell)?,
                Signal::SIGWINCH if wiring.master.is_some() => wiring.resize(),
                signal => cell.signal(signal)?,
            }
        }
        if let Some(outcome) = watchdog.check(cell.init()) {
            return Ok((outcome, true));
        }
    }
}
