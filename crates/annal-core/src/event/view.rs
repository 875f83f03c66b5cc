use std::fmt;

use uuid::Uuid;

use super::{Envelope, Flags, Header, NewEvent, Payload, PersonalField, StoredEvent, batch::Entry};
use crate::{Checkpoint, IdempotencyKey, Timestamp, bytes::Input};

/// A stored event, borrowed from the [`Batch`](crate::Batch) it was read in.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(super) entry: &'a Entry,
    pub(super) bodies: &'a [u8],
}

/// Names were text when they were packed, and backends checksum them.
#[inline]
pub(super) fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

impl<'a> Event<'a> {
    /// Its place in the whole log: 1, 2, 3… with no gaps.
    #[inline]
    pub fn position(self) -> u64 {
        self.header().position
    }

    /// Its position with its append's mark.
    #[inline]
    pub fn checkpoint(self) -> Checkpoint {
        Checkpoint { position: self.position(), mark: self.header().mark }
    }

    /// The stream it belongs to.
    #[inline]
    pub fn stream(self) -> &'a str {
        text(self.envelope().stream)
    }

    /// Its place in its stream: 1, 2, 3… with no gaps.
    #[inline]
    pub fn version(self) -> u64 {
        self.header().version
    }

    /// The id that its writer supplied, or else the store's.
    pub fn id(self) -> Uuid {
        let generated = || self.header().mark.event_id(self.recorded_at(), self.position());
        self.envelope().id.unwrap_or_else(generated)
    }

    /// What happened.
    #[inline]
    pub fn event_type(self) -> &'a str {
        Input(self.packed_envelope()).text().unwrap_or_default()
    }

    /// Which shape the data has.
    #[inline]
    pub fn schema_version(self) -> u32 {
        self.envelope().schema_version
    }

    /// Its tags, in the order given.
    #[inline]
    pub fn tags(self) -> impl Iterator<Item = &'a str> + Clone {
        self.envelope().tags().map(text)
    }

    /// The data, exactly as given.
    #[inline]
    pub fn data(self) -> &'a [u8] {
        self.bodies.get(self.entry.start..self.entry.data_end).unwrap_or_default()
    }

    /// The data's media type.
    #[inline]
    pub fn content_type(self) -> &'a str {
        text(self.envelope().content_type)
    }

    /// Whether the data both claims to be JSON and is.
    #[inline]
    pub fn data_is_json(self) -> bool {
        self.header().flags.has(Flags::DATA_IS_JSON | Flags::CLAIMS_JSON)
    }

    /// The metadata, exactly as given. Empty if there was none.
    #[inline]
    pub fn metadata(self) -> &'a [u8] {
        self.envelope().metadata
    }

    /// Whether there is metadata and it is JSON.
    #[inline]
    pub fn metadata_is_json(self) -> bool {
        self.header().flags.has(Flags::METADATA_IS_JSON)
    }

    /// When the store accepted it. Never decreases along the log.
    #[inline]
    pub fn recorded_at(self) -> Timestamp {
        self.header().recorded_at
    }

    /// When it happened in the business.
    #[inline]
    pub fn occurred_at(self) -> Timestamp {
        self.envelope().occurred_at.unwrap_or(self.recorded_at())
    }

    /// Each personal field's JSON pointer and subject.
    #[inline]
    pub fn personal(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        self.envelope().personal()
    }

    /// Whether it is the last event of its append.
    #[inline]
    pub fn ends_append(self) -> bool {
        self.header().flags.has(Flags::ENDS_APPEND)
    }

    /// Its append's idempotency key, which only the last event holds.
    pub fn key(self) -> Option<IdempotencyKey> {
        let (key, fingerprint) = self.envelope().key?;
        Some(IdempotencyKey { key: text(key).to_owned(), fingerprint })
    }

    /// What the store added to it.
    #[inline]
    pub fn header(self) -> &'a Header {
        &self.entry.header
    }

    /// All its names at once, which is quicker than asking for several.
    #[inline]
    pub fn envelope(self) -> Envelope<'a> {
        Envelope::unpack(self.packed_envelope()).unwrap_or_default()
    }

    #[inline]
    fn packed_envelope(self) -> &'a [u8] {
        self.bodies.get(self.entry.data_end..self.entry.end).unwrap_or_default()
    }

    /// Its data followed by its packed envelope, as a backend may store it.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        self.bodies.get(self.entry.start..self.entry.end).unwrap_or_default()
    }

    /// An owned copy.
    pub fn to_stored(self) -> StoredEvent {
        let (header, envelope) = (self.header(), self.envelope());
        let personal = |(pointer, subject): (&str, &str)| PersonalField {
            pointer: pointer.to_owned(),
            subject: subject.to_owned(),
        };
        StoredEvent {
            given: NewEvent {
                stream: text(envelope.stream).to_owned(),
                event_type: text(envelope.event_type).to_owned().into(),
                schema_version: envelope.schema_version,
                id: envelope.id,
                tags: self.tags().map(str::to_owned).collect(),
                content_type: text(envelope.content_type).to_owned().into(),
                data: Payload::already_checked(self.data(), header.flags.has(Flags::DATA_IS_JSON)),
                metadata: Payload::already_checked(envelope.metadata, self.metadata_is_json()),
                occurred_at: envelope.occurred_at,
                personal: envelope.personal().map(personal).collect(),
            },
            position: header.position,
            version: header.version,
            recorded_at: header.recorded_at,
            mark: header.mark,
            ends_append: self.ends_append(),
            key: self.key(),
            redacted: header.flags.has(Flags::REDACTED),
        }
    }
}

impl PartialEq for Event<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.header() == other.header()
            && self.data().len() == other.data().len()
            && self.body() == other.body()
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_stored().fmt(formatter)
    }
}
