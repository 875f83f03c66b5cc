//! A finished backup, read as a source.

use std::{iter, path::PathBuf, sync::Arc};

use annal_core::{Batch, Cell, Checkpoint, Error, Problem, Result};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    Backup, LOG,
    segment::{Segment, SegmentReader},
    tables::{self, Finished, MANIFEST, Manifest},
};
use crate::transfer::{
    blocking,
    source::{KeyPage, Pages, Source},
};

#[derive(Clone)]
pub(in crate::transfer) struct Archive {
    folder: PathBuf,
    keys_path: PathBuf,
    pub(super) finished: Finished,
    pub(super) subjects: u64,
    segments: Arc<[Segment]>,
}

impl Archive {
    /// Checks the cells and the keys, so that a restore that cannot end well does not begin.
    pub(super) fn open(backup: &Backup) -> Result<Self> {
        let folder = backup.folder.clone();
        let missing = |what| {
            Error::problem(Problem::NotFound, "backup", format!("{what} in {}", folder.display()))
        };
        let manifest = Manifest::read(&folder)?.ok_or_else(|| missing("there is none"))?;
        let finished = manifest.finished.ok_or_else(|| missing("none has finished yet"))?;
        let keys_path = backup.keys_file.clone().unwrap_or_else(|| manifest.keys_path(&folder));
        let segments = Segment::list(&folder.join(LOG))?.into();
        let (keys, pages) = tables::read_keys(&keys_path)?;
        let subjects = tables::count_subjects(pages)?;
        let archive = Self { folder, keys_path, finished, subjects, segments };

        let cells_file = finished.cells_file(&archive.folder);
        tables::read_cells(&cells_file, finished.run)?.try_for_each(|page| page.map(drop))?;
        let refuse =
            |why| Err(Error::invalid("keys", format!("{} {why}", archive.keys_path.display())));
        // Older keys would lack some subjects, and bring back others.
        if keys.head.position < finished.head.position {
            return refuse("is older than the backup, or of another store");
        }
        if archive.find(1)?.is_some_and(|origin| origin != keys.origin) {
            return refuse("is of another store");
        }
        Ok(archive)
    }

    /// Where a restore ends that is to go up to `until`.
    pub async fn end_at(&self, until: Option<u64>) -> Result<Checkpoint> {
        let (archive, head) = (self.clone(), self.finished.head);
        let position = until.unwrap_or(head.position);
        if position > head.position {
            let message = format!("{position} is past the backup's end at {}", head.position);
            return Err(Error::problem(Problem::NotFound, "until", message));
        }
        let mut covered = 0;
        for segment in self.segments.iter().take_while(|segment| segment.first <= position) {
            covered = if segment.first == covered + 1 { segment.last.position } else { break };
        }
        if covered < position {
            return Err(whole_through(covered, lacks_events()));
        }
        // The manifest has no checksum, and a wrong end in it would leave events out unnoticed.
        let is_files_end = self.segments.iter().any(|segment| segment.last == head);
        match position {
            _ if position == head.position && (is_files_end || self.holds(head).await?) => Ok(head),
            _ if position == head.position => {
                Err(Error::corrupt(format!("the end that {MANIFEST} names is not in the backup")))
            }
            0 => Ok(Checkpoint::START),
            _ => blocking(move || archive.end_of_append(position)).await,
        }
    }

    fn end_of_append(&self, position: u64) -> Result<Checkpoint> {
        let batch = self.batch_with(position)?;
        let ends = || batch.iter().filter(|event| event.ends_append()).map(|it| it.checkpoint());
        let next = ends().find(|end| end.position >= position).ok_or_else(lacks_events)?;
        if next.position == position {
            return Ok(next);
        }
        let first = batch.iter().find(|event| event.header().mark == next.mark);
        let before = first.map_or(0, |first| first.position() - 1);
        let message = format!(
            "{position} is inside an append, which is restored whole or not at all; give {before} or {}",
            next.position
        );
        Err(Error::invalid("until", message))
    }

    fn find(&self, position: u64) -> Result<Option<Checkpoint>> {
        if position == 0 || position > self.finished.head.position {
            return Ok((position == 0).then_some(Checkpoint::START));
        }
        let batch = self.batch_with(position)?;
        Ok(batch.iter().find(|event| event.position() == position).map(|it| it.checkpoint()))
    }

    fn batch_with(&self, position: u64) -> Result<Batch> {
        self.clone().batches(position - 1, position, false).next().unwrap_or(Err(lacks_events()))
    }

    /// The batches that hold the events after `after` through `end`, cut to those if `is_exact`.
    fn batches(self, after: u64, end: u64, is_exact: bool) -> impl Iterator<Item = Result<Batch>> {
        let log = self.folder.join(LOG);
        let mut index = self.segments.partition_point(|segment| segment.last.position <= after);
        let before = index.checked_sub(1).and_then(|before| self.segments.get(before));
        let mut reached = before.map_or(Checkpoint::START, |segment| segment.last);
        let mut reader: Option<SegmentReader> = None;
        iter::from_fn(move || {
            let mut read = || {
                while reached.position.max(after) < end {
                    let Some(batch) = reader.as_mut().map_or(Ok(None), SegmentReader::next)? else {
                        let segment = *self.segments.get(index).ok_or_else(lacks_events)?;
                        reader = Some(SegmentReader::open(&segment.path(&log), segment, reached)?);
                        index += 1;
                        continue;
                    };
                    let first = reached.position + 1;
                    reached = batch.last().map_or(reached, |last| last.checkpoint());
                    if reached.position <= after {
                        continue;
                    }
                    if is_exact && (first <= after || reached.position > end) {
                        let wanted = after + 1..=end;
                        let events = batch.iter().filter(|it| wanted.contains(&it.position()));
                        return Ok(Some(events.collect()));
                    }
                    return Ok(Some(batch));
                }
                Ok(None)
            };
            read().map_err(|error| whole_through(reached.position, error)).transpose()
        })
    }

    /// Reads every file of events to its end.
    pub(super) fn check_events(&self, reached: impl Fn(u64)) -> Result<()> {
        let (log, head, mut after) = (self.folder.join(LOG), self.finished.head, Checkpoint::START);
        for segment in self.segments.iter().take_while(|segment| segment.first <= head.position) {
            segment.check(&segment.path(&log), after)?;
            after = segment.last;
            reached(after.position);
        }
        if after == head { Ok(()) } else { Err(whole_through(after.position, lacks_events())) }
    }
}

#[async_trait]
impl Source for Archive {
    fn cells(&self) -> Pages<Vec<Cell>> {
        let (path, run) = (self.finished.cells_file(&self.folder), self.finished.run);
        off_thread(move || tables::read_cells(&path, run))
    }

    async fn head(&self) -> Result<Checkpoint> {
        Ok(self.finished.head)
    }

    fn keys(&self) -> Pages<KeyPage> {
        let path = self.keys_path.clone();
        off_thread(move || Ok(tables::read_keys(&path)?.1))
    }

    fn events(&self, after: Checkpoint, end: Checkpoint) -> Pages<Batch> {
        let archive = self.clone();
        off_thread(move || Ok(archive.batches(after.position, end.position, true)))
    }

    async fn checkpoint_at(&self, position: u64) -> Result<Option<Checkpoint>> {
        let archive = self.clone();
        blocking(move || archive.find(position)).await
    }
}

/// Reads files away from the async runtime, and stops at the first error.
fn off_thread<T, I>(open: impl FnOnce() -> Result<I> + Send + 'static) -> Pages<T>
where
    T: Send + 'static,
    I: Iterator<Item = Result<T>> + Send + 'static,
{
    let step = |mut pages: I| blocking(move || Ok(pages.next().transpose()?.map(|it| (it, pages))));
    let opened = stream::once(blocking(open));
    opened.map_ok(move |pages| stream::try_unfold(pages, step)).try_flatten().boxed()
}

fn lacks_events() -> Error {
    Error::corrupt("the backup lacks a file of events")
}

fn whole_through(position: u64, error: Error) -> Error {
    match error {
        Error::Corrupt { message } => {
            Error::corrupt(format!("{message}, after position {position}"))
        }
        error => error,
    }
}
