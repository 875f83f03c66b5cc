//! Knowing a command that is sent again, and answering it from the log.

use annal_core::{Append, Error, Fingerprint, IdempotencyKey, Query, Receipt, Result, limits};
use serde::Serialize;

use super::{Boundary, run::Answer};
use crate::Store;

/// Sorts keys, so that a map gives the same text in every process.
pub(super) fn canonical_json(request: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    let text = match serde_json::to_value(request) {
        Ok(mut value) => {
            value.sort_all_objects();
            serde_json::to_vec(&value)
        }
        // `Value` cannot hold an integer of more than 64 bits.
        Err(_) => serde_json::to_vec(request),
    };
    text.map_err(|cause| Error::invalid("request", cause))
}

pub(super) fn idempotency_key(
    key: &str,
    request: &Result<Vec<u8>>,
    streams: &[&str],
) -> Result<IdempotencyKey> {
    limits::check_name("key", key)?;
    let mut parts = vec![request.as_deref().map_err(Error::clone)?];
    parts.extend(streams.iter().map(|stream| stream.as_bytes()));
    Ok(IdempotencyKey { key: key.to_owned(), fingerprint: Fingerprint::of_parts(&parts) })
}

/// The answer to a command whose key is used, which needs no later event of its streams.
pub(super) async fn first_answer<B: Boundary>(
    store: &Store,
    key: Option<IdempotencyKey>,
) -> Option<Answer<B>> {
    match store.backend().append(Append { key, ..Append::default() }).await {
        Ok(receipt) => receipt.duplicate.then_some(Answer::Stored(receipt)),
        Err(error) => IdempotencyKey::reused_at(&error).map(|_| Answer::Failed(error)),
    }
}

/// The events of a stored append, and the state just after them.
pub(super) async fn read_back<B: Boundary>(
    store: &Store,
    boundary: &B,
    receipt: &Receipt,
) -> Result<(B::Events, B::Seen)> {
    let seen = boundary.load(store, receipt.position).await?;
    let before = receipt.position.saturating_sub(receipt.count);
    let reader = store.read(Query::all().with_system()).resume(receipt.checkpoint());
    // A batch never ends inside an append.
    let batch = reader.after(before).before(receipt.position + 1).next().await?.unwrap_or_default();
    Ok((boundary.decode(&batch.iter().collect::<Vec<_>>())?, seen))
}

/// Any other kind of error would tell the caller that nothing was written.
pub(super) fn stored_but_unread(receipt: &Receipt, cause: &Error) -> Error {
    let position = receipt.position;
    Error::outcome_unknown(format!(
        "the command was committed at position {position}, but reading it back failed: {cause}"
    ))
}
