//! The event as a CloudEvent.
//!
//! An extension's name has only lower-case letters and digits, and its value cannot be an object or
//! a number beyond 32 bits, so Annal's are all text. Writing into memory cannot fail.

use core::fmt::NumBuffer;
use std::io::Write;

use annal_core::{Event, Uuid, json};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::SOURCE;
use crate::personal::marks_json;

/// What is to be said of an event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CloudEvent<'a> {
    event: Event<'a>,
    /// With the id, what tells it from every other.
    pub source: &'a str,
    /// Which of several that one event stands for. Any but 0 is added to the id.
    pub part: usize,
    /// Whether it has the event's data.
    pub has_data: bool,
    /// Whether it has the event's tags and metadata.
    pub has_metadata: bool,
}

impl<'a> CloudEvent<'a> {
    /// All of `event`.
    pub fn of(event: Event<'a>) -> Self {
        Self { event, source: SOURCE, part: 0, has_data: true, has_metadata: true }
    }

    /// Adds it to `out`, with no line break in or after it.
    pub fn write(&self, out: &mut Vec<u8>) {
        let event = self.event;
        out.extend_from_slice(br#"{"specversion":"1.0""#);
        put_text("source", self.source, out);
        // Sequences compare as text, hence the zeros.
        put_plain("sequence", out, |out| put_number(event.position(), 20, out));
        put_plain("id", out, |out| {
            let mut room = Uuid::encode_buffer();
            out.extend_from_slice(event.id().hyphenated().encode_lower(&mut room).as_bytes());
            if self.part > 0 {
                _ = write!(out, "-{}", self.part);
            }
        });
        put_text("subject", event.stream(), out);
        put_text("type", event.event_type(), out);
        let (occurred_at, mut time) = (event.occurred_at(), 0..0);
        put_plain("time", out, |out| {
            time.start = out.len();
            _ = write!(out, "{occurred_at}");
            time.end = out.len();
        });
        if self.has_data {
            put_text("datacontenttype", event.content_type(), out);
        }
        put_plain("annalversion", out, |out| put_number(event.version(), 1, out));
        let schema_version = event.schema_version().into();
        put_plain("annalschemaversion", out, |out| put_number(schema_version, 1, out));
        put_plain("annalrecordedat", out, |out| match event.recorded_at() {
            same if same == occurred_at => out.extend_from_within(time),
            other => _ = write!(out, "{other}"),
        });
        if self.has_metadata {
            put_metadata(event, out);
        }
        if self.has_data {
            put_data(event, out);
        }
        out.push(b'}');
    }
}

fn put_metadata(event: Event<'_>, out: &mut Vec<u8>) {
    put_text("annaltags", &Value::from_iter(event.tags()).to_string(), out);
    match event.metadata() {
        [] => put_text("annalmetadata", "{}", out),
        json if event.metadata_is_json() => {
            // An attribute may hold no control characters, and JSON has them only as spacing.
            let text = String::from_utf8_lossy(json).replace(['\n', '\r', '\t'], "");
            put_text("annalmetadata", &text, out);
        }
        bytes => put_base64("annalmetadatabase64", bytes, out),
    }
}

fn put_data(event: Event<'_>, out: &mut Vec<u8>) {
    if event.personal().next().is_some() {
        put_text("annalpersonal", &marks_json(event), out);
    }
    if event.data_is_json() {
        put_name("data", out);
        json::put_on_one_line(event.data(), out);
    } else {
        put_base64("data_base64", event.data(), out);
    }
}

#[inline]
fn put_name(name: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

#[inline]
fn put_text(name: &str, text: &str, out: &mut Vec<u8>) {
    put_name(name, out);
    _ = serde_json::to_writer(out, text);
}

/// For text that needs no escapes.
#[inline]
fn put_plain(name: &str, out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    put_name(name, out);
    out.push(b'"');
    put(out);
    out.push(b'"');
}

fn put_base64(name: &str, bytes: &[u8], out: &mut Vec<u8>) {
    put_plain(name, out, |out| out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes()));
}

fn put_number(number: u64, least_digits: usize, out: &mut Vec<u8>) {
    let mut room = NumBuffer::new();
    let digits = number.format_into(&mut room);
    out.resize(out.len() + least_digits.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}
