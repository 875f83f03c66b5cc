//! The event as a row, for everything that shows the log as a table.

use std::borrow::Cow;

use annal_core::{Event, Timestamp};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::personal::marks_json;

/// A field of the event as JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Position,
    Stream,
    Version,
    Id,
    Type,
    SchemaVersion,
    Tags,
    RecordedAt,
    OccurredAt,
    ContentType,
    Metadata,
    Data,
    MetadataBase64,
    DataBase64,
    Personal,
}

pub(crate) enum Cell<'a> {
    Null,
    Integer(i64),
    Time(Timestamp),
    /// Always UTF-8.
    Text(Cow<'a, [u8]>),
}

impl Column {
    pub const ALL: [(Self, &str); 15] = [
        (Self::Position, "position"),
        (Self::Stream, "stream"),
        (Self::Version, "version"),
        (Self::Id, "id"),
        (Self::Type, "type"),
        (Self::SchemaVersion, "schema_version"),
        (Self::Tags, "tags"),
        (Self::RecordedAt, "recorded_at"),
        (Self::OccurredAt, "occurred_at"),
        (Self::ContentType, "content_type"),
        (Self::Metadata, "metadata"),
        (Self::Data, "data"),
        (Self::MetadataBase64, "metadata_base64"),
        (Self::DataBase64, "data_base64"),
        (Self::Personal, "personal"),
    ];

    pub fn of(self, event: Event<'_>) -> Cell<'_> {
        let text = |bytes| Cell::Text(Cow::Borrowed(bytes));
        let made = |text: String| Cell::Text(text.into_bytes().into());
        match self {
            Self::Position => Cell::Integer(event.position().cast_signed()),
            Self::Stream => text(event.envelope().stream),
            Self::Version => Cell::Integer(event.version().cast_signed()),
            Self::Id => made(event.id().to_string()),
            Self::Type => text(event.envelope().event_type),
            Self::SchemaVersion => Cell::Integer(event.schema_version().into()),
            Self::Tags => made(tags_json(event)),
            Self::RecordedAt => Cell::Time(event.recorded_at()),
            Self::OccurredAt => Cell::Time(event.occurred_at()),
            Self::ContentType => text(event.envelope().content_type),
            Self::Metadata if event.metadata_is_json() => text(event.metadata()),
            Self::Metadata if event.metadata().is_empty() => text(b"{}"),
            Self::Data if event.data_is_json() => text(event.data()),
            Self::MetadataBase64 if !event.metadata_is_json() && !event.metadata().is_empty() => {
                made(BASE64_STANDARD.encode(event.metadata()))
            }
            Self::DataBase64 if !event.data_is_json() => made(BASE64_STANDARD.encode(event.data())),
            Self::Personal if event.personal().next().is_some() => made(marks_json(event)),
            _ => Cell::Null,
        }
    }
}

fn tags_json(event: Event<'_>) -> String {
    serde_json::to_string(&event.tags().collect::<Vec<_>>()).unwrap_or_default()
}
