//! The checksummed frame around every record, header and index block.

use annal_core::bytes::{Input, put_varint};
use xxhash_rust::xxh3::xxh3_64;

/// The checksum of bytes that belong at `place`. Right bytes in the wrong place fail it too.
#[inline]
pub(crate) fn checksum(bytes: &[u8], place: u64) -> [u8; 4] {
    #[cfg(any(test, fuzzing))]
    if crate::simulator::parsers::CHECKSUMS_ARE_OFF.get() {
        return [0; 4];
    }
    ((xxh3_64(bytes) ^ place) as u32).to_le_bytes()
}

/// Appends a checksum, a length and `parts`.
#[inline]
pub(crate) fn put(out: &mut Vec<u8>, place: u64, parts: &[&[u8]]) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    put_varint(out, parts.iter().map(|part| part.len() as u64).sum());
    parts.iter().for_each(|part| out.extend_from_slice(part));
    if let Some((sum, rest)) = out.get_mut(start..).and_then(<[u8]>::split_first_chunk_mut) {
        *sum = checksum(rest, place);
    }
}

/// The content of the frame at `offset`, and the offset after it, if the frame is whole.
#[inline(always)]
pub(crate) fn get(bytes: &[u8], offset: usize, place: u64) -> Option<(&[u8], usize)> {
    let (sum, rest) = bytes.get(offset..)?.split_first_chunk::<4>()?;
    let mut input = Input(rest);
    let content = input.field()?;
    let covered = rest.get(..rest.len() - input.0.len())?;
    // No frame is empty, so zeroed space is never taken for one.
    (!content.is_empty() && checksum(covered, place) == *sum)
        .then_some((content, offset + sum.len() + covered.len()))
}
