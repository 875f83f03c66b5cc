//! What a transfer reads: a live store, or a backup of one.

use annal_core::{
    Batch, Cell, Checkpoint, Conflict, Durability::Durable, Error, KeyId, Query, Read, Result,
    SubjectKeys,
};
use async_trait::async_trait;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};

use super::target::MARKER_KEY;
use crate::{Store, reactor::relocate};

/// Large enough that a target's sync is a small part of the time that a batch takes.
const BATCH_BYTES: usize = 1 << 20;
const PAGE_CELLS: usize = 4096;
const PAGE_SUBJECTS: usize = 4096;

pub(super) type Pages<T> = BoxStream<'static, Result<T>>;

/// A part of the key store.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum KeyPage {
    Subjects(Vec<SubjectKeys>),
    /// Erasures that the log may not tell of yet.
    Unrecorded(Vec<(String, KeyId)>),
}

impl KeyPage {
    pub fn subjects(&self) -> u64 {
        let Self::Subjects(records) = self else { return 0 };
        records.iter().filter(|record| record.subject != SubjectKeys::MASTER).count() as u64
    }
}

/// Read the cells, then the head, then the keys. No consumer is then past that head, and no event
/// up to it lacks its key, whatever writers do meanwhile.
#[async_trait]
pub(super) trait Source: Send + Sync {
    /// The durable cells that mean something in another store, in the order of their keys.
    fn cells(&self) -> Pages<Vec<Cell>>;

    async fn head(&self) -> Result<Checkpoint>;

    fn keys(&self) -> Pages<KeyPage>;

    /// Whole appends, from just after `after` through `end`.
    fn events(&self, after: Checkpoint, end: Checkpoint) -> Pages<Batch>;

    /// The checkpoint of the event at `position`, if the log is that long.
    async fn checkpoint_at(&self, position: u64) -> Result<Option<Checkpoint>>;

    async fn holds(&self, checkpoint: Checkpoint) -> Result<bool> {
        Ok(self.checkpoint_at(checkpoint.position).await? == Some(checkpoint))
    }

    /// The first event, which tells this log and its copies from all others.
    async fn origin(&self) -> Result<Checkpoint> {
        Ok(self.checkpoint_at(1).await?.unwrap_or(Checkpoint::START))
    }
}

#[async_trait]
impl Source for Store {
    fn cells(&self) -> Pages<Vec<Cell>> {
        let store = self.clone();
        let listing = async move {
            let mut pages = durable_cells(&store, String::new());
            let first = pages.try_next().await?.unwrap_or_default();
            if first.len() < PAGE_CELLS {
                return Ok::<_, Error>(stream::iter([Ok(first)]).boxed());
            }
            // Several pages are read at several moments. An older checkpoint only repeats events,
            // but together with a hold that has gone since, it would lose them.
            let holds = count_holds(&store, u64::MAX).await?;
            let pages = durable_cells(&store, String::new());
            let check = async move {
                let message = "a parked event was let go while the cells were read; try again";
                let is_same = count_holds(&store, holds.1).await? == holds;
                if is_same { Ok(Vec::new()) } else { Err(Error::unavailable(message)) }
            };
            Ok(pages.chain(stream::once(check)).boxed())
        };
        let is_portable = |cell: &Cell| cell.key != MARKER_KEY && !relocate::is_lease(&cell.key);
        let pages = stream::once(listing).try_flatten();
        pages.map_ok(move |page| page.into_iter().filter(is_portable).collect()).boxed()
    }

    async fn head(&self) -> Result<Checkpoint> {
        self.backend().head().await
    }

    fn keys(&self) -> Pages<KeyPage> {
        let keys = Store::keys(self);
        let listing = async move {
            let master = keys.get(&[SubjectKeys::MASTER]).await?;
            let start = (keys.clone(), None::<String>);
            let subjects = stream::try_unfold(start, |(keys, after)| async move {
                let page = keys.list(after.as_deref(), PAGE_SUBJECTS).await?;
                let after = page.last().map(|last| last.subject.clone());
                Ok(after.is_some().then_some((KeyPage::Subjects(page), (keys, after))))
            });
            let rest = async move {
                if keys.get(&[SubjectKeys::MASTER]).await? != master {
                    return Err(Error::unavailable(
                        "the master key was rotated meanwhile; try again",
                    ));
                }
                let unrecorded = keys.unrecorded(PAGE_SUBJECTS).await?.into_iter();
                Ok(KeyPage::Unrecorded(unrecorded.map(|it| (it.subject, it.key)).collect()))
            };
            Ok::<_, Error>(subjects.chain(stream::once(rest)))
        };
        stream::once(listing).try_flatten().boxed()
    }

    fn events(&self, after: Checkpoint, end: Checkpoint) -> Pages<Batch> {
        let start = (self.clone(), after.position);
        let batches = stream::try_unfold(start, move |(store, mut after)| async move {
            let mut batch = Batch::default();
            while after < end.position && batch.size_bytes() < BATCH_BYTES {
                let read = Read { after, before: end.position + 1, history: end, ..everything() };
                let events = store.backend().read(&read).await?.events;
                let last = events.last().ok_or(Conflict::History(end))?.position();
                if after + events.len() as u64 != last {
                    return Err(Error::corrupt(format!(
                        "the log has a gap after position {after}"
                    )));
                }
                after = last;
                if batch.is_empty() {
                    batch = events;
                } else {
                    events.iter().for_each(|event| batch.push(event));
                }
            }
            Ok((!batch.is_empty()).then_some((batch, (store, after))))
        });
        batches.boxed()
    }

    async fn checkpoint_at(&self, position: u64) -> Result<Option<Checkpoint>> {
        Store::checkpoint_at(self, position).await
    }
}

fn everything() -> Read {
    Read::new(Query::all().with_system())
}

pub(super) fn durable_cells(store: &Store, prefix: String) -> Pages<Vec<Cell>> {
    let start = (store.clone(), prefix, String::new());
    let pages = stream::try_unfold(start, |(store, prefix, after)| async move {
        let page = store.backend().cells().list(Durable, &prefix, &after, PAGE_CELLS).await?;
        Ok(page.last().map(|last| last.key.clone()).map(|after| (page, (store, prefix, after))))
    });
    pages.boxed()
}

/// How many holds were last written no later than `revision`, and the latest revision among them.
async fn count_holds(store: &Store, revision: u64) -> Result<(u64, u64)> {
    let (mut pages, mut count, mut latest) = (durable_cells(store, relocate::holds()), 0, 0);
    while let Some(page) = pages.try_next().await? {
        for cell in page.iter().filter(|cell| cell.revision <= revision) {
            (count, latest) = (count + 1, latest.max(cell.revision));
        }
    }
    Ok((count, latest))
}
