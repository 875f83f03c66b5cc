//! A place in the log that can be found again after a transform has given it new positions.

use annal_core::{Checkpoint, Event, Query, Result, Timestamp, Uuid};
use serde::{Deserialize, Serialize};

use crate::Store;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub at: Checkpoint,
    id: Uuid,
    recorded_at: Timestamp,
}

impl Bookmark {
    pub const START: Self =
        Self { at: Checkpoint::START, id: Uuid::nil(), recorded_at: Timestamp::MIN };

    pub fn of(event: Event<'_>) -> Self {
        Self { at: event.checkpoint(), id: event.id(), recorded_at: event.recorded_at() }
    }

    /// The same event among those of `query` or, if it was dropped, the last that is older.
    pub async fn find_again(self, store: &Store, query: Query) -> Result<Self> {
        let (mut reader, mut older) = (store.read(query).encrypted(), Self::START);
        while let Some(batch) = reader.next().await? {
            for event in batch.iter().map(Self::of) {
                if (event.id, event.recorded_at) == (self.id, self.recorded_at) {
                    return Ok(event);
                } else if event.recorded_at < self.recorded_at {
                    older = event;
                }
            }
        }
        Ok(older)
    }
}

impl Default for Bookmark {
    fn default() -> Self {
        Self::START
    }
}
