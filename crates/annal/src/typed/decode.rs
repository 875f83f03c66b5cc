//! From a stored event to typed ones.

use annal_core::{Error, Event, Flags, JSON, Result};

use super::{DomainEvent, EventType};
use crate::{
    personal,
    schema::{self, Upcasters},
};

/// What writers that know no media types, KurrentDB's clients among them, call all but JSON.
pub(crate) const ANY_BYTES: &str = "application/octet-stream";

/// The typed events that a stored event stands for: one, unless an upcaster drops or splits it.
///
/// An unknown type, a newer schema version, an older one that no upcaster reads, a field that the
/// code lacks and data that does not fit are all [`Error::Unreadable`].
#[inline]
pub fn decode<E: DomainEvent>(event: Event<'_>) -> Result<impl Iterator<Item = E> + Send + use<E>> {
    let envelope = event.envelope();
    let decoded = match find_type::<E>(envelope.event_type) {
        Some((index, kind))
            if kind.schema_version == envelope.schema_version
                && !event.header().flags.has(Flags::REDACTED)
                && E::upcasters().and_then(Upcasters::fault).is_none() =>
        {
            read_data(index, kind, envelope.content_type, event.data(), None)
                .map(|event| (Some(event), Vec::new()))
        }
        _ => schema::upcast_event(event, None),
    };
    match decoded {
        Ok((first, rest)) => Ok(first.into_iter().chain(rest)),
        Err(cause) => Err(Error::Unreadable {
            stream: event.stream().to_owned(),
            version: event.version(),
            cause: personal::discreet(cause, event, true),
        }),
    }
}

/// The event that readers will get from data that was just written.
pub(super) fn read_back<E: DomainEvent>(kind: &EventType, data: &[u8]) -> Result<E, String> {
    if let Some(fault) = E::upcasters().and_then(Upcasters::fault) {
        return Err(fault.to_owned());
    }
    let unlisted = || format!("{} is not among its `TYPES`", kind.name);
    let (index, kind) = find_type::<E>(kind.name.as_bytes()).ok_or_else(unlisted)?;
    read_data(index, kind, kind.content_type.as_bytes(), data, None)
}

/// Which of `E`'s types has this name or alias, and its place among them.
#[inline]
pub(crate) fn find_type<E: DomainEvent>(name: &[u8]) -> Option<(usize, &'static EventType)> {
    let is_it = |known: &&str| known.as_bytes() == name;
    E::TYPES
        .iter()
        .enumerate()
        .find(|(_, kind)| is_it(&kind.name) || kind.aliases.iter().any(is_it))
}

/// Decodes data as `kind`, which is `E::TYPES[index]`. The fields that the type is allowed to
/// ignore, and does, are added to `ignored`.
#[inline]
pub(crate) fn read_data<E: DomainEvent>(
    index: usize,
    kind: &EventType,
    content_type: &[u8],
    data: &[u8],
    ignored: Option<&mut Vec<String>>,
) -> Result<E, String> {
    if content_type != kind.content_type.as_bytes() {
        check_content_type(kind, content_type)?;
    }
    let mut unknown = Vec::new();
    let noted = if kind.ignores_unknown_fields { ignored } else { Some(&mut unknown) };
    let event = E::from_data(index, data, noted).map_err(|cause| format!("{}: {cause}", kind.name));
    if unknown.is_empty() {
        return event;
    }
    let fields: Vec<_> = unknown.iter().map(|field| format!("{field:?}")).collect();
    Err(format!("{}: unknown field {}", kind.name, fields.join(", ")))
}

/// JSON's parser refuses other data by itself, but a binary one may make sense of anything.
#[cold]
fn check_content_type(kind: &EventType, stored: &[u8]) -> Result<(), String> {
    let essence = |media: &str| media.split(';').next().unwrap_or(media).trim().to_lowercase();
    let (stored, EventType { name, content_type, .. }) = (String::from_utf8_lossy(stored), kind);
    if *content_type == JSON || [&essence(content_type), ANY_BYTES].contains(&&*essence(&stored)) {
        return Ok(());
    }
    Err(format!("{name} is stored as {stored}, but this build reads it as {content_type}"))
}
