//! Reading and following the log, a batch at a time.

use annal_core::{Batch, Checkpoint, Page, Query, Read, Result, StoredEvent, Timestamp};

use super::Store;
use crate::{
    DomainEvent,
    schema::{TypedQuery, is_in_use, notices::Missed},
};

/// A read in progress. It fetches a batch only when asked, so its memory is bounded and a slow
/// reader costs the writer nothing.
///
/// ```
/// # #[tokio::main] async fn main() -> annal::Result<()> {
/// # use annal::{NewEvent, Query, Store};
/// # let store = Store::open("memory:").await?;
/// # store.append(NewEvent::new("account-7", "Opened", "{}")).await?;
/// let mut reader = store.read(Query::category("account"));
/// while let Some(batch) = reader.next().await? {
///     for event in batch.iter() {
///         println!("{} {}", event.stream(), event.event_type());
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use = "nothing is read until `next` or `collect` is awaited"]
pub struct Reader {
    store: Store,
    read: Read,
    recorded_by: Option<Timestamp>,
    occurred_by: Option<Timestamp>,
    follow: bool,
    encrypted: bool,
    /// Whether the last page reached the end of what there was.
    caught_up: bool,
    finished: bool,
}

impl Reader {
    pub(super) fn new(store: Store, query: Query) -> Self {
        Self {
            store,
            read: Read::new(query),
            recorded_by: None,
            occurred_by: None,
            follow: false,
            encrypted: false,
            caught_up: false,
            finished: false,
        }
    }

    /// Makes it read `E`'s former names too. Events are decoded with the query that this gives.
    pub(crate) fn reading<E: DomainEvent>(&mut self) -> TypedQuery<E> {
        let query = TypedQuery::new(self.read.query.clone());
        self.read.query = query.stored().clone();
        query
    }

    /// An error if a newer build's name for one of `E`'s types has kept from this read an event
    /// between these positions.
    pub(crate) async fn refuse_missed<E: DomainEvent>(
        &self,
        after: u64,
        before: u64,
    ) -> Result<()> {
        for item in Missed::by(&self.store, &self.read.query, is_in_use::<E>).await?.items {
            let mut missed = self.store.read(item).after(after).before(before).limit(1).encrypted();
            (missed.recorded_by, missed.occurred_by) = (self.recorded_by, self.occurred_by);
            if let Some(event) = missed.next().await?.as_ref().and_then(Batch::last) {
                return Err(Missed::error(event));
            }
        }
        Ok(())
    }

    /// The positions between which it has yet to read.
    pub(crate) fn range(&self) -> (u64, u64) {
        (self.read.after, self.read.before)
    }

    /// Only positions above `position`.
    pub fn after(mut self, position: u64) -> Self {
        self.read.after = position;
        self
    }

    /// Only positions above `checkpoint`'s, and an error if the log no longer holds it.
    pub fn resume(mut self, checkpoint: Checkpoint) -> Self {
        self.read.history = checkpoint;
        self.after(checkpoint.position)
    }

    /// Only positions below `position`.
    pub fn before(mut self, position: u64) -> Self {
        self.read.before = position;
        self
    }

    /// Starts at the `nth` match of a query with one term. In a stream, that is version `nth`.
    pub fn from_match(mut self, nth: u64) -> Self {
        self.read.from_match = Some(nth);
        self
    }

    /// Newest first.
    pub fn backwards(mut self) -> Self {
        self.read.backwards = true;
        self
    }

    /// At most `count` events.
    pub fn limit(mut self, count: u64) -> Self {
        self.read.limit = count;
        self
    }

    /// Only what the store knew at `time`.
    pub fn recorded_by(mut self, time: Timestamp) -> Self {
        self.recorded_by = Some(time);
        self
    }

    /// Only what had happened at `time`, whenever it was recorded.
    pub fn occurred_by(mut self, time: Timestamp) -> Self {
        self.occurred_by = Some(time);
        self
    }

    /// Makes this a subscription: at the end of the log it waits for more.
    pub fn follow(mut self) -> Self {
        self.follow = true;
        self
    }

    /// Leaves personal fields as they are stored, `{"$encrypted":"…"}`, and needs no keys. This is
    /// the form for exports, copies and seals, which an erasure then covers too.
    pub fn encrypted(mut self) -> Self {
        self.encrypted = true;
        self
    }

    /// How far a forward read has looked. It passes events that do not match, so it reaches the
    /// head; give it to [`Self::resume`] to go on later.
    pub fn checkpoint(&self) -> Checkpoint {
        self.read.history
    }

    /// The next batch, or `None` at the end. A batch is never empty, and only a limit makes one
    /// end inside an append. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        if self.follow && self.read.backwards {
            return Err(annal_core::Error::invalid("follow", "cannot go with reading backwards"));
        }
        while !self.finished {
            if self.caught_up {
                self.store.backend().wait(self.read.after).await?;
            }
            let batch = self.fetch().await?;
            if !batch.is_empty() {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// All the events at once, owned. For reads that are known to be small.
    pub async fn collect(mut self) -> Result<Vec<StoredEvent>> {
        let mut events = Vec::new();
        while let Some(batch) = self.next().await? {
            events.extend(batch.iter().map(|event| event.to_stored()));
        }
        Ok(events)
    }

    async fn page(&self, read: &Read) -> Result<Page> {
        match self.encrypted {
            true => self.store.backend().read(read).await,
            false => self.store.read_page(read).await,
        }
    }

    async fn fetch(&mut self) -> Result<Batch> {
        if self.read.backwards
            && let Some(time) = self.recorded_by
        {
            let last = self.store.position_at(time).await?;
            self.read.before = self.read.before.min(last + 1);
            self.recorded_by = None;
        }
        let wanted = self.read.limit;
        let page = match self.occurred_by {
            // Most of a page may be filtered out, so a small limit must not make pages small.
            Some(_) => self.page(&Read { limit: u64::MAX, ..self.read.clone() }).await?,
            None => self.page(&self.read).await?,
        };
        // Times never decrease, so nothing that comes later can have been known either.
        let nothing_to_wait_for = match self.recorded_by {
            Some(time) if self.follow && !page.more => {
                self.store.recorded_at(page.head.position).await?.is_some_and(|last| last > time)
            }
            _ => false,
        };
        let (after, history) = (self.read.after, self.read.history);
        self.read.advance(&page);

        let mut events = page.events;
        let mut cut = false;
        if let Some(time) = self.recorded_by {
            let known = events.iter().take_while(|event| event.recorded_at() <= time).count();
            cut = known < events.len();
            events.truncate(known);
        }
        if let Some(time) = self.occurred_by {
            let happened = events.iter().filter(|event| event.occurred_at() <= time);
            events = happened.take(usize::try_from(wanted).unwrap_or(usize::MAX)).collect();
        }
        self.read.limit = wanted.saturating_sub(events.len() as u64);
        cut |= self.read.limit == 0;
        if cut && !self.read.backwards {
            // The checkpoint must not pass matches that were fetched but not given.
            self.read.history = events.last().map_or(history, |last| last.checkpoint());
            self.read.after = after.max(self.read.history.position);
        }
        if !self.follow && !self.read.backwards && page.more {
            // A plain read ends where the log did when it began, however fast writers are.
            self.read.before = self.read.before.min(page.head.position + 1);
        }
        self.caught_up = !page.more;
        let range_is_done =
            nothing_to_wait_for || self.read.after.saturating_add(1) >= self.read.before;
        self.finished = cut || (self.caught_up && (!self.follow || range_is_done));
        Ok(events)
    }
}
