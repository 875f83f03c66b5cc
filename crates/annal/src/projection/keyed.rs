//! A fold for each key, gathered in memory and written in bulk.

use std::{marker::PhantomData, mem, sync::Arc};

use annal_core::{
    Batch, Checkpoint, Error, Event, Result, limits,
    sink::{Claim, RowSink, Sink},
};
use async_trait::async_trait;
use foldhash::{HashMap, HashSet};

use super::{
    Fold, KeyedView, Projector, blocking,
    lane::fenced,
    row::decode_row,
    trace::{Erased, Trace, Traces},
};
use crate::{Failure, Store, schema::TypedQuery};

const CACHED_ROWS: usize = 100_000;
const ROWS_BETWEEN_YIELDS: usize = 1024;

pub(super) struct Keyed<V> {
    sink: Arc<dyn RowSink>,
    traces: Traces,
    cached_bytes: usize,
    row: PhantomData<fn() -> V>,
}

impl<V> Keyed<V> {
    pub fn new(store: &Store, sink: Arc<dyn RowSink>) -> Self {
        let cached_bytes = usize::try_from(store.cache_bytes() / 2).unwrap_or(usize::MAX);
        Self { sink, cached_bytes, traces: Traces::default(), row: PhantomData }
    }
}

#[async_trait]
impl<V: KeyedView> Projector for Keyed<V> {
    fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    fn traces(&self) -> Option<&Traces> {
        Some(&self.traces)
    }

    async fn open(&self, claim: &Claim) -> Result<Box<dyn Fold>> {
        self.sink.index(claim, V::INDEXES).await?;
        let holds_every_row = claim.checkpoint == Checkpoint::START;
        let cache =
            Cache::<V> { holds_every_row, trace: self.traces.open(claim), ..Cache::default() };
        Ok(Box::new(KeyedFold { sink: self.sink.clone(), cache, cached_bytes: self.cached_bytes }))
    }
}

struct KeyedFold<V> {
    sink: Arc<dyn RowSink>,
    cache: Cache<V>,
    /// Rows are measured when they are loaded or written. In between, one is taken to grow by the
    /// data of each event that it folds.
    cached_bytes: usize,
}

/// An event whose row is still to be loaded: the row's place, and the event's index in its batch.
type Waiting<V> = (usize, usize, <V as KeyedView>::Event);

#[derive(Default)]
struct Cache<V> {
    places: HashMap<String, usize>,
    slots: Vec<Slot<V>>,
    /// The places of the rows to write.
    changed: Vec<usize>,
    holds_every_row: bool,
    trace: Option<Arc<Trace>>,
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
        let growth_bytes = stored.data().len();
        slot.size_bytes += growth_bytes;
        self.size_bytes += growth_bytes;
        if !slot.is_changed {
            slot.is_changed = true;
            self.changed.push(place);
        }
    }

    /// Folds the events whose rows are in memory, and gives the others.
    fn fold_known(&mut self, events: &Batch) -> Result<Vec<Waiting<V>>, Failure> {
        let known_slots = self.slots.len();
        let mut waiting = Vec::new();
        let query = TypedQuery::<V::Event>::new(V::query());
        for (index, stored) in events.iter().enumerate() {
            Failure::guard(stored, || {
                for event in query.decode(stored)? {
                    let Some(key) = V::key(&event, stored) else { continue };
                    self.trace.iter().for_each(|trace| trace.note(&key, stored));
                    match self.place_of(key)? {
                        place if place < known_slots || self.holds_every_row => {
                            self.change(place, &event, stored);
                        }
                        place => waiting.push((place, index, event)),
                    }
                }
                Ok(())
            })?;
        }
        Ok(waiting)
    }

    /// Calls `visit` with each of `events` that has a key.
    fn each_keyed(
        &mut self,
        events: &Batch,
        mut visit: impl FnMut(&mut Self, String, V::Event, Event<'_>) -> Result<()>,
    ) -> Result<(), Failure> {
        let query = TypedQuery::<V::Event>::new(V::query());
        events.iter().try_for_each(|stored| {
            Failure::guard(stored, || {
                for event in query.decode(stored)? {
                    let Some(key) = V::key(&event, stored) else { continue };
                    self.trace.iter().for_each(|trace| trace.note(&key, stored));
                    visit(self, key, event, stored)?;
                }
                Ok(())
            })
        })
    }

    fn clear_row(&mut self, key: String) -> Result<()> {
        let place = self.place_of(key)?;
        if let Some(slot) = self.slots.get_mut(place) {
            slot.row = None;
            self.changed.extend((!mem::replace(&mut slot.is_changed, true)).then_some(place));
        }
        Ok(())
    }

    /// Takes in the stored rows of the newest slots, and folds the events that waited for them.
    fn fold_waiting(
        &mut self,
        texts: Vec<Option<String>>,
        waiting: Vec<Waiting<V>>,
        events: &Batch,
    ) -> Result<(), Failure> {
        for (slot, text) in self.slots.iter_mut().rev().zip(texts.into_iter().rev()) {
            let Some(text) = text else { continue };
            slot.row = Some(decode_row(&text)?);
            slot.size_bytes = text.len();
            self.size_bytes += text.len();
        }
        for (place, index, event) in waiting {
            let Some(stored) = events.get(index) else { continue };
            Failure::guard(stored, || {
                self.change(place, &event, stored);
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl<V: KeyedView> KeyedFold<V> {
    /// The application's fold runs on a thread of its own, so that it holds up neither other tasks
    /// nor the renewal of its lease, and the next page can be read meanwhile.
    async fn off_runtime<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Cache<V>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let mut cache = mem::take(&mut self.cache);
        let (outcome, cache) = blocking(move || (work(&mut cache), cache)).await?;
        self.cache = cache;
        outcome
    }
}

#[async_trait]
impl<V: KeyedView> Fold for KeyedFold<V> {
    async fn apply(&mut self, claim: &Claim, events: &Batch) -> Result<(), Failure> {
        let (known_slots, events) = (self.cache.slots.len(), events.clone());
        let (waiting, events) =
            self.off_runtime(move |cache| Ok((cache.fold_known(&events)?, events))).await?;
        if waiting.is_empty() {
            return Ok(());
        }
        let keys = self.cache.slots.iter().skip(known_slots).map(|slot| slot.key.clone()).collect();
        let texts = self.sink.load(claim, keys).await?;
        self.off_runtime(move |cache| cache.fold_waiting(texts, waiting, &events)).await
    }

    async fn refold(&mut self, claim: &Claim, erased: Erased<'_>) -> Result<(), Failure> {
        let trace = self.cache.trace.clone().ok_or_else(|| fenced(&claim.projection))?;
        let orders = &erased.session.orders.value;
        let unskipped =
            |events: Batch| events.iter().filter(|event| !orders.skips(*event)).collect::<Batch>();
        // An event's key, then or now, is its stream or is in the trace.
        let mut keys = HashSet::default();
        for subject in erased.subjects {
            let mut reader = erased.events_of(subject);
            while let Some(events) = reader.next().await?.map(unskipped) {
                keys.extend(events.iter().map(|event| event.stream().to_owned()));
                self.off_runtime(move |cache| cache.each_keyed(&events, |_, _, _, _| Ok(())))
                    .await?;
            }
            keys.extend(trace.keys_of(subject));
        }
        keys.retain(|key| key.len() <= limits::NAME_BYTES);
        keys.iter().try_for_each(|key| self.cache.clear_row(key.clone()))?;
        let keys = Arc::new(keys);
        for query in trace.sources(&keys, erased.query) {
            let mut reader = erased.read(query);
            while let Some(events) = reader.next().await?.map(unskipped) {
                let keys = keys.clone();
                let change = move |cache: &mut Cache<V>, key, event, stored: Event<'_>| {
                    if keys.contains(&key) {
                        let place = cache.place_of(key)?;
                        cache.change(place, &event, stored);
                    }
                    Ok(())
                };
                self.off_runtime(move |cache| cache.each_keyed(&events, change)).await?;
            }
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.cache.slots.len() >= CACHED_ROWS || self.cache.size_bytes >= self.cached_bytes
    }

    async fn commit(&mut self, claim: &Claim, checkpoint: Checkpoint) -> Result<()> {
        let cache = &mut self.cache;
        let mut rows = Vec::with_capacity(cache.changed.len());
        while let Some(place) = cache.changed.pop() {
            let Some(slot) = cache.slots.get_mut(place) else { continue };
            let text =
                slot.row.as_ref().map(serde_json::to_string).transpose().map_err(|cause| {
                    Error::invalid(V::NAME, format!("a row cannot be written as JSON: {cause}"))
                })?;
            let size_bytes = text.as_ref().map_or(0, String::len);
            cache.size_bytes = cache.size_bytes - slot.size_bytes + size_bytes;
            (slot.size_bytes, slot.is_changed) = (size_bytes, false);
            rows.push((slot.key.clone(), text));
            if rows.len() % ROWS_BETWEEN_YIELDS == 0 {
                tokio::task::yield_now().await;
            }
        }
        self.sink.commit(claim, rows, checkpoint).await?;
        cache.trace.iter().for_each(|trace| trace.committed(checkpoint));
        if cache.slots.len() >= CACHED_ROWS || cache.size_bytes >= self.cached_bytes / 2 {
            *cache = Cache { trace: cache.trace.take(), ..Cache::default() };
        }
        Ok(())
    }
}
