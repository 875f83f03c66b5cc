//! Checking that a full export is a log, before any of it is written.

use annal_core::{Checkpoint, Error, Replica, Result, StoredEvent, Timestamp, limits};
use rusqlite::{Connection, OptionalExtension};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::scratch::{self, no_room};

pub(super) struct Continuity {
    /// The append that has not ended yet.
    append: Replica,
    append_bytes: usize,
    recorded_at: Timestamp,
    /// Each use of a stream or a key, with the number that it claims among the uses of that name.
    /// Memory may not hold them all, so they are in a temporary database.
    uses: Connection,
}

impl Continuity {
    pub fn new() -> Result<Self> {
        let uses = scratch::database("CREATE TABLE uses (name, number, position, is_key)")?;
        Ok(Self { append: Replica::default(), append_bytes: 0, recorded_at: Timestamp::MIN, uses })
    }

    pub fn add(&mut self, event: StoredEvent) -> Result<()> {
        let key = event.key.as_ref().map(|key| (&key.key, 1, true));
        for (name, number, is_key) in
            key.into_iter().chain([(&event.given.stream, event.version, false)])
        {
            let name = xxh3_128_with_seed(name.as_bytes(), is_key.into()).to_le_bytes();
            let row = (name, number.cast_signed(), event.position.cast_signed(), is_key);
            let insert = self.uses.prepare_cached("INSERT INTO uses VALUES (?, ?, ?, ?)");
            insert.and_then(|mut insert| insert.execute(row)).map_err(no_room)?;
        }
        let (ends_append, checkpoint, recorded_at) =
            (event.ends_append, event.checkpoint(), event.recorded_at);
        self.append_bytes += event.given.size_bytes();
        self.append.events.push(event);
        let is_too_large = self.append_bytes > limits::APPEND_BYTES
            || self.append.events.len() > limits::APPEND_EVENTS;
        if ends_append || is_too_large {
            self.append.check(self.recorded_at)?;
            self.append.events.clear();
            (self.append.after, self.recorded_at, self.append_bytes) = (checkpoint, recorded_at, 0);
        }
        Ok(())
    }

    /// Gives the log's last event.
    pub fn finish(self, promised: Option<u64>) -> Result<Checkpoint> {
        let events = self.append.after.position + self.append.events.len() as u64;
        if let Some(promised) = promised.filter(|&promised| promised > events) {
            let hint = "to import a part on purpose, change \"events\" in its first line";
            let message = format!("is cut off after {events} of its {promised} events; {hint}");
            return Err(Error::invalid("input", message));
        }
        self.append.check(self.recorded_at)?;
        let first_misfit = "
            SELECT position, is_key, actual FROM (
                SELECT *, row_number() OVER (PARTITION BY name ORDER BY position) AS actual FROM uses
            ) WHERE number != actual ORDER BY position LIMIT 1";
        let misfit = self.uses.query_row(first_misfit, [], |row| <(i64, bool, i64)>::try_from(row));
        let (position, message) = match misfit.optional().map_err(no_room)? {
            None => return Ok(self.append.after),
            Some((position, true, _)) => (position, "its idempotency key is already used".into()),
            Some((position, false, actual)) => {
                (position, format!("its version should be {actual}"))
            }
        };
        Err(Error::invalid(
            format!("position {position}"),
            format!("does not follow on: {message}"),
        ))
    }
}
