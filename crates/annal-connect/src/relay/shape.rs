//! From an event to what is said of it outside.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
};

use annal::{
    Batch, Delivery, Event, HandlerError, NewEvent, Payload, Result,
    cloud_event::{CloudEvent, SOURCE},
    relay::Refusals,
};
use annal_core::{Flags, Header, json::Locator};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::Outgoing;

const WITHHELD: &str = r#"{"$withheld":true}"#;
/// What typed events can read in place of a personal value.
const FORGOTTEN: &str = r#"{"$forgotten":true}"#;
/// A source is a URI.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Room for the attributes of most CloudEvents.
const ENVELOPE_BYTES: usize = 448;

type Translate = Box<dyn Fn(Event<'_>) -> Result<Vec<Message>> + Send + Sync>;

/// What a [translation](crate::Relay::translate) publishes for an event.
#[derive(Debug)]
pub struct Message {
    event_type: String,
    data: Option<Result<Payload>>,
}

impl Message {
    /// A message with `data` as JSON.
    pub fn new(event_type: impl Into<String>, data: &impl Serialize) -> Self {
        Self { event_type: event_type.into(), data: Some(Payload::json(data)) }
    }

    /// A message with no data.
    pub fn notification(event_type: impl Into<String>) -> Self {
        Self { event_type: event_type.into(), data: None }
    }
}

pub(super) struct Shape {
    /// What each source begins with. The stream follows, because an id that the writer supplied is
    /// unique only there.
    source: String,
    pub has_data: bool,
    pub has_metadata: bool,
    /// The personal fields that may leave.
    pub released: Vec<String>,
    pub translate: Option<Translate>,
}

impl Shape {
    pub fn new(relay: &str) -> Self {
        let source = format!("{SOURCE}:{}:", utf8_percent_encode(relay, ESCAPED));
        Self { source, has_data: true, has_metadata: false, released: Vec::new(), translate: None }
    }

    /// A batch's messages, less those that follow an event which cannot be translated in its stream.
    pub fn messages<'a>(&self, batch: &'a [Delivery]) -> (Vec<Outgoing<'a>>, Refusals) {
        let (mut messages, mut refusals) = (Vec::with_capacity(batch.len()), Refusals::new());
        let (mut source, mut held) = (self.source.clone(), None);
        // The messages share one buffer, which is cut up at the end.
        let room = |delivery: &Delivery| ENVELOPE_BYTES + delivery.event().data().len();
        let mut bodies = Vec::with_capacity(batch.iter().map(room).sum());
        let mut ends = Vec::with_capacity(batch.len());
        for (place, delivery) in batch.iter().enumerate() {
            let stream = delivery.event().stream();
            if held == Some(stream) {
                continue;
            }
            source.truncate(self.source.len());
            source.extend(utf8_percent_encode(stream, ESCAPED));
            let mut add = |part, event: Event<'_>, has_data, translated_type| {
                let mut cloud_event = CloudEvent::of(event);
                (cloud_event.source, cloud_event.part) = (&source, part);
                cloud_event.has_data = has_data && self.has_data;
                cloud_event.has_metadata = self.has_metadata;
                cloud_event.write(&mut bodies);
                ends.push(bodies.len());
                let body = Bytes::new();
                messages.push(Outgoing { place, delivery, stream, part, translated_type, body });
            };
            let masked = self.mask(delivery.event());
            let event = masked.as_ref().and_then(Batch::last).unwrap_or(delivery.event());
            match self.translate.as_ref().map(|translate| translated(translate, event)) {
                None => add(0, event, true, None),
                Some(Ok(parts)) => parts.iter().enumerate().for_each(|(part, event)| {
                    add(part, event, event.data_is_json(), Some(event.event_type().to_owned()));
                }),
                Some(Err(error)) => {
                    refusals.push((place, error));
                    held = Some(stream);
                }
            }
        }
        let (bodies, mut start) = (Bytes::from(bodies), 0);
        for (message, end) in messages.iter_mut().zip(ends) {
            message.body = bodies.slice(mem::replace(&mut start, end)..end);
        }
        (messages, refusals)
    }

    /// The event without the personal fields that may not leave, if it has any such.
    fn mask(&self, event: Event<'_>) -> Option<Batch> {
        let is_released = |pointer: &str| self.released.iter().any(|it| it == pointer);
        let withheld = event.personal().map(|(pointer, _)| pointer).filter(|it| !is_released(it));
        let withheld: Vec<_> = withheld.collect();
        if withheld.is_empty() {
            return None;
        }
        let stand_in = if self.translate.is_some() { FORGOTTEN } else { WITHHELD };
        let (mut data, mut copied) = (Vec::new(), 0);
        for (_, range) in Locator::default().find(event.data(), &withheld) {
            data.extend_from_slice(event.data().get(copied..range.start).unwrap_or_default());
            data.extend_from_slice(stand_in.as_bytes());
            copied = range.end;
        }
        data.extend_from_slice(event.data().get(copied..).unwrap_or_default());
        let mut given = NewEvent { data: data.into(), ..event.to_stored().given };
        given.personal.retain(|field| is_released(&field.pointer));
        let mut masked = Batch::default();
        masked.push_new(*event.header(), &given, None);
        Some(masked)
    }
}

/// The messages for `event`, each as an event in its place. One with no data has empty bytes.
fn translated(translate: &Translate, event: Event<'_>) -> Result<Batch, HandlerError> {
    let messages = catch_unwind(AssertUnwindSafe(|| translate(event)))
        .map_err(|_| HandlerError::permanent("its translation panicked").impersonal())??;
    let mut parts = Batch::default();
    for Message { event_type, data } in messages {
        let data = data.transpose().map_err(HandlerError::permanent)?.unwrap_or_default();
        let NewEvent { id, tags, metadata, occurred_at, .. } = event.to_stored().given;
        let part = NewEvent::new(event.stream(), event_type, data);
        let part = NewEvent { id, tags, metadata, occurred_at, ..part };
        part.check().map_err(HandlerError::permanent)?;
        parts.push_new(Header { flags: Flags::of(&part, true), ..*event.header() }, &part, None);
    }
    Ok(parts)
}
