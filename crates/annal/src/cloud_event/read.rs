//! A CloudEvent as an event.

use annal_core::{
    Error, JSON, NewEvent, Payload, Result, Uuid,
    json::{Fields, compact, read_tags},
};
use serde_json::Value;

use super::SOURCE;

const ATTRIBUTES: usize = 1024;

/// An event from elsewhere, with what its sender knows it by.
#[derive(Clone, Debug)]
pub struct Received {
    /// Where it is from.
    pub source: String,
    /// What tells it from the others of that source.
    pub id: String,
    /// What to store.
    pub event: NewEvent,
}

impl Received {
    /// Reads a CloudEvent. Its subject, or else its source, is the stream. Attributes that an event
    /// has no field for are its metadata, unless it is from Annal and brings its own.
    pub fn read(json: &[u8]) -> Result<Self> {
        read(Fields::parse_up_to(ATTRIBUTES, "", json)?)
    }
}

fn read(mut fields: Fields<'_>) -> Result<Received> {
    let version: String = fields.require("specversion")?;
    if !version.starts_with("1.") {
        return Err(Error::invalid("specversion", format!("is {version:?}, and only 1.0 is read")));
    }
    let (id, source): (String, String) = (fields.require("id")?, fields.require("source")?);
    let stream = fields.take("subject")?.unwrap_or_else(|| source.clone());
    let content_type: Option<String> = fields.take("datacontenttype")?;
    let (data, encoded) = (fields.take_text("data"), fields.take_base64("data_base64")?);
    let usual_type = if encoded.is_some() { "application/octet-stream" } else { JSON };
    let mut event = NewEvent {
        id: Uuid::try_parse(&id).ok(),
        occurred_at: fields.take("time")?,
        content_type: content_type.map_or(usual_type.into(), Into::into),
        ..NewEvent::new(stream, fields.require::<String>("type")?, "")
    };
    event.data = match (data, encoded) {
        (Some(_), Some(_)) => return Err(Error::invalid("data_base64", "cannot go with data")),
        (None, Some(bytes)) => bytes.into(),
        (json, None) if event.claims_json() => json.unwrap_or("null").into(),
        (None, None) => Payload::default(),
        (Some(json), None) => serde_json::from_str::<String>(json).unwrap_or(json.into()).into(),
    };
    if source.strip_prefix(SOURCE).is_some_and(|rest| rest.is_empty() || rest.starts_with(':')) {
        take_extensions(&mut event, &mut fields)?;
    }
    if source == SOURCE || !event.metadata.as_bytes().is_empty() {
        return Ok(Received { source, id, event });
    }
    let mut metadata =
        format!(r#"{{"id":{},"source":{}"#, Value::from(&*id), Value::from(&*source));
    for (name, text) in fields.into_texts() {
        metadata += &format!(",{}:{text}", Value::from(name));
    }
    Ok(Received { source, id, event: event.metadata(compact(&(metadata + "}"))) })
}

fn take_extensions(event: &mut NewEvent, fields: &mut Fields<'_>) -> Result<()> {
    fn inner<T: serde::de::DeserializeOwned>(
        fields: &mut Fields<'_>,
        name: &str,
    ) -> Result<Option<T>> {
        let parse =
            |text: String| serde_json::from_str(&text).map_err(|it| Error::invalid(name, it));
        fields.take(name)?.map(parse).transpose()
    }
    event.schema_version = inner(fields, "annalschemaversion")?.unwrap_or(1);
    if let Some(tags) = fields.take::<String>("annaltags")? {
        event.tags = read_tags("annaltags", &tags)?;
    }
    let text = fields.take::<String>("annalmetadata")?.map(String::into_bytes);
    event.metadata = text.or(fields.take_base64("annalmetadatabase64")?).unwrap_or_default().into();
    if let Some(personal) = fields.take::<String>("annalpersonal")? {
        event.personal = annal_core::PersonalField::from_json(&personal)?;
    }
    Ok(())
}
