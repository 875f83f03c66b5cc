//! A run's two tables for random access, the filter and the offsets. Both are made of cache
//! lines that carry their own checksum, so a look-up can check all that it relies on at no
//! further cost in memory traffic. No filter library reads such lines from a mapped file.

use crate::{
    frame::checksum,
    index::pages::{PagedVec, Pages},
};

pub(super) const LINE_BYTES: usize = 64;
const CONTENT_BYTES: usize = LINE_BYTES - 4;
pub(super) const OFFSETS_PER_LINE: usize = CONTENT_BYTES / 4;
/// With eight probes this lets about one absent term in 450 through.
const FILTER_BITS_PER_TERM: usize = 14;
const FILTER_PROBES: usize = 8;

pub(super) type Content = [u8; CONTENT_BYTES];

pub(super) fn put_line(out: &mut Vec<u8>, content: &Content, place: u64) {
    out.extend_from_slice(content);
    out.extend_from_slice(&checksum(content, place));
}

#[inline]
pub(super) fn get_line(bytes: &[u8], offset: usize, place: u64) -> Option<&Content> {
    let (content, rest) = bytes.get(offset..)?.split_first_chunk()?;
    (*rest.first_chunk()? == checksum(content, place)).then_some(content)
}

pub(super) fn offsets_line(offsets: &[u32]) -> Content {
    let mut content = [0; CONTENT_BYTES];
    for (room, offset) in content.as_chunks_mut().0.iter_mut().zip(offsets) {
        *room = offset.to_le_bytes();
    }
    content
}

#[inline]
pub(super) fn offset_in(content: &Content, index: usize) -> Option<u32> {
    content.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

/// A Bloom filter that keeps each term's bits in one line.
pub(super) struct Filter {
    pub lines: PagedVec<Content>,
}

impl Filter {
    pub fn for_terms(terms: usize) -> Self {
        let count = (terms * FILTER_BITS_PER_TERM).div_ceil(CONTENT_BYTES * 8).max(1);
        Self { lines: allocator_api2::vec![in Pages; [0; CONTENT_BYTES]; count] }
    }

    pub fn insert(&mut self, hash: u64) {
        let index = Self::line_of(hash, self.lines.len());
        let Some(line) = self.lines.get_mut(index) else { return };
        for (byte, mask) in bits(hash) {
            line.get_mut(byte).into_iter().for_each(|byte| *byte |= mask);
        }
    }

    #[inline]
    pub fn line_of(hash: u64, lines: usize) -> usize {
        ((u128::from(hash) * lines as u128) >> 64) as usize
    }

    #[inline]
    pub fn line_admits(line: &Content, hash: u64) -> bool {
        // No early exit: whether it would be taken cannot be predicted.
        bits(hash).fold(true, |all, (byte, mask)| {
            all & line.get(byte).is_some_and(|byte| byte & mask != 0)
        })
    }
}

#[inline]
fn bits(mut hash: u64) -> impl Iterator<Item = (usize, u8)> {
    (0..FILTER_PROBES).map(move |_| {
        hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bit = ((hash >> 32) * (CONTENT_BYTES as u64 * 8)) >> 32;
        (bit as usize / 8, 1 << (bit % 8))
    })
}
