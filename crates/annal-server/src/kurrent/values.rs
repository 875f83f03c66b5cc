//! Ids, names, positions and times, to and from their form on the wire.

use annal::{Result, Timestamp, Uuid, limits};
use annal_core::{Clock, Error, SystemClock};

use super::wire;

/// Where a protocol's number has this or more, it means the end.
pub(super) const END: u64 = i64::MAX as u64;

pub(super) fn empty_if(is_set: bool) -> Option<wire::Empty> {
    is_set.then_some(wire::Empty {})
}

pub(super) fn id_of(id: Option<&wire::Id>) -> Result<Uuid> {
    match id {
        Some(wire::Id { text: Some(text), .. }) => parse_id(text),
        Some(wire::Id { halves: Some(halves), .. }) => {
            Ok(Uuid::from_u64_pair(halves.high.cast_unsigned(), halves.low.cast_unsigned()))
        }
        _ => Err(Error::invalid("id", "is missing")),
    }
}

pub(super) fn parse_id(text: &str) -> Result<Uuid> {
    text.parse().map_err(|_| Error::invalid("id", "is not a UUID"))
}

pub(super) fn id(id: Uuid, as_text: bool) -> wire::Id {
    let (high, low) = id.as_u64_pair();
    let halves = wire::Halves { high: high.cast_signed(), low: low.cast_signed() };
    wire::Id { halves: (!as_text).then_some(halves), text: as_text.then(|| id.to_string()) }
}

/// The same id for the same text, always.
pub(super) fn id_for(text: &str) -> Uuid {
    let hash = blake3::hash(text.as_bytes());
    Uuid::from_bytes(hash.as_bytes().first_chunk().copied().unwrap_or_default())
}

pub(super) fn name_of(stream: Option<wire::StreamName>) -> Result<String> {
    let name = String::from_utf8(stream.unwrap_or_default().name);
    let name = name.map_err(|_| Error::invalid("stream", "is not UTF-8"))?;
    limits::check_name("stream", &name).map(|()| name)
}

pub(super) fn name(stream: &str) -> Option<wire::StreamName> {
    Some(wire::StreamName { name: stream.into() })
}

pub(super) fn position(position: u64) -> Option<wire::Position> {
    Some(wire::Position { commit: position, prepare: position })
}

pub(super) fn property<'a>(properties: &'a [wire::Pair], key: &str) -> Option<&'a str> {
    properties.iter().rfind(|pair| pair.key == key).map(|pair| pair.value.as_str())
}

/// In units of 100 ns since 1970.
pub(super) fn ticks(time: Timestamp) -> i64 {
    time.micros() * 10
}

pub(super) fn now() -> Timestamp {
    SystemClock.now()
}

pub(super) fn wire_now() -> Option<prost_types::Timestamp> {
    Some(std::time::SystemTime::now().into())
}
