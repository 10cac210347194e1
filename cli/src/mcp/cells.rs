//! Which cell a call gets, and what it learns if that cell ends.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};
use toolcell_builder::WorkspaceMode;

use crate::failure::{Cause, Failure};
use crate::mutex::lock;
use crate::warden::{Call, Cell, Job, Service};

/// Fewer than a cell can hold, which may not have heard yet of those that were given up.
const MOST_CALLS: usize = 48;
/// With those that wait for a place, each of which holds its arguments.
const MOST_OPEN: usize = 1024;

/// One manifest's cells.
pub(super) struct Cells {
    pub(super) fresh: bool,
    places: Semaphore,
    open: Semaphore,
    /// Files are written one at a time, in the order of their requests.
    writing: Semaphore,
    /// The connection's own, unless each call has one.
    kept: Mutex<Option<Arc<Mutex<Life>>>>,
    /// That a cell was lost, until the agent has been told.
    news: Mutex<Option<String>>,
}

enum Life {
    Running(Cell),
    Ended(Failure),
}

/// A call's place in a cell.
pub(super) struct Lease<'a> {
    cell: Arc<Mutex<Life>>,
    _permits: [SemaphorePermit<'a>; 2],
    _turn: Option<SemaphorePermit<'a>>,
}

impl Cells {
    pub(super) fn new(service: &Service, fresh: bool) -> Self {
        // Only one cell at a time can write to the layers of a review.
        let mode = service.project().manifest.policy().workspace.mode;
        let places = if fresh && mode == WorkspaceMode::Review { 1 } else { MOST_CALLS };
        let (places, open) = (Semaphore::new(places), Semaphore::new(MOST_OPEN));
        let writing = Semaphore::new(1);
        Self { fresh, places, open, writing, kept: Mutex::default(), news: Mutex::default() }
    }

    pub(super) async fn lease(&self, service: &Service, job: &Job) -> Result<Lease<'_>, Failure> {
        let open = self.open.try_acquire().map_err(|_| {
            Failure::new(Cause::Fault, format!("{MOST_OPEN} calls run or wait already"))
                .hint("make fewer at once")
        })?;
        let turn = match job {
            Job::Write(..) => self.writing.acquire().await.ok(),
            _ => None,
        };
        let place = self.places.acquire().await.expect("it is never closed");
        let start = || service.cell().map(|cell| Arc::new(Mutex::new(Life::Running(cell))));
        let cell = if self.fresh {
            start()?
        } else {
            let mut kept = lock(&self.kept);
            if let Some(end) = kept.as_ref().and_then(|cell| lock(cell).end()) {
                *kept = Some(start()?);
                *lock(&self.news) = Some(format!(
                    "this is a new cell, without the last one's /tmp and processes: {}",
                    end.message
                ));
            }
            match &*kept {
                Some(cell) => Arc::clone(cell),
                None => Arc::clone(kept.insert(start()?)),
            }
        };
        Ok(Lease { cell, _permits: [open, place], _turn: turn })
    }

    pub(super) fn take_news(&self) -> Option<String> {
        lock(&self.news).take()
    }

    /// Completes when no file is being written.
    pub(super) async fn writes_done(&self) {
        drop(self.writing.acquire().await);
    }

    /// Ends the connection's cell once what it has sent is delivered.
    pub(super) async fn wind_down(&self) -> Result<(), Failure> {
        let kept = lock(&self.kept).clone();
        match kept {
            Some(cell) => wind_down(&cell).await,
            None => Ok(()),
        }
    }

    /// Every call must have ended.
    pub(super) fn end(&self) {
        let kept = lock(&self.kept).take();
        if let Some(Life::Running(cell)) = kept.as_deref().map(lock).as_deref_mut()
            && !cell.has_ended()
        {
            cell.finish().inspect(Failure::show);
        }
    }
}

/// Fails if not all that the cell has sent could be delivered.
async fn wind_down(life: &Mutex<Life>) -> Result<(), Failure> {
    if !matches!(&*lock(life), Life::Running(cell) if cell.wind_down()) {
        return Ok(());
    }
    let start = Instant::now();
    loop {
        match &mut *lock(life) {
            Life::Running(cell) if !cell.has_ended() => {}
            Life::Running(cell) => return cell.finish().map_or(Ok(()), Err),
            Life::Ended(failure) => return Err(failure.clone()),
        }
        // Most cells have nothing left, and end at once.
        tokio::time::sleep((start.elapsed() / 4).min(Duration::from_millis(50))).await;
    }
}

impl Life {
    /// Why the cell has ended, if it has.
    fn end(&mut self) -> Option<Failure> {
        if let Self::Running(cell) = self
            && cell.has_ended()
        {
            let unknown = || Failure::new(Cause::Fault, "the cell has ended");
            *self = Self::Ended(cell.finish().unwrap_or_else(unknown));
        }
        match self {
            Self::Running(_) => None,
            Self::Ended(failure) => Some(failure.clone()),
        }
    }
}

impl Lease<'_> {
    pub(super) fn start(
        &self,
        job: &Job,
        time: Option<Duration>,
        streams: [BorrowedFd; 3],
    ) -> Result<Call, Failure> {
        match &*lock(&self.cell) {
            Life::Running(cell) => cell.start(job, time, streams),
            Life::Ended(failure) => Err(failure.clone()),
        }
    }

    /// Ends a cell that was the call's own, once what it has sent is delivered.
    pub(super) async fn wind_down(&self) -> Result<(), Failure> {
        wind_down(&self.cell).await
    }

    /// Why the cell has ended, if it does within `patience`: its calls notice before it can tell.
    pub(super) async fn end(&self, patience: Duration) -> Option<Failure> {
        let start = Instant::now();
        loop {
            let end = lock(&self.cell).end();
            if end.is_some() || start.elapsed() >= patience {
                return end;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
