use std::{borrow::Cow, fmt};

use uuid::Uuid;

use super::{JSON, Payload, claims_json};
use crate::{Error, Result, Timestamp, json, limits};

/// A part of an event's data that belongs to a person, and is stored encrypted under their key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersonalField {
    /// Where it is in the data, as a JSON pointer such as `/name`.
    pub pointer: String,
    /// Whose it is.
    pub subject: String,
}

/// An event as its writer gives it.
#[derive(Clone, PartialEq, Eq)]
pub struct NewEvent {
    /// The stream to add it to.
    pub stream: String,
    /// What happened.
    pub event_type: Cow<'static, str>,
    /// Which shape the data has, from 1.
    pub schema_version: u32,
    /// Its id. The store makes one if there is none.
    pub id: Option<Uuid>,
    /// Labels for conditions and reads across streams.
    pub tags: Vec<String>,
    /// The media type of the data.
    pub content_type: Cow<'static, str>,
    /// The facts, returned exactly as given.
    pub data: Payload,
    /// The circumstances: empty, or normally a JSON object.
    pub metadata: Payload,
    /// When it happened in the business, if that is not now.
    pub occurred_at: Option<Timestamp>,
    /// The parts of the data that are personal.
    pub personal: Vec<PersonalField>,
}

impl fmt::Debug for NewEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Logs are out of an erasure's reach.
        let data: &dyn fmt::Debug =
            if self.personal.is_empty() { &self.data } else { &"(personal)" };
        (formatter.debug_struct("NewEvent"))
            .field("stream", &self.stream)
            .field("event_type", &self.event_type)
            .field("schema_version", &self.schema_version)
            .field("id", &self.id)
            .field("tags", &self.tags)
            .field("content_type", &self.content_type)
            .field("data", data)
            .field("metadata", &self.metadata)
            .field("occurred_at", &self.occurred_at)
            .field("personal", &self.personal)
            .finish()
    }
}

impl NewEvent {
    /// An event with JSON data.
    pub fn new(
        stream: impl Into<String>,
        event_type: impl Into<Cow<'static, str>>,
        data: impl Into<Payload>,
    ) -> Self {
        Self {
            stream: stream.into(),
            event_type: event_type.into(),
            schema_version: 1,
            id: None,
            tags: Vec::new(),
            content_type: Cow::Borrowed(JSON),
            data: data.into(),
            metadata: Payload::default(),
            occurred_at: None,
            personal: Vec::new(),
        }
    }

    /// Adds a tag.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Gives the event an id, which then acts as an idempotency key within its stream.
    #[must_use]
    pub fn id(mut self, id: Uuid) -> Self {
        self.id = Some(id);
        self
    }

    /// Sets the metadata.
    #[must_use]
    pub fn metadata(mut self, metadata: impl Into<Payload>) -> Self {
        self.metadata = metadata.into();
        self
    }

    /// Says that the data is of another media type than JSON.
    #[must_use]
    pub fn content_type(mut self, content_type: impl Into<Cow<'static, str>>) -> Self {
        self.content_type = content_type.into();
        self
    }

    /// Marks the value at a JSON `pointer`, such as `/name`, as personal data of `subject`.
    #[must_use]
    pub fn personal(mut self, pointer: impl Into<String>, subject: impl Into<String>) -> Self {
        self.personal.push(PersonalField { pointer: pointer.into(), subject: subject.into() });
        self
    }

    /// Says when it happened.
    #[must_use]
    pub fn occurred_at(mut self, time: Timestamp) -> Self {
        self.occurred_at = Some(time);
        self
    }

    /// The bytes that count against [`limits::EVENT_BYTES`].
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.data.as_bytes().len() + self.metadata.as_bytes().len()
    }

    pub(crate) fn name_bytes(&self) -> usize {
        let tags = self.tags.iter().map(String::len);
        let personal = self.personal.iter().map(|field| field.pointer.len() + field.subject.len());
        let listed: usize = tags.chain(personal).sum();
        self.stream.len() + self.event_type.len() + self.content_type.len() + listed
    }

    /// Refuses an event that no backend would store.
    pub fn check(&self) -> Result<()> {
        limits::check_name("stream", &self.stream)?;
        limits::check_name("type", &self.event_type)?;
        limits::check_name("content_type", &self.content_type)?;
        limits::check("data", self.size_bytes(), limits::EVENT_BYTES, "bytes with the metadata")?;
        limits::check("tags", self.tags.len(), limits::EVENT_TAGS, "tags")?;
        limits::check("personal", self.personal.len(), limits::PERSONAL_FIELDS, "fields")?;
        if self.schema_version == 0 {
            return Err(Error::invalid("schema_version", "counts from 1"));
        }
        for tag in &self.tags {
            limits::check_name("tags", tag)?;
        }
        for field in &self.personal {
            limits::check("personal", field.pointer.len(), limits::NAME_BYTES, "bytes")?;
            limits::check_name("personal", &field.subject)?;
        }
        Ok(())
    }

    /// Whether the content type says that the data is JSON.
    pub fn claims_json(&self) -> bool {
        claims_json(&self.content_type)
    }

    /// Refuses data that claims to be JSON and is not. Backends store it all the same, because
    /// other protocols' clients send it; Annal's own interfaces call this first.
    pub fn check_json(&self) -> Result<()> {
        if !self.data.is_json() && self.claims_json() {
            json::check("data", self.data.as_bytes())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Append;

    #[test]
    fn debug_shows_data_unless_some_of_it_is_personal() {
        let event = NewEvent::new("customer-1", "Named", r#"{"name":"Jo"}"#);
        assert!(format!("{event:?}").contains("Jo"));
        let shown = format!("{:?}", Append::from(event.personal("/name", "customer-1")));
        assert!(shown.contains("Named") && !shown.contains("Jo"), "{shown}");
    }
}
