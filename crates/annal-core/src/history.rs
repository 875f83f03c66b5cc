//! Telling this log's history from any other that has the same positions.

use std::{cell::RefCell, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use crate::{Error, Result, Timestamp};

/// The random number that an append is given, and that each of its events carries.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mark(pub u64);

impl Mark {
    /// A new mark.
    pub fn random() -> Self {
        thread_local! {
            // The system seeds it, so that clones of one machine do not repeat each other.
            static SOURCE: RefCell<fastrand::Rng> = RefCell::new(
                getrandom::u64().map_or_else(|_| fastrand::Rng::new(), fastrand::Rng::with_seed),
            );
        }
        Self(SOURCE.with_borrow_mut(|source| source.u64(..)))
    }

    /// The id of an event whose writer supplied none. It follows from fields that are stored
    /// anyway, so a backend need not keep it: a version 7 UUID with the microseconds in `rand_a`
    /// (RFC 9562, section 6.2, method 3) and the mark plus the position in `rand_b`.
    pub fn event_id(self, recorded_at: Timestamp, position: u64) -> Uuid {
        let micros = recorded_at.micros().max(0).cast_unsigned();
        let fraction = (micros % 1000) * 4096 / 1000;
        let high = (micros / 1000) << 16 | 0x7000 | fraction;
        let low = 1 << 63 | self.0.wrapping_add(position) & (u64::MAX >> 2);
        Uuid::from_u64_pair(high, low)
    }
}

/// Sixteen hexadecimal digits: JSON readers round numbers of this size.
impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl fmt::Debug for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Mark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |_| Error::invalid("mark", format!("{text:?} is not 16 hexadecimal digits"));
        u64::from_str_radix(text, 16).map(Self).map_err(invalid)
    }
}

impl Serialize for Mark {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Mark {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A position with the mark of the event there. Whatever is derived from the log remembers one,
/// and so notices a restored backup even after the log has grown past that position again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The place in the log, or 0 for before everything.
    pub position: u64,
    /// The mark of the event at that place.
    pub mark: Mark,
}

impl Checkpoint {
    /// Before everything. Every log holds it.
    pub const START: Self = Self { position: 0, mark: Mark(0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_id_is_version_7_and_carries_the_time() {
        let recorded_at = Timestamp::from_micros(1_803_891_600_123_456);
        let id = Mark(u64::MAX).event_id(recorded_at, 12);
        assert_eq!((id.get_version_num(), id.get_variant()), (7, uuid::Variant::RFC4122));
        assert_eq!(id.get_timestamp().unwrap().to_unix(), (1_803_891_600, 123_000_000));
        assert_ne!(id, Mark(u64::MAX).event_id(recorded_at, 13));
    }
}
