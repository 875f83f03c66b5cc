//! Going through a run's terms in order.

use std::cmp::Reverse;

use annal_core::bytes::Input;

use super::{Entry, LEAF, Run};
use crate::fault::Outcome;

/// Stands on one chunk at a time.
pub(crate) struct Scan<'a> {
    run: &'a Run,
    next_block: usize,
    entries: Input<'a>,
    term: Vec<u8>,
    entry: Option<Entry<'a>>,
}

impl<'a> Scan<'a> {
    /// Starts at the run's first chunk.
    pub fn all(run: &'a Run) -> Outcome<Self> {
        Self::from_block(run, 0)
    }

    /// Starts at the last chunk of `term` or, if the run lacks it, the first chunk after it.
    pub fn from_end_of(run: &'a Run, term: &[u8]) -> Outcome<Self> {
        let leaf = run.search(term, |_| false)?.map(|found| found.leaf_offset);
        let mut scan = Self::from_block(run, leaf.unwrap_or(run.footer.blocks_end))?;
        while scan.term().is_some_and(|at| at < term || (at == term && scan.totals().is_none())) {
            scan.advance()?;
        }
        Ok(scan)
    }

    /// Goes to the last chunk of the term that it stands on.
    pub fn skip_to_last_chunk(&mut self) -> Outcome<()> {
        if self.totals().is_none() {
            let place = |scan: &Self| (scan.next_block, Reverse(scan.entries.0.len()));
            let found = Self::from_end_of(self.run, &self.term)?;
            // Terms that are out of order could send a scan back, round and round.
            *self = self.run.whole((place(&found) > place(self)).then_some(found))?;
        }
        Ok(())
    }

    fn from_block(run: &'a Run, next_block: usize) -> Outcome<Self> {
        let mut scan = Self { run, next_block, entries: Input(&[]), term: Vec::new(), entry: None };
        scan.advance()?;
        Ok(scan)
    }

    /// The chunk's term, or `None` at the end.
    #[inline]
    pub fn term(&self) -> Option<&[u8]> {
        self.entry.is_some().then_some(&self.term)
    }

    /// On a term's last chunk, its count and version.
    #[inline]
    pub fn totals(&self) -> Option<(u64, u64)> {
        let summary = self.entry?.summary;
        Some((summary.count, summary.version?))
    }

    /// Replaces `out` with the chunk's positions, in order.
    #[inline]
    pub fn positions(&self, out: &mut Vec<u64>) -> Outcome<()> {
        out.clear();
        let entry = self.entry.filter(|entry| entry.summary.last < self.run.events());
        self.run
            .whole(entry.and_then(|entry| entry.positions_descending(self.run.first(), out)))?;
        out.reverse();
        Ok(())
    }

    pub fn advance(&mut self) -> Outcome<()> {
        while self.entries.0.is_empty() {
            if self.next_block >= self.run.footer.blocks_end {
                self.entry = None;
                return Ok(());
            }
            let (level, entries, end) = self.run.block(self.next_block)?;
            self.next_block = end;
            if level == LEAF {
                self.entries = entries;
            }
        }
        let entry = self.run.whole(Entry::take(&mut self.entries))?;
        self.term.truncate(entry.shared);
        self.term.extend_from_slice(entry.suffix);
        self.entry = Some(entry);
        Ok(())
    }
}
