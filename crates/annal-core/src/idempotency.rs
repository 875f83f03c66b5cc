//! Recognising a request that was sent before.

use std::fmt;

use uuid::Uuid;

use crate::{
    Append, Batch, Envelope, Error, NewEvent, Problem, Receipt, Result,
    bytes::{put_field, put_varint},
    json,
};

/// A digest of a request: the first half of its BLAKE3 hash. Stored, so its input never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 16]);

impl Fingerprint {
    /// The fingerprint of any request, given as its parts.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut request = vec![b'P'];
        parts.iter().for_each(|part| put_field(&mut request, part));
        Self::finish(blake3::hash(&request))
    }

    /// The fingerprint of events as their writer gave them. Personal values are left out, so that
    /// it is the same before and after encryption, and betrays nothing after erasure.
    pub fn of_events<'a>(events: impl IntoIterator<Item = &'a NewEvent>) -> Self {
        let mut hasher = blake3::Hasher::new();
        let (mut request, mut envelope) = (Vec::with_capacity(512), Vec::with_capacity(128));
        request.push(b'E');
        for event in events {
            envelope.clear();
            Envelope::pack(event, None, &mut envelope);
            put_field(&mut request, &envelope);
            put_impersonal_data(&mut request, event);
            // BLAKE3 is several times quicker on long inputs.
            if request.len() >= 64 << 10 {
                hasher.update(&request);
                request.clear();
            }
        }
        Self::finish(hasher.update(&request).finalize())
    }

    fn finish(hash: blake3::Hash) -> Self {
        Self(hash.as_bytes().first_chunk().copied().unwrap_or_default())
    }
}

fn put_impersonal_data(request: &mut Vec<u8>, event: &NewEvent) {
    let data = event.data.as_bytes();
    let pointers: Vec<_> = event.personal.iter().map(|field| field.pointer.as_str()).collect();
    let mut locator = json::Locator::default();
    let hidden = if pointers.is_empty() { &[] } else { locator.find(data, &pointers) };
    put_varint(request, hidden.len() as u64);
    let mut next = 0;
    for (_, range) in hidden {
        put_field(request, data.get(next..range.start).unwrap_or_default());
        next = range.end;
    }
    put_field(request, data.get(next..).unwrap_or_default());
}

/// A caller's name for one request, with the fingerprint of that request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdempotencyKey {
    /// The name. It is store-wide and never expires.
    pub key: String,
    /// What was asked under that name.
    pub fingerprint: Fingerprint,
}

impl IdempotencyKey {
    /// The answer to a request whose key is already held by the append `earlier`.
    pub fn answer(&self, earlier: &Batch) -> Result<Receipt> {
        if earlier.last().and_then(|last| last.key()).as_ref() == Some(self) {
            return Ok(Receipt::of_duplicate(earlier));
        }
        Err(reused("key", format_args!("{:?}", self.key), earlier))
    }

    /// Where the append ends that holds the key, if `error` is [`Self::answer`]'s.
    pub fn reused_at(error: &Error) -> Option<u64> {
        let Error::Invalid { problem: Problem::Reused, message, .. } = error else { return None };
        message.rsplit_once(' ')?.1.parse().ok()
    }
}

impl Append {
    /// The answer to this append when its event `id` is already in its stream, stored by the append
    /// `earlier`: the first receipt if the two are the same request, and otherwise an error.
    pub fn answer_known_id(&self, id: Uuid, earlier: &Batch) -> Result<Receipt> {
        let first: Vec<_> = earlier.iter().map(|event| event.to_stored().given).collect();
        if Fingerprint::of_events(&first) == Fingerprint::of_events(&self.events) {
            return Ok(Receipt::of_duplicate(earlier));
        }
        Err(reused("id", id, earlier))
    }
}

fn reused(field: &str, value: impl fmt::Display, earlier: &Batch) -> Error {
    let position = earlier.last().map_or(0, |last| last.position());
    let message = format!("{value} was already used for another request, at position {position}");
    Error::problem(Problem::Reused, field, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PersonalField;

    #[test]
    fn personal_values_do_not_count_and_all_else_does() {
        let fingerprint = |data: &str| {
            let mut event = NewEvent::new("customer-41", "Named", data);
            event.personal.push(PersonalField { pointer: "/name".into(), subject: "41".into() });
            Fingerprint::of_events([&event])
        };
        let plain = fingerprint(r#"{"name":"Ann","plan":1}"#);
        assert_eq!(plain, fingerprint(r#"{"name":{"cipher":"xyz"},"plan":1}"#));
        assert_ne!(plain, fingerprint(r#"{"name":"Ann","plan":2}"#));
    }
}
