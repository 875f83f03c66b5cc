//! `POST /v1/append`.

use std::{collections::BTreeMap, fmt};

use annal::{Append, NewEvent, QueryItem, Result, limits};
use axum::{extract::Request, response::Response};
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    header, reply_json,
    shapes::{self, Expectation},
};
use crate::{
    Caller, Need, Outcome, Right, Route,
    input::{Object, SMALL_BODY_BYTES, Upload, parse_json},
    openapi::Operation,
};

/// Room for the largest event in base64, with its names. Longer text is not looked into.
const EVENT_TEXT_BYTES: usize = 2 * limits::EVENT_BYTES;

pub(super) fn routes() -> Vec<Route> {
    let operation = Operation::new("append", "Store events, all or none, once they are on disk")
        .parameters::<Headers>("header")
        .body::<Body>()
        .answer::<shapes::Receipt>()
        .fails(409, "An expectation or condition does not hold.")
        .fails(422, "The key, or an event's id, was used for another request.");
    vec![Route::post("/v1/append", Need::Right(Right::Append), append).described(operation)]
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes")]
struct Headers {
    /// Makes the request safe to repeat: the same events under one key are stored once.
    #[schemars(rename = "Idempotency-Key", length(min = 1, max = limits::NAME_BYTES))]
    key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Append")]
struct Body<'a> {
    /// With none, the request only checks.
    #[serde(borrow)]
    #[schemars(with = "Vec<shapes::NewEvent>", length(max = limits::APPEND_EVENTS))]
    events: Events<'a>,
    /// What streams must be like beforehand. They need not be written.
    #[schemars(with = "Option<BTreeMap<String, Expectation>>")]
    expect: Option<Expectations>,
    #[schemars(with = "Option<Vec<Condition>>")]
    conditions: Option<&'a RawValue>,
}

/// Holds while no event that matches the query has a position above `after`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Condition {
    #[schemars(with = "shapes::Query")]
    query: Vec<Object<QueryItem>>,
    #[serde(default)]
    after: u64,
}

async fn append(caller: Caller, request: Request) -> Outcome<Response> {
    let (head, body) = request.into_parts();
    let key = header(&head.headers, "idempotency-key")?;
    let mut upload = Upload::receive(&caller.service, body, usize::MAX).await?;
    let mut append = upload.parse(parse).await?;
    if let Some(key) = key {
        append = append.key(key);
    }
    reply_json(&caller.append(append).await?)
}

fn parse(json: &[u8]) -> Result<Append> {
    let Object(Body { events, expect, conditions }) = parse_json("body", json)?;
    limits::check("events", events.count, limits::APPEND_EVENTS, "events")?;
    let mut append = Append::default();
    for (index, text) in events.kept.into_iter().map(RawValue::get).enumerate() {
        let event = limits::check("data", text.len(), EVENT_TEXT_BYTES, "bytes of JSON")
            .and_then(|()| NewEvent::from_json(text.as_bytes()));
        append.events.push(event.map_err(|error| error.within(format_args!("events[{index}]")))?);
    }
    let Counted { kept, count } = expect.unwrap_or_default();
    limits::check("expect", count, limits::APPEND_EVENTS, "streams")?;
    for (stream, Expectation(expected)) in kept {
        limits::check_name("expect", &stream)?;
        append = append.expect(stream, expected);
    }
    if let Some(text) = conditions.map(RawValue::get) {
        limits::check("conditions", text.len(), SMALL_BODY_BYTES, "bytes of JSON")?;
        let conditions: Vec<Object<Condition>> = parse_json("conditions", text.as_bytes())?;
        for (index, Object(Condition { query, after })) in conditions.into_iter().enumerate() {
            let query = shapes::query_of(query);
            query.check().map_err(|error| error.within(format_args!("conditions[{index}]")))?;
            append = append.unless(query, after);
        }
    }
    Ok(append)
}

/// A list whose items past the limit are counted and not kept.
struct Counted<T> {
    kept: Vec<T>,
    count: usize,
}

type Events<'a> = Counted<&'a RawValue>;
/// In the order given, and with any repeats: a map would drop one of them unchecked.
type Expectations = Counted<(String, Expectation)>;

impl<T> Default for Counted<T> {
    fn default() -> Self {
        Self { kept: Vec::new(), count: 0 }
    }
}

impl<T> Counted<T> {
    fn add(&mut self, item: T) {
        self.count += 1;
        if self.count <= limits::APPEND_EVENTS {
            self.kept.push(item);
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Events<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Events<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array of events")
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut items: S) -> Result<Self, S::Error> {
        while let Some(item) = items.next_element()? {
            self.add(item);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Expectations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Expectations {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of streams and their versions")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut entries: M) -> Result<Self, M::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.add(entry);
        }
        Ok(self)
    }
}
