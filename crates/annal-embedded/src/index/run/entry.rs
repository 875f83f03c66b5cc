//! The entries of a run's tree. A leaf's entry holds a chunk of one term's positions; an inner
//! block's entry repeats the last entry of a child, with the child's offset in place of the chunk.

use annal_core::bytes::{Input, put_field, put_varint};

/// What is known about a chunk without decoding it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Summary {
    /// Its last position, counted from the run's first.
    pub last: u64,
    /// How many positions the term has in this run, up to and including this chunk.
    pub count: u64,
    /// Only on a term's last chunk: for a stream its version, and otherwise 0.
    pub version: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// How many bytes its term shares with the term before it in the block.
    pub shared: usize,
    pub suffix: &'a [u8],
    pub summary: Summary,
    pub payload: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        put_varint(out, self.shared as u64);
        put_field(out, self.suffix);
        put_varint(out, self.summary.last);
        put_varint(out, self.summary.count);
        put_varint(out, self.summary.version.map_or(0, |version| version.saturating_add(1)));
        put_field(out, self.payload);
    }

    #[inline(always)]
    pub fn take(input: &mut Input<'a>) -> Option<Self> {
        Some(Self {
            shared: input.length()?,
            suffix: input.field()?,
            summary: Summary {
                last: input.varint()?,
                count: input.varint()?,
                version: input.varint()?.checked_sub(1),
            },
            payload: input.field()?,
        })
    }

    /// Writes a chunk's payload: the gaps between its positions, from the last back to the first.
    pub fn put_gaps(out: &mut Vec<u8>, positions: &[u64]) {
        positions
            .array_windows()
            .rev()
            .for_each(|[earlier, later]| put_varint(out, later - earlier));
    }

    /// Adds the chunk's positions to `out`, last first.
    #[inline]
    pub fn positions_descending(&self, run_first: u64, out: &mut Vec<u64>) -> Option<()> {
        let mut relative = self.summary.last;
        out.push(run_first.checked_add(relative)?);
        let mut gaps = Input(self.payload);
        while !gaps.0.is_empty() {
            relative = relative.checked_sub(gaps.varint()?.max(1))?;
            out.push(run_first + relative);
        }
        Some(())
    }
}
