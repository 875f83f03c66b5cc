//! The proof that one event is in a sealed history, and its verifier, which needs no store.

use annal_core::{
    Batch, Error, Event, Fingerprint, Flags, Header, IdempotencyKey, Mark, NewEvent, PersonalField,
    Result, Timestamp, Uuid,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{FORMAT, Hash, PublicKey, Seal, leaf::Leaves, tree};
use crate::formats;

/// An event, a seal, and the hashes that lead from the one to the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub(super) format: u32,
    /// The event, which means nothing until [`Self::verify`] has passed.
    pub event: ProvenEvent,
    /// Its siblings in the tree, from the leaf upwards.
    pub path: Vec<Hash>,
    /// The seal that it leads to.
    pub seal: Seal,
}

/// All that a leaf holds of a stored event. Personal fields are as stored: encrypted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProvenEvent {
    /// Its place in the log.
    pub position: u64,
    /// Its stream.
    pub stream: String,
    /// Its place in the stream.
    pub version: u64,
    /// Its id.
    pub id: Uuid,
    /// What happened.
    #[serde(rename = "type")]
    pub event_type: String,
    /// Which shape the data has.
    pub schema_version: u32,
    /// Its tags.
    pub tags: Vec<String>,
    /// When the store accepted it.
    pub recorded_at: Timestamp,
    /// When it happened.
    pub occurred_at: Timestamp,
    /// The data's media type.
    pub content_type: String,
    /// Its metadata.
    pub metadata: Content,
    /// Its data.
    pub data: Content,
    /// Each personal field's pointer and subject.
    pub personal: Vec<(String, String)>,
    mark: Mark,
    flags: u8,
    key: Option<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    name: String,
    #[serde(with = "hex")]
    fingerprint: [u8; 16],
}

/// Data or metadata, in a form that keeps its bytes however the proof's JSON is reformatted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// Bytes that are UTF-8.
    Text(String),
    /// Any other bytes.
    Base64(String),
    /// Only the hash of the bytes.
    Sha256(Hash),
}

impl Proof {
    /// Reads a proof, without checking it.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        formats::parse("proof", json, FORMAT)
    }

    /// Gives the event if the holder of the `trusted` key sealed a history that has it.
    pub fn verify(&self, trusted: &PublicKey) -> Result<&ProvenEvent> {
        formats::check("proof", self.format, FORMAT)?;
        self.seal.verify(trusted)?;
        let (position, size) = (self.event.position, self.seal.size);
        let leaf = self.event.leaf().map_err(|error| error.within("proof.event"))?;
        let root = tree::root_from_path(position.wrapping_sub(1), size, leaf, &self.path);
        if root != Some(self.seal.root) {
            let message =
                format!("does not show that this event was sealed at position {position}");
            return Err(Error::invalid("proof", message));
        }
        Ok(&self.event)
    }

    /// The same proof with only the hashes of the data and metadata.
    pub fn without_data(mut self) -> Result<Self> {
        for content in [&mut self.event.data, &mut self.event.metadata] {
            *content = Content::Sha256(content.hash()?);
        }
        Ok(self)
    }
}

impl ProvenEvent {
    fn leaf(&self) -> Result<Hash> {
        let personal = self.personal.iter().cloned();
        let given = NewEvent {
            schema_version: self.schema_version,
            id: Some(self.id),
            tags: self.tags.clone(),
            content_type: self.content_type.clone().into(),
            occurred_at: Some(self.occurred_at),
            personal: personal
                .map(|(pointer, subject)| PersonalField { pointer, subject })
                .collect(),
            ..NewEvent::new(&self.stream, self.event_type.clone(), "")
        };
        // Only names that a store would take come out of a batch as they went in.
        given.check()?;
        let key = self.key.as_ref().map(|key| IdempotencyKey {
            key: key.name.clone(),
            fingerprint: Fingerprint(key.fingerprint),
        });
        let Self { position, version, recorded_at, mark, flags, .. } = *self;
        let header = Header { position, version, recorded_at, mark, flags: Flags(flags) };
        let mut batch = Batch::default();
        batch.push_new(header, &given, key.as_ref());
        let event = batch.last().ok_or_else(|| Error::invalid("event", "cannot be encoded"))?;
        Ok(Leaves::new().hash_with(event, self.metadata.hash()?, self.data.hash()?))
    }
}

impl From<Event<'_>> for ProvenEvent {
    fn from(event: Event<'_>) -> Self {
        Self {
            position: event.position(),
            stream: event.stream().to_owned(),
            version: event.version(),
            id: event.id(),
            event_type: event.event_type().to_owned(),
            schema_version: event.schema_version(),
            tags: event.tags().map(str::to_owned).collect(),
            recorded_at: event.recorded_at(),
            occurred_at: event.occurred_at(),
            content_type: event.content_type().to_owned(),
            metadata: Content::of(event.metadata()),
            data: Content::of(event.data()),
            personal: event.personal().map(|field| (field.0.into(), field.1.into())).collect(),
            mark: event.header().mark,
            flags: event.header().flags.0,
            key: event.key().map(|key| Key { name: key.key, fingerprint: key.fingerprint.0 }),
        }
    }
}

impl Content {
    fn of(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.to_owned()),
            Err(_) => Self::Base64(BASE64_STANDARD.encode(bytes)),
        }
    }

    fn hash(&self) -> Result<Hash> {
        match self {
            Self::Text(text) => Ok(Hash::of(text.as_bytes())),
            Self::Base64(text) => match BASE64_STANDARD.decode(text) {
                Ok(bytes) => Ok(Hash::of(&bytes)),
                Err(cause) => Err(Error::invalid("base64", cause)),
            },
            Self::Sha256(hash) => Ok(*hash),
        }
    }
}
