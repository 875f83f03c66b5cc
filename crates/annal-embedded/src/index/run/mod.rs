//! A run: the immutable index of one range of positions. Whatever a look-up touches is checked
//! each time, so opening reads only the footer and damage is never taken for absence.

mod entry;
mod footer;
mod lines;
mod scan;
mod writer;

use std::cmp::Ordering;

use annal_core::{
    Checkpoint,
    bytes::{Input, shared_length},
};

use self::{
    entry::{Entry, Summary},
    footer::Footer,
    lines::{Filter, LINE_BYTES, OFFSETS_PER_LINE},
};
pub(crate) use self::{scan::Scan, writer::RunWriter};
use super::{Direction, FOLDER, Term};
use crate::{
    disk::{View, touch},
    fault::{Fault, Outcome},
    frame,
};

const LEAF: u8 = 0;
const INNER: u8 = 1;
/// The cache lines that most blocks span.
const BLOCK_LINES: usize = 5;

pub(crate) struct Run {
    footer: Footer,
    bytes: View,
}

/// Where a search ended.
struct Found<'a> {
    entry: Entry<'a>,
    is_the_term: bool,
    leaf_offset: usize,
}

impl Run {
    /// `None` if the footer is damaged, or of another format: either way the run is rebuilt.
    pub fn parse(bytes: View) -> Option<Self> {
        Some(Self { footer: Footer::parse(&bytes)?, bytes })
    }

    pub fn path_for(first: u64, last: u64) -> String {
        format!("{FOLDER}/{first:015}-{last:015}.run")
    }

    /// The first and last position in a run's file name.
    pub fn range_in(file_name: &str) -> Option<(u64, u64)> {
        let (first, last) = file_name.strip_suffix(".run")?.split_once('-')?;
        Some((first.parse().ok()?, last.parse().ok()?))
    }

    pub fn path(&self) -> String {
        Self::path_for(self.first(), self.last().position)
    }

    pub fn first(&self) -> u64 {
        self.footer.first
    }

    /// The mark ties the run to one history.
    pub fn last(&self) -> Checkpoint {
        self.footer.last
    }

    pub fn events(&self) -> u64 {
        self.footer.events()
    }

    pub fn terms(&self) -> u64 {
        self.footer.terms
    }

    /// Where each of `positions` starts in its segment.
    pub fn offsets(&self, positions: &[u64], out: &mut Vec<u32>) -> Outcome<()> {
        let bytes = &*self.bytes;
        for position in positions {
            let index = position.checked_sub(self.first()).filter(|&index| index < self.events());
            let offset = index.and_then(|index| {
                let (line, index) =
                    (index as usize / OFFSETS_PER_LINE, index as usize % OFFSETS_PER_LINE);
                lines::offset_in(
                    self.line(bytes, self.footer.offsets_start + line * LINE_BYTES)?,
                    index,
                )
            });
            out.push(self.whole(offset)?);
        }
        Ok(())
    }

    /// The place of the filter line that a look-up of `term` will need.
    #[inline]
    pub fn filter_place(&self, term: &Term) -> (&[u8], usize) {
        (&self.bytes, self.filter_offset(term.hash))
    }

    /// How many events here have the term, and for a stream its version after them.
    pub fn totals(&self, term: &Term) -> Outcome<Option<(u64, u64)>> {
        let last = self.chunk(term, |_| false)?;
        Ok(last.map(|entry| (entry.summary.count, entry.summary.version.unwrap_or(0))))
    }

    /// The term's `nth` position here, from 1.
    pub fn nth(&self, term: &Term, nth: u64) -> Outcome<u64> {
        let entry = self.whole(self.chunk(term, |summary| summary.count >= nth)?)?;
        let mut positions = Vec::new();
        self.whole(entry.positions_descending(self.first(), &mut positions))?;
        let from_last = entry.summary.count.checked_sub(nth);
        self.whole(from_last.and_then(|from_last| positions.get(from_last as usize).copied()))
    }

    /// Fills the empty `out` with some of the term's positions, from `from` on in `direction`.
    pub fn fill(
        &self,
        term: &Term,
        from: u64,
        direction: Direction,
        out: &mut Vec<u64>,
    ) -> Outcome<()> {
        let relative = from.saturating_sub(self.first());
        let Some(entry) = self.chunk(term, |summary| summary.last >= relative)? else {
            return Ok(());
        };
        self.whole(entry.positions_descending(self.first(), out))?;
        if direction == Direction::Forwards {
            out.truncate(out.partition_point(|&position| position >= from));
            out.reverse();
            return Ok(());
        }
        let earlier = entry.summary.count.saturating_sub(out.len() as u64);
        out.retain(|&position| position <= from);
        if out.is_empty() && earlier > 0 {
            let entry = self.whole(self.chunk(term, |summary| summary.count >= earlier)?)?;
            self.whole(entry.positions_descending(self.first(), out))?;
            out.retain(|&position| position <= from);
        }
        Ok(())
    }

    /// Checks the parts that a scan of the terms and a read of the offsets do not touch.
    pub fn check_filter(&self) -> Outcome<()> {
        let Footer { blocks_end, offsets_start, .. } = self.footer;
        let padding = self.bytes.get(blocks_end..self.footer.filter_start());
        self.whole(padding.filter(|padding| padding.iter().all(|&byte| byte == 0)))?;
        let mut lines = (self.footer.filter_start()..offsets_start).step_by(LINE_BYTES);
        lines.try_for_each(|offset| self.whole(self.line(&self.bytes, offset)).map(drop))
    }

    /// The term's first chunk that is `far_enough`, or else its last.
    fn chunk(
        &self,
        term: &Term,
        far_enough: impl Fn(&Summary) -> bool,
    ) -> Outcome<Option<Entry<'_>>> {
        let line = self.whole(self.line(&self.bytes, self.filter_offset(term.hash)))?;
        if !Filter::line_admits(line, term.hash) {
            return Ok(None);
        }
        let found = self.search(term.bytes(), far_enough)?;
        Ok(found.filter(|found| found.is_the_term).map(|found| found.entry))
    }

    /// As [`Self::chunk`], but for an absent term it finds the next one's first chunk.
    fn search(
        &self,
        term: &[u8],
        far_enough: impl Fn(&Summary) -> bool,
    ) -> Outcome<Option<Found<'_>>> {
        let mut offset = self.footer.root;
        loop {
            touch([(&*self.bytes, offset)].into_iter(), BLOCK_LINES);
            let (level, mut entries, _) = self.block(offset)?;
            // How much of `term` the entry before matches. Knowing it saves putting terms together.
            let mut matched = 0;
            let (entry, order) = loop {
                if entries.0.is_empty() {
                    return Ok(None);
                }
                let entry = self.whole(Entry::take(&mut entries))?;
                let order = if entry.shared == matched {
                    let rest = term.get(matched..).unwrap_or_default();
                    let common = shared_length(entry.suffix, rest);
                    matched += common;
                    entry.suffix.get(common).cmp(&rest.get(common))
                } else {
                    matched.cmp(&entry.shared)
                };
                let settles = || entry.summary.version.is_some() || far_enough(&entry.summary);
                if order == Ordering::Greater || (order == Ordering::Equal && settles()) {
                    break (entry, order);
                }
            };
            if level == LEAF {
                return Ok(Some(Found { entry, is_the_term: order.is_eq(), leaf_offset: offset }));
            }
            offset = self.whole(Input(entry.payload).length().filter(|&child| child < offset))?;
        }
    }

    /// A block's level, its entries, and the offset after it.
    #[inline]
    fn block(&self, offset: usize) -> Outcome<(u8, Input<'_>, usize)> {
        let (content, end) =
            self.whole(frame::get(&self.bytes, offset, self.footer.place(offset)))?;
        let (&level, entries) = self.whole(content.split_first())?;
        Ok((level, Input(entries), end))
    }

    #[inline]
    fn line<'a>(&self, bytes: &'a [u8], offset: usize) -> Option<&'a lines::Content> {
        lines::get_line(bytes, offset, self.footer.place(offset))
    }

    #[inline]
    fn filter_offset(&self, hash: u64) -> usize {
        let start = self.footer.filter_start();
        start + Filter::line_of(hash, (self.footer.offsets_start - start) / LINE_BYTES) * LINE_BYTES
    }

    #[inline]
    fn whole<T>(&self, part: Option<T>) -> Outcome<T> {
        part.ok_or(Fault::Index(self.first()))
    }
}
