use uuid::Uuid;

use super::{Flags, Header, NewEvent};
use crate::{Checkpoint, IdempotencyKey, Mark, Timestamp};

/// Everything that is stored about an event, owned and open to change.
/// Reads give the borrowed [`Event`](crate::Event), which costs far less.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEvent {
    /// What the writer gave.
    pub given: NewEvent,
    /// Its place in the log, from 1.
    pub position: u64,
    /// Its place in its stream, from 1.
    pub version: u64,
    /// When the store accepted it.
    pub recorded_at: Timestamp,
    /// Its append's mark.
    pub mark: Mark,
    /// Whether it is the last event of its append.
    pub ends_append: bool,
    /// Its append's idempotency key, which only the last event holds.
    pub key: Option<IdempotencyKey>,
    /// Whether its data was removed on purpose.
    pub redacted: bool,
}

impl StoredEvent {
    /// The id that the writer supplied, or else the store's.
    pub fn id(&self) -> Uuid {
        self.given.id.unwrap_or_else(|| self.mark.event_id(self.recorded_at, self.position))
    }

    /// What the store added to it.
    pub fn header(&self) -> Header {
        Header {
            position: self.position,
            version: self.version,
            recorded_at: self.recorded_at,
            mark: self.mark,
            flags: Flags::of(&self.given, self.ends_append).with(Flags::REDACTED, self.redacted),
        }
    }

    /// Its position and mark.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { position: self.position, mark: self.mark }
    }
}
