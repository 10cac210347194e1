//! One of the proxy's sockets, whose peer must be able to tell a whole stream from a cut one.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::sys::{self, SendQueue};

/// How long a peer may take nothing before what waits for it is given up.
pub(crate) const LONGEST_STALL: Duration = Duration::from_secs(30);
/// How often to look at a send queue, whose emptying no event announces.
pub(crate) const QUEUE_POLL: Duration = Duration::from_millis(10);

/// Until it is [complete](Self::complete), closing it resets the connection. The kernel sees to that
/// even if this process is killed.
pub(super) struct End {
    pub(super) stream: TcpStream,
    /// The kernel reports a failure once. After that, reading finds a plain end.
    has_failed: AtomicBool,
}

impl End {
    pub(super) fn new(stream: TcpStream) -> Arc<Self> {
        reset(&stream);
        Arc::new(Self { stream, has_failed: false.into() })
    }

    /// For a stream that hyper or rustls is going to own.
    pub(super) fn beside(stream: &TcpStream) -> io::Result<Arc<Self>> {
        TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into()).map(Self::new)
    }

    /// Makes closing it an orderly end: all that its peer is to get has been written.
    pub(super) fn complete(&self) {
        let _ = SockRef::from(&self.stream).set_linger(None);
    }

    /// Remembers the error that a call on the socket has returned.
    pub(super) fn note(&self, error: &io::Error) {
        self.has_failed.fetch_or(is_reset(error), Relaxed);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub(super) fn queue(&self) -> SendQueue {
        sys::send_queue(self.stream.as_fd())
    }

    /// Whether closing it now would drop bytes that have not been sent.
    pub(super) fn would_lose_bytes(&self) -> bool {
        let (queue, linger) = (self.queue(), SockRef::from(&self.stream).linger());
        queue.has_unsent && (!queue.is_open || linger.is_ok_and(|linger| linger.is_some()))
    }

    /// Makes closing it a reset, and waits while its peer takes what that would drop.
    pub(super) async fn abort(&self) {
        reset(&self.stream);
        let (mut last, mut since) = (self.queue(), Instant::now());
        while last.is_open && last.has_unsent && since.elapsed() < LONGEST_STALL {
            sleep(QUEUE_POLL).await;
            let queue = self.queue();
            if queue != last {
                (last, since) = (queue, Instant::now());
            }
        }
    }
}

/// Whether a socket's error means that what it receives is cut. A broken pipe follows an orderly end.
pub(crate) fn is_reset(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::BrokenPipe
}

/// Makes closing `stream` an error to its peer.
pub(super) fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}
