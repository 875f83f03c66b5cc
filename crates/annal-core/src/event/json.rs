//! The event as JSON, which is the same on the command line, in exports and over HTTP.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::fmt::temporal::DateTimePrinter;
use serde::Serialize;

use super::{Event, Flags, JSON, NewEvent, Payload, PersonalField, view::text};
use crate::{
    Error, Result, Timestamp,
    json::{self, Fields},
    limits,
};

/// Far more than an event has, so that a wrong one is usually refused by its name.
const EVENT_FIELDS: usize = 1024;

impl Event<'_> {
    /// Adds the event to `out` as one JSON object, with no line break in or after it.
    ///
    /// JSON data and metadata are passed through as text, less their line breaks. Other bytes go
    /// in `data_base64` and `metadata_base64`.
    pub fn write_json(self, out: &mut Vec<u8>) {
        let envelope = self.envelope();
        put(out, r#"{"position":"#, self.position());
        put(out, r#","stream":"#, text(envelope.stream));
        put(out, r#","version":"#, self.version());
        put(out, r#","id":"#, self.id());
        put(out, r#","type":"#, text(envelope.event_type));
        put(out, r#","schema_version":"#, envelope.schema_version);
        out.extend_from_slice(br#","tags":["#);
        for (index, tag) in envelope.tags().enumerate() {
            put(out, if index == 0 { "" } else { "," }, text(tag));
        }
        put_time(out, r#"],"recorded_at":""#, self.recorded_at());
        put_time(out, r#"","occurred_at":""#, envelope.occurred_at.unwrap_or(self.recorded_at()));
        put(out, r#"","content_type":"#, text(envelope.content_type));
        match envelope.metadata {
            [] => put_payload(out, "metadata", b"{}", true),
            metadata => put_payload(out, "metadata", metadata, self.metadata_is_json()),
        }
        put_payload(out, "data", self.data(), self.data_is_json());
        for (index, (pointer, subject)) in envelope.personal().enumerate() {
            put(out, if index == 0 { r#","personal":{"# } else { "," }, pointer);
            put(out, ":", subject);
        }
        if envelope.personal().next().is_some() {
            out.push(b'}');
        }
        if self.header().flags.has(Flags::REDACTED) {
            put(out, r#","redacted":"#, true);
        }
        out.push(b'}');
    }
}

#[inline]
fn put(out: &mut Vec<u8>, before: &str, value: impl Serialize) {
    out.extend_from_slice(before.as_bytes());
    // Writing numbers and strings into memory cannot fail.
    _ = serde_json::to_writer(out, &value);
}

fn put_time(out: &mut Vec<u8>, before: &str, time: Timestamp) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
    out.extend_from_slice(before.as_bytes());
    _ = PRINTER.print_timestamp(&time.into(), out);
}

fn put_payload(out: &mut Vec<u8>, name: &str, bytes: &[u8], is_json: bool) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    if !is_json {
        return put(out, "_base64\":", BASE64_STANDARD.encode(bytes));
    }
    out.extend_from_slice(b"\":");
    json::put_on_one_line(bytes, out);
}

impl NewEvent {
    /// Reads and checks an event from a JSON object, which needs only `stream`, `type` and `data`.
    ///
    /// ```
    /// # use annal_core::NewEvent;
    /// let event = NewEvent::from_json(br#"{"stream":"a-1","type":"Paid","data":{"sum":7.00}}"#)?;
    /// assert_eq!(event.data.as_bytes(), br#"{"sum":7.00}"#);
    /// # Ok::<(), annal_core::Error>(())
    /// ```
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let mut fields = Fields::parse_up_to(EVENT_FIELDS, "event", json)?;
        let event = Self::take_from(&mut fields)?;
        fields.finish()?;
        event.check()?;
        event.check_json()?;
        Ok(event)
    }

    /// Takes what a writer gives out of an object that may hold more, such as a line of an export.
    /// The event is not checked.
    pub fn take_from(fields: &mut Fields<'_>) -> Result<Self> {
        let (stream, event_type) = (fields.require("stream")?, fields.require("type")?);
        let (data, is_text) = take_payload(fields, "data")?.ok_or_else(|| {
            Error::invalid("data", "is missing; bytes that are not JSON go in data_base64")
        })?;
        let metadata = match take_payload(fields, "metadata")? {
            Some((metadata, is_text)) if !is_text || metadata.as_bytes() != b"null" => metadata,
            _ => Payload::default(),
        };
        let usual_type = if is_text { JSON } else { "application/octet-stream" };
        let event = Self {
            stream,
            event_type,
            schema_version: fields.take("schema_version")?.unwrap_or(1),
            id: fields.take("id")?,
            tags: json::read_tags("tags", fields.take_text("tags").unwrap_or("null"))?,
            content_type: fields.take("content_type")?.unwrap_or(usual_type.into()),
            data,
            metadata,
            occurred_at: fields.take("occurred_at")?,
            personal: PersonalField::from_json(fields.take_text("personal").unwrap_or("null"))?,
        };
        if is_text && !event.claims_json() {
            let message = format!("is JSON, but not {:?}; use data_base64", event.content_type);
            return Err(Error::invalid("data", message));
        }
        Ok(event)
    }
}

/// The payload called `name`, and whether it was given as JSON text rather than in base64.
fn take_payload(fields: &mut Fields<'_>, name: &str) -> Result<Option<(Payload, bool)>> {
    let encoded_name = format!("{name}_base64");
    match (fields.take_text(name), fields.take_base64(&encoded_name)?) {
        (Some(_), Some(_)) => Err(Error::invalid(encoded_name, format!("cannot go with {name}"))),
        (Some(text), None) => {
            json::check_depth(name, text.as_bytes())?;
            Ok(Some((Payload::already_checked(text.as_bytes(), true), true)))
        }
        (None, Some(bytes)) => Ok(Some((bytes.into(), false))),
        (None, None) => Ok(None),
    }
}

impl PersonalField {
    /// Reads the fields that an object such as `{"/name":"customer-41"}` marks. `null` marks none.
    pub fn from_json(json: &str) -> Result<Vec<Self>> {
        if json == "null" {
            return Ok(Vec::new());
        }
        let personal = |(pointer, subject): (String, &str)| {
            let subject =
                json::read_value(&pointer, subject).map_err(|error| error.within("personal"))?;
            Ok(Self { pointer, subject })
        };
        let fields = Fields::parse_up_to(limits::PERSONAL_FIELDS, "personal", json.as_bytes())?;
        fields.into_texts().map(personal).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Batch, Header, Mark, Uuid,
        conformance::{Model, Workload},
    };

    fn written(event: &NewEvent) -> String {
        let header = Header {
            position: 12,
            version: 3,
            recorded_at: "2027-03-01T09:00Z".parse().unwrap(),
            mark: Mark(1),
            flags: Flags::of(event, true),
        };
        let (mut batch, mut out) = (Batch::default(), Vec::new());
        batch.push_new(header, event, None);
        batch.last().unwrap().write_json(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn an_event_has_the_public_shape() {
        let event = NewEvent::new("account-7", "Deposited", r#"{"cents":250}"#);
        let expected = concat!(
            r#"{"position":12,"stream":"account-7","version":3,"#,
            r#""id":"00000000-0000-0000-0000-000000000000","type":"Deposited","schema_version":1,"#,
            r#""tags":["customer:41","\""],"recorded_at":"2027-03-01T09:00:00.000000Z","#,
            r#""occurred_at":"2027-03-01T09:00:00.000000Z","content_type":"application/json","#,
            r#""metadata":{},"data":{"cents":250}}"#,
        );
        assert_eq!(written(&event.id(Uuid::nil()).tag("customer:41").tag("\"")), expected);
    }

    #[test]
    fn data_loses_only_its_line_breaks_and_other_bytes_are_base64() {
        let pretty = NewEvent::new("a", "T", "{\r\n \"z\": 700.00,\n\t\"a\": \"\\n\"\n}\n");
        assert!(written(&pretty).ends_with("\"data\":{ \"z\": 700.00,\t\"a\": \"\\n\"}}"));
        let broken = NewEvent::new("a", "T", "{").metadata([0xff]);
        assert!(written(&broken).ends_with(r#""metadata_base64":"/w==","data_base64":"ew=="}"#));
        let text = NewEvent::new("a", "T", "1").content_type("text/plain");
        assert!(written(&text).ends_with(r#""data_base64":"MQ=="}"#));
    }

    #[test]
    fn what_is_written_reads_back() {
        let mut workload = Workload::new(1).largest_bytes(50);
        let appends = (0..200).flat_map(|_| workload.chain(&Model::default()));
        for mut event in appends.flat_map(|append| append.events) {
            event.personal.truncate(1);
            let json = written(&event);
            let read = NewEvent::take_from(&mut Fields::parse("event", json.as_bytes()).unwrap());
            let read = read.unwrap();
            event.id = event.id.or(read.id);
            event.occurred_at = event.occurred_at.or(read.occurred_at);
            if event.metadata.as_bytes().is_empty() {
                event.metadata = "{}".into();
            }
            assert_eq!(read, event);
        }
    }

    #[test]
    fn null_is_data_but_leaves_other_fields_out() {
        let json =
            br#"{"stream":"a","type":"T","data":null,"id":null,"metadata":null,"personal":null}"#;
        assert_eq!(NewEvent::from_json(json).unwrap(), NewEvent::new("a", "T", "null"));
    }

    #[test]
    fn an_error_names_its_field() {
        let deep = format!(r#""data":1,"metadata":{}{}"#, "[".repeat(129), "]".repeat(129));
        let cases = [
            (r#""tags":[]"#, "data: is missing"),
            (r#""data":1,"data":2"#, "data: is given twice"),
            (r#""data":1,"data_base64":"""#, "data_base64: cannot go with data"),
            (r#""data_base64":"!""#, "data_base64: not base64"),
            (r#""data_base64":"ew==","content_type":"application/json""#, "data: not JSON"),
            (r#""data":"hi","content_type":"text/plain""#, "data: is JSON, but not"),
            (r#""data":1,"tags":"red""#, "tags: invalid type"),
            (r#""data":1,"tags":[""]"#, "tags: must not be empty"),
            (r#""data":1,"id":"7""#, "id: "),
            (r#""data":1,"schema_version":-1"#, "schema_version: invalid value"),
            (r#""data":1,"occurred_at":"May""#, "occurred_at: "),
            (r#""data":1,"personal":{"/name":1}"#, "personal./name: invalid type"),
            (r#""data":1,"version":3"#, "version: is not a field"),
            (r#""data":"#, "event: "),
            (&deep, "metadata: 129 levels"),
        ];
        for (fields, start) in cases {
            let json = format!(r#"{{"stream":"a","type":"T",{fields}}}"#);
            let error = NewEvent::from_json(json.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
        assert_eq!(NewEvent::from_json(b"{}").unwrap_err().to_string(), "stream: is missing");
    }
}
