//! Storing a checked input. One thread reads it again while the store commits.

use std::mem;

use annal_core::{
    Append, Checkpoint, Condition, Conflict, Error, Fingerprint, IdempotencyKey, Mark, NewEvent,
    Problem, Result, StoredEvent,
};
use tokio::sync::mpsc;

use super::{
    Checked, Format, Imported, Stage, overlap::Pending, reactors::Reactors, source::Source,
};
use crate::Store;

/// Where an input is cut into appends decides their keys. So these two, the digest and the form
/// of the key are a stored format, and change only together with its version.
const FORMAT: u32 = 1;
const APPEND_EVENTS: usize = 4096;
const APPEND_BYTES: usize = 2 << 20;

/// No log holds this, so an append that requires it writes nothing, and tells only whether its
/// key or its ids are known.
const NEVER: Checkpoint = Checkpoint { position: i64::MAX.cast_unsigned(), mark: Mark(0) };

pub(super) struct Chunks(mpsc::Receiver<Result<Option<Vec<StoredEvent>>>>);

impl Chunks {
    pub async fn next(&mut self) -> Result<Option<Vec<StoredEvent>>> {
        self.0.recv().await.unwrap_or_else(|| Err(Error::unavailable("the input's reader stopped")))
    }
}

impl Checked {
    /// Reads the input again. An append of a full export is never cut.
    pub(super) fn chunks(&self, stage: Stage) -> Chunks {
        let (plan, (sender, receiver)) = (self.plan.clone(), mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            let read = || {
                let mut source = Source::open(&plan, stage)?;
                let (mut chunk, mut size_bytes) = (Vec::new(), 0);
                while let Some(event) = source.next()? {
                    let given = &event.given;
                    size_bytes +=
                        given.size_bytes() + given.tags.iter().map(String::len).sum::<usize>();
                    size_bytes += given
                        .personal
                        .iter()
                        .map(|it| it.pointer.len() + it.subject.len())
                        .sum::<usize>();
                    let ends_append = event.ends_append;
                    chunk.push(event);
                    if ends_append && (chunk.len() >= APPEND_EVENTS || size_bytes >= APPEND_BYTES) {
                        let full = mem::replace(&mut chunk, Vec::with_capacity(APPEND_EVENTS));
                        sender.blocking_send(Ok(Some(full))).map_err(Error::unavailable)?;
                        size_bytes = 0;
                    }
                }
                if !chunk.is_empty() {
                    sender.blocking_send(Ok(Some(chunk))).map_err(Error::unavailable)?;
                }
                Ok(None)
            };
            _ = sender.blocking_send(read());
        });
        Chunks(receiver)
    }

    /// Adds the events to `store` in the input's order, less those that an earlier run added.
    ///
    /// Whatever would refuse the import does so before the first write. If it is interrupted, by
    /// an error, a dropped future or a kill, importing the same input again adds the rest.
    pub async fn write(&self, store: &Store) -> Result<Imported> {
        let added = match self.summary.format {
            Format::FullExport => self.replicate(store).await?,
            _ => self.append_all(store).await?,
        };
        Ok(Imported { added, already_there: self.summary.events - added })
    }

    async fn append_all(&self, store: &Store) -> Result<u64> {
        if self.summary.events == 0 {
            return Ok(0);
        }
        let (options, head) = (&self.plan.options, store.head().await?.position);
        let mut name = format!("import:{FORMAT}:{:032x}", self.digest);
        if options.only_new {
            // Its appends depend on what the store has, so those of another run are no guide.
            name += &format!(":new-after-{head}");
        } else if stored_at(store, &name, 0).await?.is_some() {
            if self.has_personal {
                self.refuse_other_personal_values(store).await?;
            }
            return Ok(0);
        } else if head > 0 && options.key.is_none() {
            self.refuse_overlap(store, &name).await?;
        }
        self.vet(store, &name, self.has_ids && head > 0).await?;
        let mut pending = Pending::new(self, store, Stage::Writing, options.only_new)?;
        let mut added = 0;
        while let Some((chunk, later)) = pending.next().await? {
            let receipt = store.append(append(&name, chunk, later)).await?;
            added += if receipt.duplicate { 0 } else { receipt.count };
        }
        Ok(added)
    }

    /// Refuses events that would set off a reactor, or whose ids their streams already have.
    async fn vet(&self, store: &Store, name: &str, mut checks_ids: bool) -> Result<()> {
        let options = &self.plan.options;
        let reactors = Reactors::of(store, options).await?;
        if reactors.are_none() && !checks_ids {
            return Ok(());
        }
        let mut pending = Pending::new(self, store, Stage::Comparing, options.only_new)?;
        while let Some((chunk, later)) = pending.next().await? {
            // What an earlier run has stored will not be added again.
            if stored_at(store, name, later).await?.is_some() {
                checks_ids = false;
                continue;
            }
            reactors.refuse(&chunk)?;
            if checks_ids {
                refuse_known_ids(store, chunk).await?;
            }
        }
        Ok(())
    }
}

/// The append of `events` by the import `name`, whose input has `later` more after them.
fn append(name: &str, events: Vec<StoredEvent>, later: u64) -> Append {
    let key = format!("{name}:{later}");
    let fingerprint = Fingerprint::of_parts(&[key.as_bytes()]);
    Append {
        events: events.into_iter().map(|event| event.given).collect(),
        conditions: Vec::new(),
        key: Some(IdempotencyKey { key, fingerprint }),
        // Identical rows are separate events.
        allow_repeated_ids: true,
    }
}

/// Where that append ends, if an earlier run has made it.
pub(super) async fn stored_at(store: &Store, name: &str, later: u64) -> Result<Option<u64>> {
    earlier_position(store, append(name, Vec::new(), later)).await
}

async fn refuse_known_ids(store: &Store, chunk: Vec<StoredEvent>) -> Result<()> {
    let ids = chunk.into_iter().filter_map(|event| Some((event.given.id?, event.given.stream)));
    let ids: std::collections::BTreeSet<_> = ids.collect();
    let stubs = ids.into_iter().map(|(id, stream)| NewEvent::new(stream, "probe", "0").id(id));
    match earlier_position(store, Append::new(stubs)).await {
        Err(Error::Invalid { problem: Problem::Reused, message, .. }) => {
            let message = format!("has events that the store already has: the id {message}");
            Err(Error::problem(Problem::Reused, "input", message))
        }
        answer => answer.map(drop),
    }
}

async fn earlier_position(store: &Store, mut append: Append) -> Result<Option<u64>> {
    append.conditions.push(Condition::History(NEVER));
    match store.backend().append(append).await {
        Ok(receipt) => Ok(receipt.duplicate.then_some(receipt.position)),
        Err(Error::Conflict(Conflict::History(_))) => Ok(None),
        Err(error) => Err(error),
    }
}
