//! Proof that a read saw the right events in the right order.

use std::hash::{DefaultHasher, Hasher};

/// How much of each event's data a digest looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The length, eight bytes of the id and the last eight: cheap enough for a timed read.
    Ends,
    /// Every byte.
    Whole,
}

/// A fold over events' data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    depth: Depth,
    events: u64,
    hash: u64,
}

impl Digest {
    /// The digest of no events.
    pub fn new(depth: Depth) -> Self {
        Self { depth, events: 0, hash: 0 }
    }

    /// Folds in the next event's data.
    #[inline]
    pub fn add(&mut self, data: &[u8]) {
        let word = |bytes: Option<&[u8; 8]>| bytes.copied().map_or(0, u64::from_le_bytes);
        let seen = match self.depth {
            Depth::Ends => {
                word(data.get(8..).and_then(<[u8]>::first_chunk))
                    ^ word(data.last_chunk())
                    ^ data.len() as u64
            }
            Depth::Whole => hash_of(data),
        };
        self.events += 1;
        self.hash = (self.hash.rotate_left(5) ^ seen).wrapping_mul(0x517c_c1b7_2722_0a95);
    }
}

fn hash_of(data: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(data);
    hasher.finish()
}
