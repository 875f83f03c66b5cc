//! Appends, reads and their answers.

use annal_core::{
    Append, Batch, Checkpoint, Condition, Expected, Flags, Header, IdempotencyKey, KeyId, NewEvent,
    Page, PersonalField, Query, QueryItem, Read, Receipt, Replica, StoredEvent, bytes::put_field,
};

use super::{Decoder, Wire, enums, structs};

/// About what an event takes beside its body.
const HEADER_BYTES: usize = 32;

structs! {
    Checkpoint { position, mark }
    PersonalField { pointer, subject }
    NewEvent {
        stream, event_type, schema_version, id, tags, content_type, data, metadata, occurred_at,
        personal
    }
    IdempotencyKey { key, fingerprint }
    Append { events, conditions, key, allow_repeated_ids }
    Receipt { position, count, mark, recorded_at, versions, duplicate }
    StoredEvent { given, position, version, recorded_at, mark, ends_append, key, redacted }
    Replica { after, events }
    QueryItem { stream, category, types, tags, subject }
    Query { items, system }
    Read { query, after, before, backwards, limit, from_match, history }
    Page { more, through, head, events }
    Header { position, version, recorded_at, mark, flags }
}

enums! {
    Expected {
        0 => Version { 0: version },
        1 => Exists {},
    }
    Condition {
        0 => Stream { stream: stream, expected: expected },
        1 => NoMatch { query: query, after: after },
        2 => History { 0: checkpoint },
        3 => KeyKept { subject: subject, key: key },
    }
}

impl Wire for KeyId {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn take(from: &mut Decoder<'_>) -> Option<Self> {
        u64::take(from).map(Self)
    }
}

impl Wire for Flags {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(self.0);
    }

    fn take(from: &mut Decoder<'_>) -> Option<Self> {
        from.input.byte().map(Self)
    }
}

/// Each event's body goes as it lies in the batch, so neither side looks into it.
impl Wire for Batch {
    fn put(&self, out: &mut Vec<u8>) {
        out.reserve(self.size_bytes() + self.len() * HEADER_BYTES);
        self.len().put(out);
        for event in self.iter() {
            event.header().put(out);
            event.data().len().put(out);
            put_field(out, event.body());
        }
    }

    fn take(from: &mut Decoder<'_>) -> Option<Self> {
        let (count, mut batch) = (from.count::<Header>()?, Self::default());
        batch.reserve(count, from.input.0.len());
        for _ in 0..count {
            let (header, data_bytes, body) = (from.take()?, from.take()?, from.input.field()?);
            let copy = |room: &mut [u8]| {
                room.get_mut(..body.len()).map(|room| room.copy_from_slice(body)).is_some()
            };
            batch.push_body(header, data_bytes, body.len(), copy).then_some(())?;
        }
        Some(batch)
    }
}
