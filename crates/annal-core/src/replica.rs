//! Stored appends on their way into another log.

use crate::{Checkpoint, Error, Result, StoredEvent, Timestamp, append::check_events, limits};

/// Whole appends to add verbatim, with their positions, versions, times, marks and keys.
#[derive(Clone, Debug, Default)]
pub struct Replica {
    /// The log must end exactly here, or the answer is [`Conflict::History`](crate::Conflict).
    pub after: Checkpoint,
    /// The events that follow.
    pub events: Vec<StoredEvent>,
}

impl Replica {
    /// Refuses events that could not have been appended to a log last written at `recorded_at`.
    /// Every backend calls this, and itself checks that versions follow on and keys are unused.
    pub fn check(&self, mut recorded_at: Timestamp) -> Result<()> {
        let mut previous = self.after;
        for append in self.events.split_inclusive(|event| event.ends_append) {
            let (Some(first), Some(last)) = (append.first(), append.last()) else { continue };
            let at = |error: Error| error.within(format_args!("position {}", first.position));
            check_events(append.iter().map(|event| &event.given)).map_err(at)?;
            if !last.ends_append {
                return Err(last.does_not_follow("it is the last event, yet its append goes on"));
            }
            if first.mark == previous.mark {
                return Err(first.does_not_follow("it has the mark of the append before it"));
            }
            if first.recorded_at < recorded_at {
                return Err(first.does_not_follow("it was recorded before the event before it"));
            }
            for event in append {
                if Some(event.position) != previous.position.checked_add(1) {
                    let reason = format!("the position before it is {}", previous.position);
                    return Err(event.does_not_follow(&reason));
                }
                if (event.mark, event.recorded_at) != (first.mark, first.recorded_at) {
                    return Err(event.does_not_follow("its mark or time is not its append's"));
                }
                match &event.key {
                    Some(key) if event.ends_append => {
                        limits::check_name("key", &key.key).map_err(at)?
                    }
                    Some(_) => {
                        return Err(event.does_not_follow("only an append's last event has a key"));
                    }
                    None => {}
                }
                previous = event.checkpoint();
            }
            recorded_at = first.recorded_at;
        }
        Ok(())
    }
}

impl StoredEvent {
    /// Refuses to replicate this event into a log where its stream is at version `current`, or
    /// where its key is in use, unless it follows on.
    pub fn check_follows(&self, current: u64, key_is_used: bool) -> Result<()> {
        if Some(self.version) != current.checked_add(1) {
            let (version, stream) = (self.version, &self.given.stream);
            let reason = format!("it is version {version} of {stream:?}, which is at {current}");
            return Err(self.does_not_follow(&reason));
        }
        if key_is_used {
            return Err(self.does_not_follow("its idempotency key is already used"));
        }
        Ok(())
    }

    fn does_not_follow(&self, reason: &str) -> Error {
        Error::invalid(
            format!("position {}", self.position),
            format!("does not follow on: {reason}"),
        )
    }
}
