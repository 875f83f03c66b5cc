//! Events of the input that the store already has, as it does when a file has grown.
//!
//! They are known by their content in the log, so it does not matter where in the file the new
//! rows are, nor whether the store was copied or restored meanwhile.

use std::collections::{BTreeSet, HashMap};

use annal_core::{
    Envelope, Error, Event, Fingerprint, NewEvent, Problem, Query, Result, StoredEvent,
    bytes::put_field, json::Fields, limits,
};
use rusqlite::Connection;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Checked, Stage,
    scratch::{self, no_room},
    write::{Chunks, stored_at},
};
use crate::{Reader, Store, personal::FORGOTTEN};

/// With the last event, their streams fit in one query.
const SAMPLES: u64 = limits::QUERY_ITEMS as u64 - 1;

impl Checked {
    /// Refuses an input whose first or last event, or one of those spread evenly between them, is
    /// in the store. The appends that the import `name` made before an interruption do not count.
    pub(super) async fn refuse_overlap(&self, store: &Store, name: &str) -> Result<()> {
        let (all, stride) = (self.summary.events, self.summary.events.div_ceil(SAMPLES));
        let mut pending = Pending::new(self, store, Stage::Comparing, false)?;
        let (mut streams, mut samples) = (BTreeSet::new(), HashMap::new());
        let mut resumes_after = 0;
        let mut may_be_stored = true;
        while let Some((chunk, later)) = pending.next().await? {
            if may_be_stored && let Some(position) = stored_at(store, name, later).await? {
                resumes_after = position;
                continue;
            }
            may_be_stored = false;
            let first = all.saturating_sub(later + chunk.len() as u64);
            for (index, StoredEvent { given, .. }) in (first..).zip(chunk) {
                if index.is_multiple_of(stride) || index + 1 == all {
                    samples.extend(likenesses(&given).map(|likeness| (likeness, index + 1)));
                    streams.insert(given.stream);
                }
            }
        }
        if streams.is_empty() {
            return Ok(());
        }
        let streams = Vec::from_iter(streams);
        let mut reader = self.read_streams(store, &streams).after(resumes_after);
        while let Some(batch) = reader.next().await? {
            for event in batch.iter() {
                let Some(number) = samples.get(&stored_likeness(event)) else { continue };
                let message = format!(
                    "repeats events that the store already has, as a file does that has grown \
                     since its import: its event {number} is at position {}, in {:?} with the id \
                     {}; give --only-new to add just the others, or --key NAME to add all again",
                    event.position(),
                    event.stream(),
                    event.id(),
                );
                return Err(Error::problem(Problem::Reused, "input", message));
            }
        }
        Ok(())
    }

    /// An import's keys leave personal values out, so they cannot show that these are the same.
    pub(super) async fn refuse_other_personal_values(&self, store: &Store) -> Result<()> {
        let mut pending = Pending::new(self, store, Stage::Comparing, true)?;
        if pending.next().await?.is_none() {
            return Ok(());
        }
        let message = "is an earlier import with other values in personal fields; give --only-new \
                       to add the events that differ, or --key NAME to add all again";
        Err(Error::problem(Problem::Reused, "input", message))
    }

    fn read_streams(&self, store: &Store, streams: &[String]) -> Reader {
        let items = streams.iter().map(Query::stream).collect();
        let reader = store.read(Query { items, system: false });
        if self.has_personal { reader } else { reader.encrypted() }
    }
}

/// One reading of the events that are to be added.
pub(super) struct Pending<'a> {
    checked: &'a Checked,
    store: &'a Store,
    chunks: Chunks,
    later: u64,
    /// `None` if all are to be added.
    tally: Option<Tally>,
}

impl<'a> Pending<'a> {
    pub fn new(
        checked: &'a Checked,
        store: &'a Store,
        stage: Stage,
        only_new: bool,
    ) -> Result<Self> {
        let tally = only_new.then(Tally::new).transpose()?;
        Ok(Self {
            checked,
            store,
            chunks: checked.chunks(stage),
            later: checked.summary.events,
            tally,
        })
    }

    /// The events of the next append, and how many the input has after them.
    pub async fn next(&mut self) -> Result<Option<(Vec<StoredEvent>, u64)>> {
        while let Some(mut chunk) = self.chunks.next().await? {
            self.later = self.later.saturating_sub(chunk.len() as u64);
            if let Some(tally) = &mut self.tally {
                // A stream is counted when it is first met, and so before this import adds to it.
                let unseen = tally.unseen_streams(&chunk).map_err(no_room)?;
                for streams in unseen.chunks(limits::QUERY_ITEMS) {
                    let mut reader = self.checked.read_streams(self.store, streams);
                    while let Some(batch) = reader.next().await? {
                        tally.add(batch.iter().map(stored_likeness)).map_err(no_room)?;
                    }
                }
                chunk = tally.unmatched(chunk).map_err(no_room)?;
            }
            if !chunk.is_empty() {
                return Ok(Some((chunk, self.later)));
            }
        }
        Ok(None)
    }
}

/// How often the store has each event. Identical rows are separate events, so a stored one
/// accounts for one row only.
struct Tally(Connection);

impl Tally {
    fn new() -> Result<Self> {
        let schema = "CREATE TABLE streams (name PRIMARY KEY) WITHOUT ROWID;
            CREATE TABLE events (likeness PRIMARY KEY, spare) WITHOUT ROWID";
        scratch::database(schema).map(Self)
    }

    fn unseen_streams(&self, events: &[StoredEvent]) -> rusqlite::Result<Vec<String>> {
        let mut insert = self.0.prepare_cached("INSERT OR IGNORE INTO streams VALUES (?)")?;
        let mut unseen = Vec::new();
        for event in events {
            if insert.execute([event.given.stream.as_str()])? > 0 {
                unseen.push(event.given.stream.clone());
            }
        }
        Ok(unseen)
    }

    fn add(&self, stored: impl Iterator<Item = u128>) -> rusqlite::Result<()> {
        let sql = "INSERT INTO events VALUES (?, 1) ON CONFLICT DO UPDATE SET spare = spare + 1";
        let mut insert = self.0.prepare_cached(sql)?;
        for likeness in stored {
            insert.execute((likeness.to_le_bytes(),))?;
        }
        Ok(())
    }

    fn unmatched(&self, events: Vec<StoredEvent>) -> rusqlite::Result<Vec<StoredEvent>> {
        let sql = "UPDATE events SET spare = spare - 1 WHERE likeness = ? AND spare > 0";
        let (mut take, mut unmatched) = (self.0.prepare_cached(sql)?, Vec::new());
        for event in events {
            let mut is_stored = false;
            for likeness in likenesses(&event.given) {
                is_stored = is_stored || take.execute((likeness.to_le_bytes(),))? > 0;
            }
            unmatched.extend((!is_stored).then_some(event));
        }
        Ok(unmatched)
    }
}

/// What `event` looks like in the store, before and after an erasure.
fn likenesses(event: &NewEvent) -> impl Iterator<Item = u128> + use<> {
    let erased = (!event.personal.is_empty()).then(|| impersonal_likeness(event));
    [likeness(event)].into_iter().chain(erased)
}

fn stored_likeness(event: Event<'_>) -> u128 {
    let given = event.to_stored().given;
    let is_erased = !given.personal.is_empty()
        && str::from_utf8(event.data()).is_ok_and(|data| data.contains(FORGOTTEN));
    if is_erased { impersonal_likeness(&given) } else { likeness(&given) }
}

fn impersonal_likeness(event: &NewEvent) -> u128 {
    u128::from_le_bytes(Fingerprint::of_events([event]).0)
}

/// A hash that outlasts what happens to a table as it grows: a new row turns a column of numbers
/// into text, a column is added or moved, or its name gets other letter case.
fn likeness(event: &NewEvent) -> u128 {
    let mut bytes = Vec::new();
    Envelope::pack(event, None, &mut bytes);
    let (envelope, data) = (xxh3_128(&bytes), event.data.as_bytes());
    let Ok(fields) = Fields::parse("", data) else { return envelope.wrapping_add(xxh3_128(data)) };
    fields.into_texts().filter(|(_, json)| *json != "null").fold(envelope, |sum, (name, json)| {
        bytes.clear();
        put_field(&mut bytes, name.to_lowercase().as_bytes());
        bytes.extend_from_slice(json.trim_matches('"').as_bytes());
        sum.wrapping_add(xxh3_128(&bytes))
    })
}
