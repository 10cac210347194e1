//! Moves bytes between two sockets, through the kernel alone.

use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::net::Shutdown;
use std::sync::Mutex;
use std::time::Duration;

use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::gate::lock;

/// Held while some of what the cell has written may not have gone out yet.
pub(super) type Unsent = mpsc::Sender<()>;

const PIPE_SIZE: u32 = 256 << 10;
const MOST_SPARE_PIPES: usize = 8;

/// Empty pipes. A connection holds one only while bytes are on their way.
#[derive(Default)]
pub(super) struct Pipes(Mutex<Vec<(PipeReader, PipeWriter)>>);

impl Pipes {
    fn take(&self) -> io::Result<(PipeReader, PipeWriter)> {
        let grow = |(reader, _): &(PipeReader, _)| {
            // A user has only so much room in pipes, and a small one works too.
            let _ = fcntl(reader, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE.cast_signed()));
        };
        lock(&self.0).pop().map_or_else(|| io::pipe().inspect(grow), Ok)
    }

    fn give_back(&self, pipe: (PipeReader, PipeWriter)) {
        let mut spare = lock(&self.0);
        if spare.len() < MOST_SPARE_PIPES {
            spare.push(pipe);
        }
    }
}

/// Joins the two until both have finished. What the cell sends waits for `first`.
pub(super) async fn join(
    pipes: &Pipes,
    cell: &TcpStream,
    outside: &TcpStream,
    unsent: Unsent,
    first: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let outbound = async {
        let _unsent = unsent;
        first.await?;
        pump(pipes, cell, outside).await
    };
    let result = tokio::try_join!(outbound, pump(pipes, outside, cell));
    // Or a stream that was cut would seem complete.
    result.map(drop).inspect_err(|_| [cell, outside].into_iter().for_each(reset))
}

/// Makes closing `stream` an error to its peer.
pub(super) fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

pub(super) async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[to.async_io(Interest::WRITABLE, || SockRef::from(to).send(bytes)).await?..];
    }
    Ok(())
}

/// A peer that takes no more is no failure: its answer may still be on the way.
async fn pump(pipes: &Pipes, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    const FLAGS: SpliceFFlags = SpliceFFlags::SPLICE_F_NONBLOCK;
    loop {
        tokio::task::coop::consume_budget().await;
        from.readable().await?;
        let pipe = pipes.take()?;
        let fill = || Ok(splice(from, None, &pipe.1, None, PIPE_SIZE as usize, FLAGS)?);
        let mut left = match from.try_io(Interest::READABLE, fill) {
            Ok(0) => {
                pipes.give_back(pipe);
                let _ = SockRef::from(to).shutdown(Shutdown::Write);
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            filled => filled?,
        };
        while left > 0 {
            let drain = || Ok(splice(&pipe.0, None, to, None, left, FLAGS)?);
            let Ok(sent) = to.async_io(Interest::WRITABLE, drain).await else { return Ok(()) };
            left -= sent;
        }
        pipes.give_back(pipe);
    }
}
