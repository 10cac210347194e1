//! From a tar into an arrival. One thread decompresses while others hash and write, and bounded
//! queues between them keep the memory constant.

use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::{iter, panic, thread};

use super::ShareError;
use super::members::Member;
use super::tape::Reader;
use crate::closure::Blob;
use crate::error::{IoContext, Result};
use crate::progress::Progress;
use crate::store::Arrival;

const CHUNK: usize = 128 << 10;
const WAITING_FILES: usize = 16;
const WAITING_CHUNKS: usize = 8;
/// More than one decompressor can feed.
const MOST_WRITERS: usize = 4;

struct Job<'a> {
    path: &'a Path,
    blob: Blob,
    first: Vec<u8>,
    /// Most files fit in one chunk, and need no queue of their own.
    rest: Option<Receiver<Vec<u8>>>,
}

/// Reads `tape` to its end. It must hold exactly `members`.
pub(super) fn receive<'a>(
    tape: Reader<impl Read>,
    members: impl Iterator<Item = Member<'a>>,
    arrival: &Arrival<'_>,
    progress: &Progress,
) -> Result<()> {
    let (jobs, queue) = sync_channel::<Job<'a>>(WAITING_FILES);
    // Each writer owns a share, so that the queue closes when the last one ends.
    let (queue, has_failed) = (Arc::new(Mutex::new(queue)), AtomicBool::new(false));
    let count = thread::available_parallelism().map_or(1, usize::from).min(MOST_WRITERS);
    let work = |queue: Arc<Mutex<Receiver<Job<'a>>>>| {
        let mut jobs = iter::from_fn(|| queue.lock().ok()?.recv().ok());
        let done = jobs.try_for_each(|job| write(job, arrival).map(|()| progress.step()));
        done.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
    };
    thread::scope(|scope| {
        let start = |queue| thread::Builder::new().spawn_scoped(scope, || work(queue));
        let writers: Result<Vec<_>, _> = iter::repeat_n(queue, count).map(start).collect();
        let writers = writers.doing("start", "a thread".as_ref())?;
        let read = read(tape, members, &jobs, &has_failed);
        drop(jobs);
        let join = |writer: thread::ScopedJoinHandle<'_, _>| {
            writer.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        };
        let written = writers.into_iter().try_for_each(join);
        // A cut also spoils the file that it falls in, but is the better explanation.
        read?;
        written
    })
}

/// Stops early, with no error of its own, once a writer has failed.
fn read<'a>(
    mut tape: Reader<impl Read>,
    members: impl Iterator<Item = Member<'a>>,
    jobs: &SyncSender<Job<'a>>,
    has_failed: &AtomicBool,
) -> Result<(), ShareError> {
    for Member { head, path, contents } in members {
        tape.expect(&head)?;
        let Some(blob) = contents else { continue };
        let mut sizes = (0..blob.size)
            .step_by(CHUNK)
            .map(|done| usize::try_from(blob.size - done).map_or(CHUNK, |left| left.min(CHUNK)));
        let first = tape.bytes(sizes.next().unwrap_or(0))?;
        let (chunks, rest) =
            (blob.size > CHUNK as u64).then(|| sync_channel(WAITING_CHUNKS)).unzip();
        if has_failed.load(Ordering::Relaxed) || jobs.send(Job { path, blob, first, rest }).is_err()
        {
            return Ok(());
        }
        if let Some(chunks) = chunks {
            for size in sizes {
                if chunks.send(tape.bytes(size)?).is_err() {
                    return Ok(());
                }
            }
        }
        tape.skip_padding(blob.size)?;
    }
    tape.finish()
}

fn write(Job { path, blob, first, rest }: Job<'_>, arrival: &Arrival<'_>) -> Result<()> {
    if arrival.take(path, blob, iter::once(first).chain(rest.into_iter().flatten()))? {
        return Ok(());
    }
    Err(ShareError::Unsound(format!("/{} does not have its listed hash", path.display())).into())
}
