//! Personal values in typed events.

use std::{any::type_name, cell::Cell, fmt};

use annal_core::{Error, NewEvent, Payload, Result};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
    ser::SerializeMap,
};
use serde_json::value::RawValue;

use crate::DomainEvent;

thread_local! {
    /// How many known values have been serialised, not counting those inside another.
    static WRITTEN: Cell<usize> = const { Cell::new(0) };
    /// Whether one was read that could hold fields.
    static READ_FIELDS: Cell<bool> = const { Cell::new(false) };
}

/// A value that belongs to a person, and so may have been erased.
///
/// In an event, mark its field with `#[event(personal = "customer-{id}")]`. State and rows may hold
/// it as they do any value. Its JSON is that of `T`, or `{"$forgotten":true}`. Its `Debug` form
/// leaves the value out, so that it stays out of logs. For the same reason it has no `Display`:
/// take the value from [`Self::known`].
///
/// It is read as raw JSON, so it cannot be inside `#[serde(flatten)]`, `tag` or `untagged`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Personal<T> {
    /// The value.
    Known(T),
    /// Its subject was forgotten.
    #[default]
    Forgotten,
}

impl<T> Personal<T> {
    /// The value, unless it is forgotten.
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Forgotten => None,
        }
    }
}

impl<T> From<T> for Personal<T> {
    fn from(value: T) -> Self {
        Self::Known(value)
    }
}

impl From<&str> for Personal<String> {
    fn from(value: &str) -> Self {
        Self::Known(value.to_owned())
    }
}

impl<T> fmt::Debug for Personal<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.known().is_some() { "Known(..)" } else { "Forgotten" })
    }
}

impl<T: Serialize> Serialize for Personal<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self::Known(value) = self else {
            let mut map = serializer.serialize_map(Some(1))?;
            map.serialize_entry("$forgotten", &true)?;
            return map.end();
        };
        let before = WRITTEN.get();
        value.serialize(serializer).inspect(|_| WRITTEN.set(before.wrapping_add(1)))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Marker {
    #[serde(rename = "$forgotten")]
    forgotten: bool,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Personal<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let text = raw.get();
        if text.starts_with('{') && serde_json::from_str(text).is_ok_and(|it: Marker| it.forgotten)
        {
            return Ok(Self::Forgotten);
        }
        if text.starts_with(['{', '[']) {
            READ_FIELDS.set(true);
        }
        // The cause would quote the value.
        serde_json::from_str(text).map(Self::Known).map_err(|_| {
            de::Error::custom(format_args!("a personal value is no {}", type_name::<T>()))
        })
    }
}

#[cfg(feature = "json-schema")]
impl<T: schemars::JsonSchema> schemars::JsonSchema for Personal<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("Personal_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let known = generator.subschema_for::<T>();
        schemars::json_schema!({"anyOf": [known, {"const": {"$forgotten": true}}]})
    }
}

/// Whether decoding on this thread has, since this was last asked, read a personal value in which
/// it would not have noticed an unknown field.
#[inline]
pub(crate) fn may_have_dropped() -> bool {
    READ_FIELDS.replace(false)
}

/// What a field marked `personal` can be. The derive calls this; it is not for applications.
#[diagnostic::on_unimplemented(
    message = "a personal field is a `Personal<T>` or an `Option<Personal<T>>`, not `{Self}`"
)]
pub trait PersonalValue {
    /// Whether there is anything to encrypt.
    fn is_known(&self) -> bool;
}

impl<T> PersonalValue for Personal<T> {
    fn is_known(&self) -> bool {
        self.known().is_some()
    }
}

impl<T> PersonalValue for Option<Personal<T>> {
    fn is_known(&self) -> bool {
        self.as_ref().is_some_and(Personal::is_known)
    }
}

/// An event's data in `stream`, with its personal fields marked.
#[inline]
pub(crate) fn marked<E: DomainEvent>(stream: String, event: &E) -> Result<NewEvent> {
    let before = WRITTEN.get();
    let data: Payload = event.to_data()?;
    let written = WRITTEN.get().wrapping_sub(before);
    let personal = event.personal(&stream);
    if written > personal.len() {
        let message = "holds a `Personal` value outside any field marked `#[event(personal)]`";
        return Err(Error::invalid("data", message));
    }
    let mut new = NewEvent::new(stream, event.event_type().name, data);
    new.personal = personal
        .into_iter()
        .map(|(pointer, subject)| annal_core::PersonalField { pointer, subject })
        .collect();
    Ok(new)
}
