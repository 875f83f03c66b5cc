//! A line of a full export, as the stored event that it was written from.

use annal_core::{
    Error, Fingerprint, IdempotencyKey, NewEvent, Payload, Result, StoredEvent, json::Fields,
};

use crate::{
    export::full::{Extra, FORMAT, Given, Spacing, is_break},
    formats,
};

/// Gives the event, and how many the export has if the line says so.
pub(super) fn read(mut fields: Fields<'_>) -> Result<(StoredEvent, Option<u64>)> {
    let extra = read_extra(fields.take_text("export").unwrap_or_default())?;
    // In a new event `null` means that there is no metadata, but here it is what was stored.
    let metadata = fields.take_text("metadata");
    let mut event = StoredEvent {
        given: NewEvent::take_from(&mut fields)?,
        position: fields.require("position")?,
        version: fields.require("version")?,
        recorded_at: fields.require("recorded_at")?,
        redacted: fields.take("redacted")?.unwrap_or(false),
        mark: extra.mark,
        ends_append: extra.ends_append,
        key: extra.key.map(|key| read_key(key, extra.fingerprint)).transpose()?,
    };
    fields.finish()?;

    let generated_id = event.mark.event_id(event.recorded_at, event.position);
    let (given, was_given) = (&mut event.given, |field| extra.given.contains(&field));
    given.id.take_if(|id| *id == generated_id && !was_given(Given::Id));
    given.occurred_at.take_if(|time| *time == event.recorded_at && !was_given(Given::OccurredAt));
    let is_absent = |text: &&str| *text == "{}" && extra.metadata_spacing.is_none();
    if let Some(text) = metadata.filter(|text| was_given(Given::Metadata) || !is_absent(text)) {
        given.metadata = text.into();
    }
    let spaced =
        [(&mut given.data, extra.data_spacing), (&mut given.metadata, extra.metadata_spacing)];
    for (payload, spacing) in spaced {
        if let Some(original) = spacing.and_then(|spacing| respace(payload, &spacing)) {
            *payload = original;
        }
    }
    Ok((event, extra.events))
}

fn read_extra(text: &str) -> Result<Extra> {
    if text.is_empty() {
        return Err(Error::invalid("export", "is missing; --as-new imports such a file's events"));
    }
    formats::parse("export", text.as_bytes(), FORMAT)
}

fn read_key(key: String, fingerprint: Option<String>) -> Result<IdempotencyKey> {
    let number = u128::from_str_radix(&fingerprint.unwrap_or_default(), 16)
        .map_err(|_| Error::invalid("export.fingerprint", "is not 32 hexadecimal digits"))?;
    Ok(IdempotencyKey { key, fingerprint: Fingerprint(number.to_be_bytes()) })
}

/// `payload` with its white space put back, unless it was edited so that this no longer fits.
/// A line break inside a token would make it invalid, so what is valid has the same meaning.
fn respace(payload: &Payload, spacing: &Spacing) -> Option<Payload> {
    let Spacing { before, breaks, after } = spacing;
    let is_blank = [before, after].iter().all(|space| space.trim_ascii().is_empty());
    if !payload.is_json() || !is_blank || !breaks.iter().all(|(_, run)| run.chars().all(is_break)) {
        return None;
    }
    let (mut bytes, mut rest) = (before.as_bytes().to_vec(), payload.as_bytes());
    for (length, run) in breaks {
        bytes.extend_from_slice(rest.split_off(..*length)?);
        bytes.extend_from_slice(run.as_bytes());
    }
    bytes.extend_from_slice(rest);
    bytes.extend_from_slice(after.as_bytes());
    Some(Payload::new(bytes)).filter(Payload::is_json)
}
