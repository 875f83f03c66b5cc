//! Moving a whole store: backups, restores, copies and copy-and-transform.
//!
//! Each reads a source in the same order (cells, head, keys, events) and passes its events along
//! one conveyor. They use the backend contract alone, hold a few batches in memory, and go on
//! where they were interrupted. `docs/backup.md` has the rules and the formats.

mod backup;
mod conveyor;
mod rewrite;
mod source;
mod target;

use std::{pin::pin, sync::Arc, time::Duration};

use annal_core::{Batch, Checkpoint, Error, NewEvent, Result, StoredEvent, limits};
use serde::Serialize;
use tokio::time::Instant;

pub use self::backup::{BackedUp, Backup};
use self::{
    conveyor::{Conveyor, Progress},
    rewrite::{Rewrite, Transform},
    source::Source,
    target::{Target, Work},
};
use crate::{HandlerError, Store, reactor::relocate};

/// The least rest between the rounds of a copy that follows.
const FOLLOW_REST: Duration = Duration::from_millis(200);
/// Each round compares all cells and keys, so many of them make for longer rests.
const REST_PER_COMPARISON: u32 = 4;

/// A way of filling an empty store. Running it again after an interruption finishes it.
///
/// Until then the target can be opened only with [`Access::Fill`](crate::Access::Fill).
#[must_use = "nothing is written until `run` or `follow` is awaited"]
pub struct Transfer {
    source: Arc<dyn Source>,
    mode: Mode,
    progress: Progress,
}

enum Mode {
    Copy,
    Restore { end: Checkpoint },
    Transform { name: String, function: Arc<Transform> },
}

/// What a [`Transfer`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Transferred {
    /// How many events the target has now.
    pub events: u64,
    /// How many of them this run added.
    pub added: u64,
    /// How many subjects have keys, forgotten ones included.
    pub subjects: u64,
    /// How many durable cells the source had.
    pub cells: u64,
    /// What an operator should know about reactors whose progress could not be kept as it was.
    pub notices: Vec<String>,
}

impl Transfer {
    /// Copies `source` exactly: its events, its keys and its consumers' progress.
    pub fn copy(source: &Store) -> Self {
        Self::new(Arc::new(source.clone()), Mode::Copy)
    }

    /// Restores `backup`, or its events up to position `until`, which must end an append.
    pub async fn restore(backup: &Backup, until: Option<u64>) -> Result<Self> {
        let archive = backup.open().await?;
        let end = archive.end_at(until).await?;
        Ok(Self::new(Arc::new(archive), Mode::Restore { end }))
    }

    /// Copies `source` with each event replaced by those that `function` gives: none, one or more.
    ///
    /// The function must be pure. An interrupted run is resumed only under the same `name`, so
    /// change the name when the function changes.
    pub fn transform(
        source: &Store,
        name: impl Into<String>,
        function: impl Fn(StoredEvent) -> Result<Vec<NewEvent>, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        let mode = Mode::Transform { name: name.into(), function: Arc::new(function) };
        Self::new(Arc::new(source.clone()), mode)
    }

    fn new(source: Arc<dyn Source>, mode: Mode) -> Self {
        Self { source, mode, progress: Progress::default() }
    }

    /// Has `report` told, now and then, the position reached in the source and the one aimed for.
    pub fn on_progress(self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Progress::new(report), ..self }
    }

    /// Brings `target` to where the source is now.
    ///
    /// The target must be empty, or filled by an earlier run of this transfer and unused since.
    pub async fn run(&self, target: &Store) -> Result<Transferred> {
        Ok(self.round(target).await?.0)
    }

    /// Keeps `target` close behind the source until `switch` completes, and then catches up once
    /// more. If the source's writers have stopped by then, the target lacks nothing.
    pub async fn follow(
        &self,
        target: &Store,
        switch: impl Future<Output = ()>,
    ) -> Result<Transferred> {
        if matches!(self.mode, Mode::Restore { .. }) {
            return Err(Error::invalid("follow", "a backup cannot be followed"));
        }
        let (mut switch, mut is_last, mut added) = (pin!(switch), false, 0);
        loop {
            let (report, comparison) = self.round(target).await?;
            added += report.added;
            if is_last {
                return Ok(Transferred { added, ..report });
            }
            let rest = FOLLOW_REST.max(comparison * REST_PER_COMPARISON);
            is_last = tokio::time::timeout(rest, &mut switch).await.is_ok();
        }
    }

    /// Also gives the time that went on cells and keys.
    async fn round(&self, store: &Store) -> Result<(Transferred, Duration)> {
        let (source, began) = (&*self.source, Instant::now());
        let mut target = Target::claim(store, self.work()?, source).await?;
        let start = store.head().await?;
        let after = match self.mode {
            Mode::Transform { .. } => rewrite::resume_after(source, target.salt(), start).await?,
            _ => start,
        };
        if let Mode::Restore { end } = self.mode
            && end.position < after.position
        {
            let message = format!("the restore has already passed it, at {}", after.position);
            return Err(Error::invalid("until", message));
        }
        if !source.holds(after).await? {
            return Err(target::occupied(store).await);
        }

        let cells = target.mirror_cells(source.cells()).await?;
        let head = source.head().await?;
        let end = if let Mode::Restore { end } = self.mode { end } else { head };
        target.aim_at(source, end).await?;
        let subjects = target.put_keys(source.keys()).await?;
        let comparison = began.elapsed();

        let (events, progress) = (source.events(after, end), self.progress.towards(end));
        let (notices, writes) = match &self.mode {
            Mode::Transform { function, .. } => {
                let (function, salt) = (function.clone(), target.salt());
                let prepare = move |batch: Batch| rewrite::apply(&*function, salt, &batch);
                let mut conveyor = Conveyor::start(events, prepare, progress);
                let mut rewrite = Rewrite::new(store, start);
                while let Some(events) = conveyor.next().await? {
                    target.add(rewrite.number(events).await?).await?;
                }
                let place = |checkpoint| rewrite::place_of(source, store, salt, checkpoint);
                relocate::translate(store, place).await?
            }
            Mode::Copy | Mode::Restore { .. } => {
                let prepare = |batch: Batch| Ok(batch.iter().map(|it| it.to_stored()).collect());
                let mut conveyor = Conveyor::start(events, prepare, progress);
                while let Some(events) = conveyor.next().await? {
                    target.add(events).await?;
                }
                relocate::rewind(store, end, head).await?
            }
        };
        let events = target.finish(writes).await?;
        let added = events - start.position;
        Ok((Transferred { events, added, subjects, cells, notices }, comparison))
    }

    fn work(&self) -> Result<Work> {
        Ok(match &self.mode {
            Mode::Copy => Work::Copy,
            Mode::Restore { .. } => Work::Restore,
            Mode::Transform { name, .. } => {
                limits::check_name("name", name)?;
                Work::Transform(name.clone())
            }
        })
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?
}
