//! The event as a CloudEvent, in the JSON format of version 1.0.

use std::io::Write;

use annal_core::{Event, json};

use crate::columns::{Cell, Column};

pub(crate) const SOURCE: &str = "urn:annal";

/// The attributes that hold text. An extension's name has only lower-case letters and digits,
/// and its value cannot be an object or a number beyond 32 bits.
pub(crate) const ATTRIBUTES: [(&str, Column); 12] = [
    ("id", Column::Id),
    ("subject", Column::Stream),
    ("type", Column::Type),
    ("time", Column::OccurredAt),
    ("datacontenttype", Column::ContentType),
    ("annalversion", Column::Version),
    ("annalschemaversion", Column::SchemaVersion),
    ("annalrecordedat", Column::RecordedAt),
    ("annaltags", Column::Tags),
    ("annalmetadata", Column::Metadata),
    ("annalmetadatabase64", Column::MetadataBase64),
    ("annalpersonal", Column::Personal),
];

/// Adds `event` to `out` as one CloudEvent, with no line break in or after it.
pub fn write_cloud_event(event: Event<'_>, out: &mut Vec<u8>) {
    // Writing into memory cannot fail. Sequences compare as text, hence the zeros.
    let position = event.position();
    _ = write!(out, r#"{{"specversion":"1.0","source":"{SOURCE}","sequence":"{position:020}""#);
    for (name, column) in ATTRIBUTES.into_iter().chain([("data_base64", Column::DataBase64)]) {
        _ = match column.of(event) {
            Cell::Null => Ok(()),
            Cell::Integer(number) => write!(out, r#","{name}":"{number}""#),
            Cell::Time(time) => write!(out, r#","{name}":"{time}""#),
            Cell::Text(text) => write!(out, r#","{name}":"#).and_then(|()| {
                // An attribute may hold no control characters, and JSON has them only as spacing.
                let text = str::from_utf8(&text).unwrap_or_default();
                Ok(match column {
                    Column::Metadata => {
                        serde_json::to_writer(&mut *out, &text.replace(['\n', '\r', '\t'], ""))
                    }
                    _ => serde_json::to_writer(&mut *out, text),
                }?)
            }),
        };
    }
    if event.data_is_json() {
        out.extend_from_slice(br#","data":"#);
        json::put_on_one_line(event.data(), out);
    }
    out.push(b'}');
}
