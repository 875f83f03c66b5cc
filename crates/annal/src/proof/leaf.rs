//! The canonical form of a stored event. `docs/seals.md` gives it byte by byte, and seals that
//! were made long ago depend on it, so it never changes within a format.

use annal_core::Event;

use super::{FORMAT, Hash, tree::LEAF_PREFIX};

/// Hashes leaves, reusing its memory.
pub(super) struct Leaves {
    bytes: Vec<u8>,
    /// Many events have no metadata.
    hash_of_nothing: Hash,
}

impl Leaves {
    pub fn new() -> Self {
        Self { bytes: Vec::with_capacity(256), hash_of_nothing: Hash::of(&[]) }
    }

    pub fn hash(&mut self, event: Event<'_>) -> Hash {
        let metadata = match event.metadata() {
            [] => self.hash_of_nothing,
            metadata => Hash::of(metadata),
        };
        self.hash_with(event, metadata, Hash::of(event.data()))
    }

    /// The leaf's hash, given the hashes of the event's metadata and data.
    pub fn hash_with(&mut self, event: Event<'_>, metadata: Hash, data: Hash) -> Hash {
        let (header, envelope, out) = (event.header(), event.envelope(), &mut self.bytes);
        let id = envelope.id.unwrap_or(header.mark.event_id(header.recorded_at, header.position));
        let occurred_at = envelope.occurred_at.unwrap_or(header.recorded_at);
        out.clear();
        out.extend_from_slice(&[LEAF_PREFIX, FORMAT as u8, header.flags.0]);
        out.extend_from_slice(&header.position.to_be_bytes());
        out.extend_from_slice(&header.version.to_be_bytes());
        out.extend_from_slice(&header.mark.0.to_be_bytes());
        out.extend_from_slice(&header.recorded_at.micros().to_be_bytes());
        out.extend_from_slice(&occurred_at.micros().to_be_bytes());
        out.extend_from_slice(id.as_bytes());
        out.extend_from_slice(&envelope.schema_version.to_be_bytes());
        out.extend_from_slice(&metadata.0);
        out.extend_from_slice(&data.0);
        put_text(out, envelope.stream);
        put_text(out, envelope.event_type);
        put_text(out, envelope.content_type);
        put_count(out, envelope.tags().count());
        envelope.tags().for_each(|tag| put_text(out, tag));
        put_count(out, envelope.personal().count());
        for (pointer, subject) in envelope.personal() {
            put_text(out, pointer.as_bytes());
            put_text(out, subject.as_bytes());
        }
        put_count(out, envelope.key.iter().count());
        if let Some((key, fingerprint)) = envelope.key {
            put_text(out, key);
            out.extend_from_slice(&fingerprint.0);
        }
        Hash::of(out)
    }
}

#[inline]
fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    put_count(out, text.len());
    out.extend_from_slice(text);
}

/// Four bytes, so that not even a name that was edited past its limit can wrap around.
#[inline]
fn put_count(out: &mut Vec<u8>, count: usize) {
    out.extend_from_slice(&(count as u32).to_be_bytes());
}
