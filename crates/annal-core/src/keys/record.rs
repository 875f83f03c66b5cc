//! A subject's keys, as they are stored, exported and backed up.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const FORMAT: u32 = 1;

/// Names one key. It is random, so that another store's key or tombstone never passes for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(pub u64);

/// A key's bytes, which may be wrapped by a master key. Only `annal` looks inside.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub Vec<u8>);

/// One key, or its tombstone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// Its name, which each value encrypted under it carries.
    pub id: KeyId,
    /// Rises whenever it is wrapped anew.
    pub rotation: u32,
    /// `None` once it is destroyed. The field must be there: a lost one is no tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    pub secret: Option<Secret>,
}

/// Every key that a subject has had, oldest first. As JSON it is one line of a file of keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubjectKeys {
    format: Format,
    /// Whose they are. The record with [`Self::MASTER`] is no person's.
    pub subject: String,
    /// The keys.
    pub keys: Vec<Key>,
}

impl SubjectKeys {
    /// The subject of the record that says which master key is in use, and holds nothing secret.
    pub const MASTER: &str = "";

    /// A record of these keys.
    pub fn new(subject: impl Into<String>, keys: impl IntoIterator<Item = Key>) -> Self {
        Self { format: Format, subject: subject.into(), keys: keys.into_iter().collect() }
    }

    /// The key to encrypt with, unless all are destroyed.
    pub fn current(&self) -> Option<&Key> {
        self.keys.iter().rfind(|key| key.secret.is_some())
    }

    /// Takes in what `other` knows. A tombstone outlasts a key, and a later wrapping an earlier.
    pub(super) fn merge(&mut self, other: &Self) {
        let rank = |key: &Key| (key.secret.is_none(), key.rotation);
        for theirs in &other.keys {
            match self.keys.iter_mut().find(|ours| ours.id == theirs.id) {
                Some(ours) if rank(theirs) > rank(ours) => ours.clone_from(theirs),
                Some(_) => {}
                None => self.keys.push(theirs.clone()),
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Format;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        FORMAT
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(found: u32) -> Result<Self, String> {
        (found == FORMAT).then_some(Self).ok_or_else(|| {
            format!("the keys are in format {found}, and this program knows format {FORMAT}")
        })
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl Serialize for KeyId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for KeyId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        u64::from_str_radix(&text, 16).map(Self).map_err(de::Error::custom)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
