//! A signed statement of what the log held.

use annal_core::{Error, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::{FORMAT, Hash, PublicKey, SigningKey};
use crate::formats;

/// Keeps a seal's signature from meaning anything else that the key may sign.
const CONTEXT: &[u8] = b"annal seal";

/// A signed digest of a log's first events. Keep it away from the store, as its JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seal {
    format: u32,
    /// How many events it covers: those at positions 1 to this.
    pub size: u64,
    /// The root of their tree.
    pub root: Hash,
    /// When it was made, by the store's clock.
    pub sealed_at: Timestamp,
    /// Whose key signed it. This proves nothing until it is compared with a key known beforehand.
    pub public_key: PublicKey,
    #[serde(with = "hex")]
    signature: [u8; 64],
}

impl Seal {
    pub(super) fn sign(size: u64, root: Hash, sealed_at: Timestamp, key: &SigningKey) -> Self {
        let public_key = key.public_key();
        let draft = Self { format: FORMAT, size, root, sealed_at, public_key, signature: [0; 64] };
        Self { signature: key.sign(&draft.message()), ..draft }
    }

    /// Reads a seal, without checking it.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        formats::parse("seal", json, FORMAT)
    }

    /// Fails unless the holder of the `trusted` key made this seal, as it stands.
    pub fn verify(&self, trusted: &PublicKey) -> Result<()> {
        formats::check("seal", self.format, FORMAT)?;
        if self.public_key != *trusted {
            let message = format!("carries the key {}, not {trusted}", self.public_key);
            return Err(Error::invalid("seal", message));
        }
        if !trusted.has_signed(&self.message(), &self.signature) {
            return Err(Error::invalid("seal", "does not match its signature, so it was altered"));
        }
        Ok(())
    }

    fn message(&self) -> Vec<u8> {
        let (size, time) = (self.size.to_be_bytes(), self.sealed_at.micros().to_be_bytes());
        [CONTEXT, &[FORMAT as u8], &size, &self.root.0, &time].concat()
    }
}
