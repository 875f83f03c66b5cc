//! What a transform does that a copy does not.
//!
//! The mark of each new append is a random salt plus the position at which its original ended. So
//! the target's log itself says how far the work has come, wherever it is cut off.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
};

use annal_core::{
    Batch, Checkpoint, Error, Event, Mark, NewEvent, Query, Read, Result, StoredEvent, is_system,
    json::Locator,
};
use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::source::Source;
use crate::{HandlerError, Store, personal::unmarked_count};

const REMEMBERED_STREAMS: usize = 200_000;
const LOOKUPS_AT_ONCE: usize = 16;

pub(super) type Transform =
    dyn Fn(StoredEvent) -> Result<Vec<NewEvent>, HandlerError> + Send + Sync;

/// The appends that take the place of those in `batch`, with no positions or versions yet.
pub(super) fn apply(function: &Transform, salt: Mark, batch: &Batch) -> Result<Vec<StoredEvent>> {
    let (mut events, mut append) = (Vec::with_capacity(batch.len()), Vec::new());
    for event in batch.iter() {
        append.extend(replacements(function, event).map_err(|cause| Error::Unreadable {
            stream: event.stream().to_owned(),
            version: event.version(),
            cause: cause.to_string(),
        })?);
        if !event.ends_append() {
            continue;
        }
        let (mark, count) = (Mark(salt.0.wrapping_add(event.position())), append.len());
        events.extend(append.drain(..).zip(1..).map(|(given, number)| StoredEvent {
            given,
            position: 0,
            version: 0,
            recorded_at: event.recorded_at(),
            mark,
            ends_append: number == count,
            key: (number == count).then(|| event.key()).flatten(),
            redacted: false,
        }));
    }
    Ok(events)
}

fn replacements(function: &Transform, event: Event<'_>) -> Result<Vec<NewEvent>, HandlerError> {
    let (mut stored, id) = (event.to_stored(), event.id());
    stored.given.id = Some(id);
    if is_system(&stored.given.stream) {
        return Ok(vec![stored.given]);
    }
    let mut replacements = catch_unwind(AssertUnwindSafe(|| function(stored)))
        .unwrap_or_else(|payload| Err(HandlerError::of_panic(payload)))?;
    let mut is_id_taken = false;
    for new in &mut replacements {
        // The parts of a split event cannot all be that event.
        if new.id == Some(id) && mem::replace(&mut is_id_taken, true) {
            new.id = None;
        }
        check(new, event)?;
    }
    Ok(replacements)
}

fn check(new: &NewEvent, old: Event<'_>) -> Result<()> {
    new.check()?;
    if is_system(&new.stream) {
        return Err(Error::invalid("stream", "begins with '$', which is kept for Annal"));
    }
    if new.data.as_bytes() != old.data() {
        new.check_json()?;
    }
    for field in &new.personal {
        let now = (field.subject.as_str(), value(new.data.as_bytes(), &field.pointer));
        // Anything else would be plain text that passes for encrypted.
        if !old.personal().any(|(pointer, subject)| (subject, value(old.data(), pointer)) == now) {
            let message = format!("{:?} is not one of the event's encrypted values", field.pointer);
            return Err(Error::invalid("personal", message));
        }
    }
    let marks = old.personal().count();
    if marks > 0
        && unmarked_count(new.data.as_bytes(), new.personal.len())
            > unmarked_count(old.data(), marks)
    {
        let message = "lacks an encrypted value that is in the data, which nobody could then read";
        return Err(Error::invalid("personal", message));
    }
    Ok(())
}

/// The text at `pointer`, if it is there exactly once.
fn value<'a>(data: &'a [u8], pointer: &str) -> Option<&'a [u8]> {
    match Locator::default().find(data, &[pointer]) {
        [(_, range)] => data.get(range.clone()),
        _ => None,
    }
}

/// Where in the source a target whose log ends at `head` goes on.
pub(super) async fn resume_after(
    source: &dyn Source,
    salt: Mark,
    head: Checkpoint,
) -> Result<Checkpoint> {
    let message = "has been appended to since it was filled; a store is never overwritten";
    let found = source.checkpoint_at(original_end(salt, head)).await?;
    found.ok_or_else(|| Error::invalid("target", message))
}

/// The last append of the target whose original ended at or before `original`.
pub(super) async fn place_of(
    source: &dyn Source,
    target: &Store,
    salt: Mark,
    original: Checkpoint,
) -> Result<Option<Checkpoint>> {
    if !source.holds(original).await? {
        return Ok(None);
    }
    let (mut low, mut high) = (Checkpoint::START, target.head().await?.position);
    while low.position < high {
        let middle = low.position.midpoint(high) + 1;
        match target.checkpoint_at(middle).await? {
            Some(found) if original_end(salt, found) <= original.position => low = found,
            _ => high = middle - 1,
        }
    }
    Ok(Some(low))
}

fn original_end(salt: Mark, new: Checkpoint) -> u64 {
    if new.position == 0 { 0 } else { new.mark.0.wrapping_sub(salt.0) }
}

/// Gives new events their positions and versions.
pub(super) struct Rewrite<'a> {
    target: &'a Store,
    position: u64,
    versions: HashMap<String, u64>,
    /// Whether a stream that is not in `versions` has no events.
    knows_all: bool,
}

impl<'a> Rewrite<'a> {
    pub fn new(target: &'a Store, head: Checkpoint) -> Self {
        let position = head.position;
        Self { target, position, versions: HashMap::default(), knows_all: position == 0 }
    }

    /// The events that were numbered before must be in the target by now.
    pub async fn number(&mut self, mut events: Vec<StoredEvent>) -> Result<Vec<StoredEvent>> {
        if self.versions.len() > REMEMBERED_STREAMS {
            self.versions.clear();
            self.knows_all = false;
        }
        let streams = events.iter().map(|event| &event.given.stream);
        let unknown: HashSet<String> =
            streams.filter(|stream| !self.versions.contains_key(*stream)).cloned().collect();
        let (target, knows_all) = (self.target, self.knows_all);
        let lookups = stream::iter(unknown).map(|stream| async move {
            let version = if knows_all { 0 } else { version_of(target, &stream).await? };
            Ok::<_, Error>((stream, version))
        });
        self.versions.extend(lookups.buffered(LOOKUPS_AT_ONCE).try_collect::<Vec<_>>().await?);
        for event in &mut events {
            self.position += 1;
            event.position = self.position;
            if let Some(version) = self.versions.get_mut(&event.given.stream) {
                *version += 1;
                event.version = *version;
            }
        }
        Ok(events)
    }
}

async fn version_of(store: &Store, stream: &str) -> Result<u64> {
    let last = Read { backwards: true, limit: 1, ..Read::new(Query::stream(stream)) };
    Ok(store.backend().read(&last).await?.events.last().map_or(0, |event| event.version()))
}
