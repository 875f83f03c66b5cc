//! The circumstances of an event.

use std::collections::BTreeMap;

use annal_core::{Error, Event, Payload, Result};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

const CORRELATION_ID: &str = "correlation_id";
const CAUSATION_ID: &str = "causation_id";

/// An event's metadata as a JSON object: the ids that link it to others, and the application's
/// own fields.
///
/// ```
/// let metadata = annal::Metadata::default().correlated("request-91").with("user", "ann")?;
/// assert_eq!(metadata.correlation_id().as_deref(), Some("request-91"));
/// assert_eq!(metadata.get::<String>("user").as_deref(), Some("ann"));
/// # annal::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Metadata(BTreeMap<String, Box<RawValue>>);

impl Metadata {
    /// The metadata of a stored event. Empty if that is not a JSON object.
    pub fn of(event: Event<'_>) -> Self {
        Self(serde_json::from_slice(event.metadata()).unwrap_or_default())
    }

    /// The metadata for what follows from `event`: caused by it, and in its conversation. An event
    /// with no correlation id begins a conversation under its own id.
    pub fn following(event: Event<'_>) -> Self {
        let id = event.id().to_string();
        let conversation = Self::of(event).correlation_id();
        Self::default().correlated(conversation.as_ref().unwrap_or(&id)).caused_by(&id)
    }

    /// Sets the id that everything in one conversation shares.
    #[must_use]
    pub fn correlated(self, correlation_id: &str) -> Self {
        self.with_text(CORRELATION_ID, correlation_id)
    }

    /// Sets the id of the message that led to this one.
    #[must_use]
    pub fn caused_by(self, causation_id: &str) -> Self {
        self.with_text(CAUSATION_ID, causation_id)
    }

    /// Sets a field of the application's own.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Result<Self> {
        let invalid = |cause| Error::invalid(name, cause).within("metadata");
        self.0.insert(name.to_owned(), to_raw_value(&value).map_err(invalid)?);
        Ok(self)
    }

    fn with_text(mut self, name: &str, text: &str) -> Self {
        self.0.extend(to_raw_value(text).map(|value| (name.to_owned(), value)));
        self
    }

    /// The id that everything in its conversation shares.
    pub fn correlation_id(&self) -> Option<String> {
        self.get(CORRELATION_ID)
    }

    /// The id of the message that led to it.
    pub fn causation_id(&self) -> Option<String> {
        self.get(CAUSATION_ID)
    }

    /// A field, if it is there and is a `T`.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// What is stored, for [`NewEvent::metadata`](crate::NewEvent::metadata).
    pub fn to_payload(&self) -> Result<Payload> {
        if self.0.is_empty() { Ok(Payload::default()) } else { Payload::json(&self.0) }
    }
}
