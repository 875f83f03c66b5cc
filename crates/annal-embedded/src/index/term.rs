//! What the index is keyed by.

use annal_core::{Event, Flags, TermKind, Uuid};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A term's first byte. The values are part of the index's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Category = b'c' as isize,
    Id = b'i' as isize,
    Key = b'k' as isize,
    Subject = b'p' as isize,
    Stream = b's' as isize,
    Tag = b't' as isize,
    Type = b'y' as isize,
    /// Has no name. Every event in one of Annal's own streams has it.
    System = b'$' as isize,
}

impl From<TermKind> for Kind {
    fn from(kind: TermKind) -> Self {
        match kind {
            TermKind::Stream => Self::Stream,
            TermKind::Category => Self::Category,
            TermKind::Type => Self::Type,
        }
    }
}

/// A term's bytes, its kind and then its name, with the hash that runs' filters use.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    bytes: smallvec::SmallVec<u8, 48>,
    pub hash: u64,
}

impl Term {
    pub fn new(kind: Kind, name: impl AsRef<[u8]>) -> Self {
        let mut bytes = smallvec::SmallVec::new();
        bytes.push(kind as u8);
        bytes.extend_from_slice_copy(name.as_ref());
        Self { hash: xxh3_64(&bytes), bytes }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The kind's byte, and the name.
    pub fn split(&self) -> (u8, &[u8]) {
        self.bytes.split_first().map_or((0, &[]), |(kind, name)| (*kind, name))
    }
}

/// Keys and ids are never listed, and a hit is always compared with the event, so a hash of each
/// serves as its name.
pub(crate) fn key_name(key: &[u8]) -> [u8; 8] {
    xxh3_64(key).to_le_bytes()
}

pub(crate) fn id_name(stream: &[u8], id: Uuid) -> [u8; 8] {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64(stream)).to_le_bytes()
}

/// Calls `visit` with each of the event's terms. One may come twice.
#[inline]
pub(crate) fn each_term(event: Event<'_>, mut visit: impl FnMut(Kind, &[u8])) {
    let envelope = event.envelope();
    let stream = envelope.stream;
    visit(Kind::Stream, stream);
    visit(Kind::Category, stream.split(|&byte| byte == b'-').next().unwrap_or(stream));
    visit(Kind::Type, envelope.event_type);
    envelope.tags().for_each(|tag| visit(Kind::Tag, tag));
    envelope.personal().for_each(|(_, subject)| visit(Kind::Subject, subject.as_bytes()));
    if let Some((key, _)) = envelope.key {
        visit(Kind::Key, &key_name(key));
    }
    if let Some(id) = envelope.id {
        visit(Kind::Id, &id_name(stream, id));
    }
    if event.header().flags.has(Flags::SYSTEM) {
        visit(Kind::System, &[]);
    }
}
