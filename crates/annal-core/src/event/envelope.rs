//! An event's names and metadata, packed into bytes. The embedded engine stores these bytes as
//! they are, so the layout is part of its format (`docs/storage.md`).

use uuid::Uuid;

use super::NewEvent;
use crate::{
    Fingerprint, IdempotencyKey, Timestamp,
    bytes::{Input, put_field, put_varint},
};

const HAS_ID: u8 = 1;
const HAS_OCCURRED_AT: u8 = 2;
const HAS_KEY: u8 = 4;
const HAS_PERSONAL: u8 = 8;
/// Tags hold no control characters, so one can end each of them.
const TAG_END: u8 = b'\n';

/// The parts of a packed envelope. Names are still bytes: checking them costs more than finding them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope<'a> {
    /// The event's type.
    pub event_type: &'a [u8],
    /// Its schema version.
    pub schema_version: u32,
    /// Its content type.
    pub content_type: &'a [u8],
    /// Its metadata.
    pub metadata: &'a [u8],
    /// The id, if the writer supplied one.
    pub id: Option<Uuid>,
    /// When it happened, if the writer said.
    pub occurred_at: Option<Timestamp>,
    /// The append's idempotency key and fingerprint, on its last event.
    pub key: Option<(&'a [u8], Fingerprint)>,
    /// Its stream.
    pub stream: &'a [u8],
    personal: &'a [u8],
    tags: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Appends `event`'s envelope to `out`. What events of one type share comes first, so that it
    /// compresses as one piece.
    pub fn pack(event: &NewEvent, key: Option<&IdempotencyKey>, out: &mut Vec<u8>) {
        put_field(out, event.event_type.as_bytes());
        put_varint(out, event.schema_version.into());
        put_field(out, event.content_type.as_bytes());
        let flag = |present: bool, bit: u8| if present { bit } else { 0 };
        out.push(
            flag(event.id.is_some(), HAS_ID)
                | flag(event.occurred_at.is_some(), HAS_OCCURRED_AT)
                | flag(key.is_some(), HAS_KEY)
                | flag(!event.personal.is_empty(), HAS_PERSONAL),
        );
        put_field(out, event.metadata.as_bytes());
        if let Some(id) = event.id {
            out.extend_from_slice(id.as_bytes());
        }
        if let Some(time) = event.occurred_at {
            out.extend_from_slice(&time.micros().to_le_bytes());
        }
        if let Some(key) = key {
            put_field(out, key.key.as_bytes());
            out.extend_from_slice(&key.fingerprint.0);
        }
        if !event.personal.is_empty() {
            let mut fields = Vec::new();
            for field in &event.personal {
                put_field(&mut fields, field.pointer.as_bytes());
                put_field(&mut fields, field.subject.as_bytes());
            }
            put_field(out, &fields);
        }
        put_varint(out, event.tags.iter().map(|tag| tag.len() as u64 + 1).sum());
        for tag in &event.tags {
            out.extend_from_slice(tag.as_bytes());
            out.push(TAG_END);
        }
        out.extend_from_slice(event.stream.as_bytes());
    }

    /// Finds the parts of what [`Self::pack`] wrote.
    #[inline]
    pub fn unpack(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Input(bytes);
        let mut envelope = Self {
            event_type: input.field()?,
            schema_version: input.varint()?.try_into().ok()?,
            content_type: input.field()?,
            ..Self::default()
        };
        let present = input.byte()?;
        envelope.metadata = input.field()?;
        if present & HAS_ID != 0 {
            envelope.id = Some(Uuid::from_bytes(input.array()?));
        }
        if present & HAS_OCCURRED_AT != 0 {
            envelope.occurred_at = Some(Timestamp::from_micros(input.u64()?.cast_signed()));
        }
        if present & HAS_KEY != 0 {
            envelope.key = Some((input.field()?, Fingerprint(input.array()?)));
        }
        if present & HAS_PERSONAL != 0 {
            envelope.personal = input.field()?;
        }
        envelope.tags = input.field()?;
        envelope.stream = input.0;
        Some(envelope)
    }

    /// The tags, in the order given.
    #[inline]
    pub fn tags(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.tags.split(|&byte| byte == TAG_END).filter(|tag| !tag.is_empty())
    }

    /// Each personal field's pointer and subject.
    #[inline]
    pub fn personal(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        let mut input = Input(self.personal);
        std::iter::from_fn(move || Some((input.text()?, input.text()?)))
    }
}
