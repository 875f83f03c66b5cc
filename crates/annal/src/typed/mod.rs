//! Events as Rust types, and the one path between them and stored events.

pub mod json;
mod metadata;

use std::{any::type_name, borrow::Cow, iter};

use annal_core::{Error, Event, Flags, JSON, NewEvent, Payload, Result};

pub use self::metadata::Metadata;

/// What a typed event is stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventType {
    /// The stored type.
    pub name: &'static str,
    /// Other stored types that read as this one.
    pub aliases: &'static [&'static str],
    /// Which shape the data has, from 1.
    pub schema_version: u32,
    /// The data's media type.
    pub content_type: &'static str,
    /// Whether a stored field that the code lacks is passed over, rather than an error.
    pub ignores_unknown_fields: bool,
}

impl EventType {
    /// Version 1 of a type with JSON data.
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            schema_version: 1,
            content_type: JSON,
            ignores_unknown_fields: false,
        }
    }
}

/// An enum of events, or a struct that is one event. [`derive@crate::Event`] implements it.
///
/// ```
/// use annal::{DomainEvent, Event};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Event, Serialize, Deserialize)]
/// enum AccountEvent {
///     Opened { #[event(tag)] customer: u32 },
///     #[event(name = "Deposited")]
///     PaidIn { cents: i64 },
/// }
///
/// let stored = annal::encode("account-7", &AccountEvent::PaidIn { cents: 250 })?;
/// assert_eq!(stored.event_type, "Deposited");
/// assert_eq!(stored.data.as_bytes(), br#"{"cents":250}"#);
/// assert_eq!(AccountEvent::Opened { customer: 41 }.tags(), ["customer:41"]);
/// # annal::Result::<()>::Ok(())
/// ```
#[diagnostic::on_unimplemented(note = "add `#[derive(annal::Event, Serialize, Deserialize)]`")]
pub trait DomainEvent: Sized + Send + Sync + 'static {
    /// Every type of event that it can be.
    const TYPES: &'static [EventType];

    /// Which of them this one is.
    fn event_type(&self) -> &'static EventType;

    /// Its tags.
    fn tags(&self) -> Vec<String> {
        Vec::new()
    }

    /// Its data. Applications call [`encode`] instead.
    fn to_data(&self) -> Result<Payload>;

    /// The event of type `kind`, which is `TYPES[index]`, that has this data, or why there is
    /// none. Applications call [`decode`] instead.
    fn from_data(index: usize, kind: &EventType, data: &[u8]) -> Result<Self, String>;

    /// Every stored type that it reads, for [`Query::types`](crate::Query::types).
    fn type_names() -> impl Iterator<Item = &'static str> {
        Self::TYPES
            .iter()
            .flat_map(|kind| iter::once(kind.name).chain(kind.aliases.iter().copied()))
    }
}

/// What `event` is stored as in `stream`. An event that could not be read back is an error.
pub fn encode<E: DomainEvent>(stream: impl Into<String>, event: &E) -> Result<NewEvent> {
    encode_and_read_back(stream.into(), event).map(|(stored, _)| stored)
}

/// Also gives the event as every reader will see it, which a skipped field makes different.
pub(crate) fn encode_and_read_back<E: DomainEvent>(
    stream: String,
    event: &E,
) -> Result<(NewEvent, E)> {
    let kind = event.event_type();
    let mut stored = NewEvent::new(stream, kind.name, event.to_data()?);
    stored.schema_version = kind.schema_version;
    stored.content_type = Cow::Borrowed(kind.content_type);
    stored.tags = event.tags();
    match from_parts(kind.name.as_bytes(), kind.schema_version, stored.data.as_bytes()) {
        Ok(read_back) => Ok((stored, read_back)),
        Err(cause) => Err(Error::invalid("data", format!("could not be read back: {cause}"))),
    }
}

/// The typed events that a stored event stands for. Callers must allow for any number of them.
///
/// An unknown type, another schema version, a field that the code lacks and data that does not fit
/// are all [`Error::Unreadable`].
#[inline]
pub fn decode<E: DomainEvent>(event: Event<'_>) -> Result<impl Iterator<Item = E> + Send + use<E>> {
    let envelope = event.envelope();
    let decoded = if event.header().flags.has(Flags::REDACTED) {
        Err("its data was removed".to_owned())
    } else {
        from_parts(envelope.event_type, envelope.schema_version, event.data())
    };
    decoded.map(iter::once).map_err(|cause| Error::Unreadable {
        stream: event.stream().to_owned(),
        version: event.version(),
        cause,
    })
}

#[inline]
fn from_parts<E: DomainEvent>(name: &[u8], schema_version: u32, data: &[u8]) -> Result<E, String> {
    let is_it = |known: &&str| known.as_bytes() == name;
    let mut kinds = E::TYPES.iter().enumerate();
    let Some((index, kind)) =
        kinds.find(|(_, kind)| is_it(&kind.name) || kind.aliases.iter().any(is_it))
    else {
        let name = String::from_utf8_lossy(name);
        return Err(format!("unknown type {name:?}, which {} lacks", type_name::<E>()));
    };
    let (name, known) = (kind.name, kind.schema_version);
    if schema_version != known {
        let age = if schema_version > known { "newer" } else { "older" };
        return Err(format!(
            "{name} has schema version {schema_version}, {age} than the {known} that this build reads"
        ));
    }
    E::from_data(index, kind, data).map_err(|cause| format!("{name}: {cause}"))
}
