//! An append as bytes: the format, a random name, the events, and a checksum of all that.

use annal_core::{
    Append, Batch, Clock, Error, Flags, Header, Mark, Result, SystemClock, Uuid,
    bytes::{Input, put_field, put_varint},
};
use xxhash_rust::xxh3::xxh3_64;

use crate::Store;

const FORMAT: u8 = 1;

/// Refuses all that the log could refuse later, when nobody would be there to hear it.
pub(super) fn encode(mut append: Append) -> Result<Vec<u8>> {
    if !append.conditions.is_empty() || append.key.is_some() {
        let message = "cannot have conditions or a key: the transaction around it decides";
        return Err(Error::invalid("append", message));
    }
    Store::check(&append)?;
    let mut events = Batch::default();
    for event in &mut append.events {
        event.occurred_at.get_or_insert(SystemClock.now());
        events.push_new(
            Header { flags: Flags::of(event, false), ..Header::default() },
            event,
            None,
        );
    }
    let mut entry = vec![FORMAT];
    entry.extend(Uuid::from_u64_pair(Mark::random().0, Mark::random().0).as_bytes());
    for event in events.iter() {
        entry.push(event.header().flags.0);
        put_varint(&mut entry, event.data().len() as u64);
        put_field(&mut entry, event.body());
    }
    entry.extend(xxh3_64(&entry).to_le_bytes());
    Ok(entry)
}

/// The append, with the entry's name as its key.
pub(super) fn decode(number: i64, entry: &[u8]) -> Result<Append> {
    let damaged = || Error::corrupt(format!("entry {number} of the outbox fails its checksum"));
    let whole =
        entry.split_last_chunk().filter(|(rest, sum)| xxh3_64(rest) == u64::from_le_bytes(**sum));
    let mut input = Input(whole.ok_or_else(damaged)?.0);
    if let Some(format) = input.byte().filter(|format| *format != FORMAT) {
        let message = format!(
            "entry {number} has format {format}, and this program knows format {FORMAT}; \
             use a newer version of Annal"
        );
        return Err(Error::invalid("outbox", message));
    }
    let name = Uuid::from_bytes(input.array().ok_or_else(damaged)?);
    let mut events = Batch::default();
    while let Some(flags) = input.byte() {
        let (data_bytes, body) = input.length().zip(input.field()).ok_or_else(damaged)?;
        let copy = |room: &mut [u8]| {
            room.get_mut(..body.len()).map(|it| it.copy_from_slice(body)).is_some()
        };
        if !events.push_body(
            Header { flags: Flags(flags), ..Header::default() },
            data_bytes,
            body.len(),
            copy,
        ) {
            return Err(damaged());
        }
    }
    let append = Append::new(events.iter().map(|event| event.to_stored().given));
    Ok(Append { allow_repeated_ids: true, ..append.key(format!("$outbox/{}", name.simple())) })
}
