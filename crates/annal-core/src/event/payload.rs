use std::fmt;

use serde::Serialize;

use crate::{Error, Result, json};

/// An event's data or metadata: any bytes, and whether they are JSON.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Payload {
    bytes: Vec<u8>,
    is_json: bool,
}

impl Payload {
    /// Takes bytes as they are.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { is_json: !bytes.is_empty() && json::check("", &bytes).is_ok(), bytes }
    }

    /// Writes a value as JSON.
    pub fn json(value: &impl Serialize) -> Result<Self> {
        let bytes = serde_json::to_vec(value).map_err(|cause| Error::invalid("data", cause))?;
        json::check_depth("data", &bytes)?;
        Ok(Self { bytes, is_json: true })
    }

    pub(super) fn already_checked(bytes: &[u8], is_json: bool) -> Self {
        Self { bytes: bytes.to_vec(), is_json }
    }

    /// The bytes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the bytes are one JSON value, within the nesting limit.
    #[inline]
    pub fn is_json(&self) -> bool {
        self.is_json
    }
}

impl<T: Into<Vec<u8>>> From<T> for Payload {
    fn from(bytes: T) -> Self {
        Self::new(bytes)
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "b\"{}\"", self.bytes.escape_ascii())
    }
}
