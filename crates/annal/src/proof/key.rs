//! The Ed25519 keys that make and check seals.

use std::{fmt, path::Path, str::FromStr};

use annal_core::{Error, Result};
use ed25519_dalek::{
    Signature, Signer, VerifyingKey,
    pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes, spki::der::pem::LineEnding},
};
use serde::{Deserialize, Serialize};

use crate::files;

/// The secret that signs seals. Keep it where those who can change the store cannot read it.
pub struct SigningKey(ed25519_dalek::SigningKey);

impl SigningKey {
    /// A new key.
    pub fn generate() -> Result<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(Error::unavailable)?;
        Ok(Self(secret.into()))
    }

    /// Reads unencrypted PKCS #8, as [`Self::save`] and `openssl genpkey -algorithm ed25519` write it.
    pub fn from_pem(pem: &str) -> Result<Self> {
        ed25519_dalek::SigningKey::from_pkcs8_pem(pem.trim()).map(Self).map_err(|cause| {
            let message = format!("is not an unencrypted Ed25519 private key in PEM: {cause}");
            Error::invalid("signing key", message)
        })
    }

    /// Writes the key to a new file that only its owner can read. It never replaces a file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        // With the public half it would be a later form of PKCS #8, which fewer tools read.
        let secret = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        let pem = secret.to_pkcs8_pem(LineEnding::LF).map_err(Error::unavailable)?;
        files::write_new(path, pem.as_bytes()).map_err(|cause| {
            Error::invalid("signing key", format!("cannot create {}: {cause}", path.display()))
        })
    }

    /// What auditors need in order to check this key's seals.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(super) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the signing key of {}", self.public_key())
    }
}

/// The public half of a [`SigningKey`]. As text, it is 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "hex")] [u8; 32]);

impl PublicKey {
    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        let signature = Signature::from_bytes(signature);
        VerifyingKey::from_bytes(&self.0)
            .is_ok_and(|key| key.verify_strict(message, &signature).is_ok())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |_| Error::invalid("public key", "is not 64 hexadecimal digits");
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(invalid)
    }
}
