//! The end of a run's file, which says where its parts are.

use annal_core::{Checkpoint, Mark, bytes::Input};

use super::lines::{LINE_BYTES, OFFSETS_PER_LINE};
use crate::{FORMAT_VERSION, frame};

const MAGIC: &[u8; 8] = b"ANNALRUN";
const FOOTER_BYTES: usize = 5 + MAGIC.len() + 1 + 7 * 8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footer {
    pub first: u64,
    pub last: Checkpoint,
    pub terms: u64,
    pub root: usize,
    pub blocks_end: usize,
    pub offsets_start: usize,
}

impl Footer {
    pub fn put(&self, out: &mut Vec<u8>) {
        let offsets = [self.root, self.blocks_end, self.offsets_start].map(|offset| offset as u64);
        let numbers = [self.first, self.last.position, self.last.mark.0, self.terms];
        let fields: Vec<u8> =
            numbers.into_iter().chain(offsets).flat_map(u64::to_le_bytes).collect();
        frame::put(out, 0, &[MAGIC, &[FORMAT_VERSION], &fields]);
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let start = bytes.len().checked_sub(FOOTER_BYTES)?;
        let (content, _) = frame::get(bytes, start, 0)?;
        let mut input = Input(content.strip_prefix(MAGIC)?.strip_prefix(&[FORMAT_VERSION])?);
        let footer = Self {
            first: input.u64()?,
            last: Checkpoint { position: input.u64()?, mark: Mark(input.u64()?) },
            terms: input.u64()?,
            root: input.u64()? as usize,
            blocks_end: input.u64()? as usize,
            offsets_start: input.u64()? as usize,
        };
        let offset_lines = start.checked_sub(footer.offsets_start)? / LINE_BYTES;
        let consistent = (1..=footer.last.position).contains(&footer.first)
            && footer.events().div_ceil(OFFSETS_PER_LINE as u64) == offset_lines as u64
            && footer.terms <= footer.blocks_end as u64
            && footer.blocks_end < footer.offsets_start
            && footer.filter_start() < footer.offsets_start;
        consistent.then_some(footer)
    }

    pub fn events(&self) -> u64 {
        self.last.position - self.first + 1
    }

    #[inline]
    pub fn filter_start(&self) -> usize {
        self.blocks_end.next_multiple_of(LINE_BYTES)
    }

    /// What ties a block or line to this offset of this run.
    #[inline]
    pub fn place(&self, offset: usize) -> u64 {
        (self.last.mark.0 ^ self.first.rotate_left(16)).wrapping_add(offset as u64)
    }
}
