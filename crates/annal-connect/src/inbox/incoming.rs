//! A message from any system, and the CloudEvent in it.

use annal::{Append, Error, Payload, Result, cloud_event::Received, limits};
use annal_core::{Fingerprint, IdempotencyKey, JSON};
use percent_encoding::percent_decode;
use serde_json::{Map, Value, value::RawValue};

/// The most CloudEvents in one batch.
const BATCH_EVENTS: usize = 1000;

/// A message as it arrived.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Incoming {
    /// Where it came from: a queue, or a topic with the partition and offset.
    pub origin: String,
    /// Its key, if it is from Kafka and has one.
    pub key: Option<Vec<u8>>,
    /// Its headers, with `content-type` among them.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body: Vec<u8>,
    /// What the headers begin with that are a CloudEvent's attributes.
    prefixes: &'static [&'static str],
}

impl Incoming {
    pub(crate) fn new(
        origin: String,
        headers: Vec<(String, String)>,
        prefixes: &'static [&'static str],
        body: Vec<u8>,
    ) -> Self {
        Self { origin, key: None, headers, body, prefixes }
    }

    /// An HTTP request. Of its headers only those that belong to a CloudEvent are kept.
    pub fn http<'a>(
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        body: Vec<u8>,
    ) -> Result<Self> {
        let mut kept = Vec::new();
        for (name, value) in headers {
            let name = name.to_ascii_lowercase();
            let bytes: Vec<u8> = match name.as_str() {
                "content-type" => value.to_vec(),
                _ if name.starts_with("ce-") => percent_decode(&unquoted(value)).collect(),
                _ => continue,
            };
            let text =
                String::from_utf8(bytes).map_err(|_| Error::invalid(&name, "is not UTF-8"))?;
            kept.push((name, text));
        }
        Ok(Self::new("HTTP".into(), kept, &["ce-"], body))
    }

    /// The CloudEvents that it holds: in its body, alone or as a batch, or with the attributes in
    /// its headers.
    pub fn cloud_events(&self) -> Result<Vec<Received>> {
        let header =
            self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let content_type = header.map(|(_, value)| value.as_str());
        let media_type = content_type.unwrap_or_default().to_ascii_lowercase();
        // Windows tools begin their files with a byte order mark.
        let json = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        if media_type.starts_with("application/cloudevents-batch") {
            return batch(json);
        }
        let attributes = self.attributes()?;
        if media_type.starts_with("application/cloudevents") || attributes.is_empty() {
            return Ok(vec![structured(json)?]);
        }
        let mut received = Received::read(Value::from(attributes).to_string().as_bytes())?;
        let (event, data) = (&mut received.event, Payload::new(&*self.body));
        let usual = if data.is_json() { JSON } else { "application/octet-stream" };
        if !self.body.is_empty() {
            event.content_type = content_type.unwrap_or(usual).to_owned().into();
            event.data = data;
        }
        Ok(vec![received])
    }

    fn attributes(&self) -> Result<Map<String, Value>> {
        let mut attributes = Map::new();
        for (header, value) in &self.headers {
            if let Some(name) = self.prefixes.iter().find_map(|prefix| header.strip_prefix(prefix))
                && attributes.insert(name.to_owned(), value.as_str().into()).is_some()
            {
                return Err(Error::invalid(header, "is given twice"));
            }
        }
        Ok(attributes)
    }
}

/// An HTTP header's value may be a quoted string, in which a backslash escapes the next byte.
fn unquoted(value: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = value else { return value.to_vec() };
    let mut is_escape = false;
    let is_text = |byte: &u8| {
        is_escape = *byte == b'\\' && !is_escape;
        !is_escape
    };
    inner.iter().copied().filter(is_text).collect()
}

fn structured(json: &[u8]) -> Result<Received> {
    Received::read(json).map_err(|error| match error {
        Error::Invalid { field, message, .. } if field.is_empty() => {
            Error::invalid("body", format!("is not a CloudEvent in JSON: {message}"))
        }
        other => other,
    })
}

fn batch(json: &[u8]) -> Result<Vec<Received>> {
    let malformed =
        |cause: serde_json::Error| Error::invalid("body", format!("is not a JSON array: {cause}"));
    // Counting takes no memory.
    let count =
        serde_json::from_slice::<Vec<serde::de::IgnoredAny>>(json).map_err(malformed)?.len();
    limits::check("body", count, BATCH_EVENTS, "CloudEvents")?;
    let items: Vec<&RawValue> = serde_json::from_slice(json).map_err(malformed)?;
    let read = |(index, item): (usize, &&RawValue)| {
        structured(item.get().as_bytes()).map_err(|error| error.within(format_args!("[{index}]")))
    };
    items.iter().enumerate().map(read).collect()
}

/// The append that stores `received` once, however often its source and id come and with whatever
/// content. It is an error if no store would take it.
pub fn idempotent_append(Received { source, id, mut event }: Received) -> Result<Append> {
    if let Some((field, _)) = [("source", &source), ("id", &id)].iter().find(|it| it.1.is_empty()) {
        return Err(Error::invalid(*field, "is empty"));
    }
    // Stored, so its input never changes.
    let key = key_of("inbox", &[source.as_bytes(), id.as_bytes()]);
    // An id is a key within its stream, where two sources may both use it.
    event.id = None;
    let append = Append { key: Some(key), ..Append::from(event) };
    annal::Store::check(&append).map_err(|mut error| {
        if let Error::Invalid { field, .. } = &mut error {
            *field = field.trim_start_matches("events[0].").to_owned();
        }
        error
    })?;
    Ok(append)
}

/// A key that stands for `parts`, and under which any repeat is a duplicate.
pub(super) fn key_of(kind: &str, parts: &[&[u8]]) -> IdempotencyKey {
    let fingerprint = Fingerprint::of_parts(parts);
    IdempotencyKey {
        key: format!("{kind}:{:032x}", u128::from_be_bytes(fingerprint.0)),
        fingerprint,
    }
}
