//! A fold for each key, gathered in memory and written in bulk.

use std::{marker::PhantomData, sync::Arc};

use annal_core::{
    Batch, Checkpoint, Error, Event, Query, Result, limits,
    sink::{Claim, RowSink, Sink},
};
use async_trait::async_trait;
use foldhash::HashMap;
use serde::{Serialize, de::DeserializeOwned};

use super::{Fold, Projector};
use crate::{DomainEvent, Failure, schema::TypedQuery};

const CACHED_ROWS: usize = 100_000;
/// Rows are measured when they are loaded or written. In between, one is taken to grow by the data
/// of each event that it folds.
const CACHED_BYTES: usize = 64 << 20;
const STEPS_BETWEEN_YIELDS: usize = 256;

/// One row of a read model, and how events change it. Start it with
/// [`Store::view`](crate::Store::view).
///
/// A row is stored as JSON, and must read back as the same value.
pub trait KeyedView: Default + Serialize + DeserializeOwned + Send + 'static {
    /// The events that it folds.
    type Event: DomainEvent;

    /// The view's name: up to 48 small letters, digits, `_` and `-`.
    const NAME: &str;

    /// With `None`, each new build of the program rebuilds the rows, so a changed fold can never
    /// meet old ones. With a number they are kept, and whoever changes the fold must change it.
    const VERSION: Option<u32> = None;

    /// The fields that lists are often filtered by.
    const INDEXES: &[&str] = &[];

    /// Which events it reads. One among them that is not a [`Self::Event`] stops the view.
    fn query() -> impl Into<Query>;

    /// The key of the row that an event changes, if any. By default, its stream's name.
    fn key(_event: &Self::Event, stored: Event<'_>) -> Option<String> {
        Some(stored.stream().to_owned())
    }

    /// Changes the row, which begins as the default.
    fn apply(&mut self, event: &Self::Event, stored: Event<'_>);

    /// Whether the row, as an event has just left it, is to be deleted.
    fn is_deleted(&self) -> bool {
        false
    }
}

pub(super) struct Keyed<V> {
    sink: Arc<dyn RowSink>,
    row: PhantomData<fn() -> V>,
}

impl<V> Keyed<V> {
    pub fn new(sink: Arc<dyn RowSink>) -> Self {
        Self { sink, row: PhantomData }
    }
}

#[async_trait]
impl<V: KeyedView> Projector for Keyed<V> {
    fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    async fn open(&self, claim: &Claim) -> Result<Box<dyn Fold>> {
        self.sink.index(claim, V::INDEXES).await?;
        Ok(Box::new(Cache::<V> {
            sink: self.sink.clone(),
            places: HashMap::default(),
            slots: Vec::new(),
            changed: Vec::new(),
            holds_every_row: claim.checkpoint == Checkpoint::START,
            size_bytes: 0,
        }))
    }
}

struct Cache<V> {
    sink: Arc<dyn RowSink>,
    places: HashMap<String, usize>,
    slots: Vec<Slot<V>>,
    /// The places of the rows to write.
    changed: Vec<usize>,
    holds_every_row: bool,
    size_bytes: usize,
}

struct Slot<V> {
    key: String,
    row: Option<V>,
    is_changed: bool,
    size_bytes: usize,
}

impl<V: KeyedView> Cache<V> {
    fn place_of(&mut self, key: String) -> Result<usize> {
        if let Some(&place) = self.places.get(&key) {
            return Ok(place);
        }
        limits::check("key", key.len(), limits::NAME_BYTES, "bytes")?;
        let place = self.slots.len();
        self.size_bytes += 2 * key.len();
        self.places.insert(key.clone(), place);
        self.slots.push(Slot { key, row: None, is_changed: false, size_bytes: 0 });
        Ok(place)
    }

    fn change(&mut self, place: usize, event: &V::Event, stored: Event<'_>) {
        let Some(slot) = self.slots.get_mut(place) else { return };
        slot.row.get_or_insert_default().apply(event, stored);
        slot.row.take_if(|row| row.is_deleted());
        slot.size_bytes += stored.data().len();
        self.size_bytes += stored.data().len();
        if !slot.is_changed {
            slot.is_changed = true;
            self.changed.push(place);
        }
    }

    async fn load_from(&mut self, claim: &Claim, first_place: usize) -> Result<()> {
        let slots = self.slots.get_mut(first_place..).unwrap_or_default();
        if self.holds_every_row || slots.is_empty() {
            return Ok(());
        }
        let keys = slots.iter().map(|slot| slot.key.clone()).collect();
        let stored = self.sink.load(claim, keys).await?;
        for (slot, text) in slots.iter_mut().zip(stored) {
            let Some(text) = text else { continue };
            slot.row = Some(decode_row(&text)?);
            slot.size_bytes = text.len();
            self.size_bytes += text.len();
        }
        Ok(())
    }
}

#[async_trait]
impl<V: KeyedView> Fold for Cache<V> {
    async fn apply(&mut self, claim: &Claim, events: &Batch) -> Result<(), Failure> {
        let known_slots = self.slots.len();
        // The events of rows that must be loaded first, which is done for all of them at once.
        let mut waiting = Vec::new();
        let query = TypedQuery::<V::Event>::new(V::query());
        for (index, stored) in events.iter().enumerate() {
            Failure::guard(stored, || {
                for event in query.decode(stored)? {
                    let Some(key) = V::key(&event, stored) else { continue };
                    match self.place_of(key)? {
                        place if place < known_slots || self.holds_every_row => {
                            self.change(place, &event, stored);
                        }
                        place => waiting.push((place, event, stored)),
                    }
                }
                Ok(())
            })?;
            give_way(index).await;
        }
        self.load_from(claim, known_slots).await?;
        for (index, (place, event, stored)) in waiting.into_iter().enumerate() {
            Failure::guard(stored, || {
                self.change(place, &event, stored);
                Ok(())
            })?;
            give_way(index).await;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.slots.len() >= CACHED_ROWS || self.size_bytes >= CACHED_BYTES
    }

    async fn commit(&mut self, claim: &Claim, checkpoint: Checkpoint) -> Result<()> {
        let mut rows = Vec::with_capacity(self.changed.len());
        while let Some(place) = self.changed.pop() {
            let Some(slot) = self.slots.get_mut(place) else { continue };
            let text =
                slot.row.as_ref().map(serde_json::to_string).transpose().map_err(|cause| {
                    Error::invalid(V::NAME, format!("a row cannot be written as JSON: {cause}"))
                })?;
            let size_bytes = text.as_ref().map_or(0, String::len);
            self.size_bytes = self.size_bytes - slot.size_bytes + size_bytes;
            (slot.size_bytes, slot.is_changed) = (size_bytes, false);
            rows.push((slot.key.clone(), text));
            give_way(self.changed.len()).await;
        }
        self.sink.commit(claim, rows, checkpoint).await?;
        if self.slots.len() >= CACHED_ROWS || self.size_bytes >= CACHED_BYTES / 2 {
            self.places.clear();
            self.slots.clear();
            (self.size_bytes, self.holds_every_row) = (0, false);
        }
        Ok(())
    }
}

/// Keeps a slow fold from holding up other tasks, and the renewal of its own lease.
async fn give_way(step: usize) {
    if (step + 1).is_multiple_of(STEPS_BETWEEN_YIELDS) {
        tokio::task::yield_now().await;
    }
}

pub(super) fn decode_row<V: KeyedView>(text: &str) -> Result<V> {
    // The cause could quote the row, and this error may be kept in the consumer's status.
    serde_json::from_str(text).map_err(|cause| {
        let (row_type, column) = (std::any::type_name::<V>(), cause.column());
        let advice = "if the type has changed, change its VERSION";
        let message = format!("a stored row is no {row_type} (at byte {column}); {advice}");
        Error::invalid(V::NAME, message)
    })
}
