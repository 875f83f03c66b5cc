//! Writing a run from terms in order, in memory that is bounded but for the filter.

use annal_core::{
    Checkpoint,
    bytes::{put_varint, shared_length},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Entry, Filter, Footer, INNER, LEAF, OFFSETS_PER_LINE, Run, Summary,
    lines::{offsets_line, put_line},
};
use crate::{
    disk::File,
    fault::{Fault, Outcome},
    frame,
};

/// A block is searched from its start and checked whole, so it is small.
const BLOCK_ENTRIES: usize = 12;
const BLOCK_BYTES: usize = 384;
/// One large sync at the end would hold up the log's own for as long.
const SYNC_BYTES: usize = 2 << 20;
const SPILL_BYTES: usize = 64 << 10;

/// The unfinished block of one level of the tree.
#[derive(Default)]
struct Level {
    bytes: Vec<u8>,
    entries: usize,
    last_term: Vec<u8>,
    last_summary: Summary,
}

pub(crate) struct RunWriter {
    /// With none, the run stays in memory.
    file: Option<Box<dyn File>>,
    spilled_bytes: usize,
    buffer: Vec<u8>,
    footer: Footer,
    filter: Filter,
    levels: Vec<Level>,
    chunk_positions: usize,
    chunk: Vec<u64>,
    count: u64,
    gaps: Vec<u8>,
}

impl RunWriter {
    pub fn new(
        file: Option<Box<dyn File>>,
        first: u64,
        last: Checkpoint,
        most_terms: usize,
        chunk_positions: usize,
    ) -> Self {
        Self {
            file,
            spilled_bytes: 0,
            buffer: Vec::new(),
            footer: Footer { first, last, ..Footer::default() },
            filter: Filter::for_terms(most_terms),
            levels: Vec::new(),
            chunk_positions,
            chunk: Vec::new(),
            count: 0,
            gaps: Vec::new(),
        }
    }

    /// Adds the next position of the current term.
    #[inline]
    pub fn add(&mut self, term: &[u8], position: u64) -> Outcome<()> {
        if self.chunk.last().is_some_and(|&last| last >= position) {
            return Err(Fault::Index(position));
        }
        if self.chunk.len() == self.chunk_positions {
            self.end_chunk(term, None)?;
        }
        self.chunk.push(position);
        Ok(())
    }

    pub fn end_term(&mut self, term: &[u8], version: u64) -> Outcome<()> {
        self.end_chunk(term, Some(version))?;
        self.filter.insert(xxh3_64(term));
        self.footer.terms += 1;
        self.count = 0;
        Ok(())
    }

    /// Writes what follows the terms. `next_offsets` replaces its argument with the next events'
    /// offsets, and with none at the end.
    pub fn finish(
        mut self,
        mut next_offsets: impl FnMut(&mut Vec<u32>) -> Outcome<()>,
    ) -> Outcome<Run> {
        let mut level = 0;
        while level + 1 < self.levels.len() {
            self.end_block(level);
            level += 1;
        }
        self.footer.root = self.put_block(level);
        self.footer.blocks_end = self.offset();
        self.buffer.resize(self.footer.filter_start() - self.spilled_bytes, 0);
        for line in std::mem::replace(&mut self.filter, Filter::for_terms(0)).lines {
            self.put_line(&line)?;
        }
        self.footer.offsets_start = self.offset();
        let (mut waiting, mut offsets) = (Vec::new(), Vec::new());
        loop {
            next_offsets(&mut offsets)?;
            waiting.extend_from_slice(&offsets);
            let left = if offsets.is_empty() { 0 } else { waiting.len() % OFFSETS_PER_LINE };
            let rest = waiting.split_off(waiting.len() - left);
            waiting
                .chunks(OFFSETS_PER_LINE)
                .try_for_each(|line| self.put_line(&offsets_line(line)))?;
            waiting = rest;
            if offsets.is_empty() {
                break;
            }
        }
        self.footer.put(&mut self.buffer);
        self.spill(self.buffer.len())?;
        let bytes = match &mut self.file {
            Some(file) => {
                file.sync()?;
                file.view(self.spilled_bytes)?
            }
            None => self.buffer.into(),
        };
        Ok(Run { footer: self.footer, bytes })
    }

    fn end_chunk(&mut self, term: &[u8], version: Option<u64>) -> Outcome<()> {
        self.count += self.chunk.len() as u64;
        let last = self.chunk.last().map_or(0, |last| last - self.footer.first);
        let mut gaps = std::mem::take(&mut self.gaps);
        gaps.clear();
        Entry::put_gaps(&mut gaps, &self.chunk);
        self.put_entry(0, term, Summary { last, count: self.count, version }, &gaps);
        self.gaps = gaps;
        self.chunk.clear();
        self.spill(SPILL_BYTES)
    }

    fn put_entry(&mut self, level: usize, term: &[u8], summary: Summary, payload: &[u8]) {
        if level == self.levels.len() {
            self.levels.push(Level::default());
        }
        // With two entries or more in each block, every level is smaller than the one below.
        let is_full = |block: &Level| {
            block.entries >= BLOCK_ENTRIES
                || (block.entries >= 2 && block.bytes.len() >= BLOCK_BYTES)
        };
        if self.levels.get(level).is_some_and(is_full) {
            self.end_block(level);
        }
        let Some(block) = self.levels.get_mut(level) else { return };
        let shared = shared_length(&block.last_term, term);
        let suffix = term.get(shared..).unwrap_or_default();
        Entry { shared, suffix, summary, payload }.put(&mut block.bytes);
        block.entries += 1;
        block.last_term.truncate(shared);
        block.last_term.extend_from_slice(suffix);
        block.last_summary = summary;
    }

    fn end_block(&mut self, level: usize) {
        let mut child = Vec::new();
        put_varint(&mut child, self.put_block(level) as u64);
        let Some(mut block) = self.levels.get_mut(level).map(std::mem::take) else { return };
        self.put_entry(level + 1, &block.last_term, block.last_summary, &child);
        block.bytes.clear();
        block.last_term.clear();
        block.entries = 0;
        self.levels
            .get_mut(level)
            .into_iter()
            .for_each(|emptied| std::mem::swap(emptied, &mut block));
    }

    fn put_block(&mut self, level: usize) -> usize {
        let offset = self.offset();
        let entries = self.levels.get(level).map_or(&[][..], |block| &block.bytes);
        let kind = if level == 0 { LEAF } else { INNER };
        frame::put(&mut self.buffer, self.footer.place(offset), &[&[kind], entries]);
        offset
    }

    fn put_line(&mut self, content: &super::lines::Content) -> Outcome<()> {
        let place = self.footer.place(self.offset());
        put_line(&mut self.buffer, content, place);
        self.spill(SPILL_BYTES)
    }

    fn offset(&self) -> usize {
        self.spilled_bytes + self.buffer.len()
    }

    /// Writes out the next `count` bytes, once there are that many.
    fn spill(&mut self, count: usize) -> Outcome<()> {
        if let Some((file, bytes)) = self.file.as_ref().zip(self.buffer.get(..count)) {
            file.write_at(self.spilled_bytes, bytes)?;
            self.spilled_bytes += count;
            if self.spilled_bytes.is_multiple_of(SYNC_BYTES) {
                file.sync()?;
            }
            self.buffer.drain(..count);
        }
        Ok(())
    }
}
