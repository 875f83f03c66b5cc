//! ChaCha20-Poly1305 (RFC 8439) with random nonces, for fields, snapshots and wrapped keys.

use annal_core::{Error, Result};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey},
    rand::{SecureRandom, SystemRandom},
};
use zeroize::Zeroizing;

const TAG_BYTES: usize = 16;
/// What encryption adds: a nonce before, and a tag after.
pub(super) const OVERHEAD_BYTES: usize = NONCE_LEN + TAG_BYTES;

pub(super) type NonceBytes = [u8; NONCE_LEN];

/// A key that is ready for use.
#[derive(Clone)]
pub(super) struct Cipher(pub Zeroizing<[u8; 32]>);

impl Cipher {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(|bytes| Self(Zeroizing::new(bytes)))
    }

    /// A key for `purpose` that takes every one of `parts` to work out.
    pub fn joint<'a>(purpose: &str, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key(purpose);
        parts.into_iter().for_each(|part| _ = hasher.update(&*part.0));
        Self(Zeroizing::new(hasher.finalize().into()))
    }

    fn key(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &*self.0).ok().map(LessSafeKey::new)
    }

    /// Adds `plain` to `out`, encrypted. It opens only with the same `context`.
    pub fn seal(
        &self,
        nonce: NonceBytes,
        context: &[u8],
        plain: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        out.reserve(plain.len() + OVERHEAD_BYTES);
        out.extend_from_slice(&nonce);
        let start = out.len();
        out.extend_from_slice(plain);
        let (nonce, context) = (Nonce::assume_unique_for_key(nonce), Aad::from(context));
        let tag = (self.key().zip(out.get_mut(start..)))
            .and_then(|(key, text)| key.seal_in_place_separate_tag(nonce, context, text).ok())
            .ok_or_else(|| Error::invalid("personal", "could not be encrypted"))?;
        out.extend_from_slice(tag.as_ref());
        Ok(())
    }

    /// Decrypts in place what [`Self::seal`] wrote, unless it was changed or this is another key.
    pub fn open<'a>(&self, context: &[u8], sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (nonce, rest) = sealed.split_first_chunk_mut()?;
        let (text, tag) = rest.split_last_chunk_mut::<TAG_BYTES>()?;
        let (nonce, tag) = (Nonce::assume_unique_for_key(*nonce), Tag::from(*tag));
        let opened =
            self.key()?.open_in_place_separate_tag(nonce, Aad::from(context), tag, text, 0..);
        opened.ok().map(|plain| &*plain)
    }
}

pub(super) fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    fill(&mut bytes).map(|()| bytes)
}

/// Asks the system once for all of them.
pub(super) fn nonces(count: usize) -> Result<Vec<NonceBytes>> {
    let mut nonces = vec![NonceBytes::default(); count];
    fill(nonces.as_flattened_mut()).map(|()| nonces)
}

fn fill(bytes: &mut [u8]) -> Result<()> {
    SystemRandom::new()
        .fill(bytes)
        .map_err(|_| Error::unavailable("the system gave no random bytes"))
}
