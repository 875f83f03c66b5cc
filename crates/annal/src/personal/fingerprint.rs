//! The fingerprints of commands that store personal data.
//!
//! A command's request may hold a personal value, and its plain hash would let anyone test guesses
//! for ever. So the hash is keyed with the keys of the append's subjects.

use std::collections::BTreeMap;

use annal_core::{Append, Batch, Error, Fingerprint, IdempotencyKey, Query, Read, Receipt, Result};

use super::{
    cipher::Cipher,
    fields,
    keyring::{Need, Rings},
};
use crate::Store;

/// `None` if a key is destroyed.
fn keyed(plain: Fingerprint, needs: &[(&str, Need)], rings: &Rings) -> Option<Fingerprint> {
    let by_subject: BTreeMap<_, _> = needs.iter().copied().collect();
    let cipher = |(subject, need): (&str, Need)| rings.get(subject)?.cipher(need);
    let parts: Vec<_> = by_subject.into_iter().map(cipher).collect::<Option<_>>()?;
    let key = Cipher::joint("Annal command fingerprint key, format 1", parts);
    blake3::keyed_hash(&key.0, &plain.0).as_bytes().first_chunk().copied().map(Fingerprint)
}

pub(super) fn hide(append: &mut Append, rings: &Rings) -> Result<()> {
    let fields = append.events.iter().flat_map(|event| &event.personal);
    let needs: Vec<_> = fields.map(|field| (&*field.subject, Need::Current)).collect();
    if let Some(key) = append.key.as_mut().filter(|_| !needs.is_empty()) {
        key.fingerprint = keyed(key.fingerprint, &needs, rings)
            .ok_or_else(|| Error::unavailable("a subject was given no key"))?;
    }
    Ok(())
}

/// The first receipt, if `error` only seems to say that `key` was used for another request. A
/// retry that is now refused, or decided otherwise, cannot know which keys to hash with.
///
/// After an erasure the requests cannot be compared, and any for the same `streams` is a retry.
pub(crate) async fn recognise_retry(
    store: &Store,
    error: Error,
    key: Option<IdempotencyKey>,
    streams: &[&str],
) -> Result<Receipt> {
    let (Some(key), Some(position)) = (key, IdempotencyKey::reused_at(&error)) else {
        return Err(error);
    };
    let all = Read::new(Query::all().with_system());
    let page = store.backend().read(&Read { before: position + 1, backwards: true, ..all }).await?;
    let Some(last) = page.events.get(0) else { return Err(error) };
    let own = page.events.iter().rev().filter(|event| event.header().mark == last.header().mark);
    let earlier: Batch = own.collect();
    let (values, _) = fields::gather(&earlier)?;
    let needs: Vec<_> = values.iter().map(|value| (value.subject, Need::Key(value.key))).collect();
    let Some(stored) = last.key().filter(|stored| stored.key == key.key && !needs.is_empty())
    else {
        return Err(error);
    };
    let rings = store.vault().rings(store, Some(page.head), &needs).await?;
    let is_retry = match keyed(key.fingerprint, &needs, &rings) {
        Some(fingerprint) => fingerprint == stored.fingerprint,
        None => earlier.iter().all(|event| streams.contains(&event.stream())),
    };
    if is_retry { Ok(Receipt::of_duplicate(&earlier)) } else { Err(error) }
}
