//! Reading the log in order, with no index.

use annal_core::Batch;

use super::{Log, Record, Segment};
use crate::fault::{Fault, Outcome};

#[derive(Clone)]
pub(crate) struct Walk<'a> {
    log: &'a Log,
    segment: &'a Segment,
    bytes: &'a [u8],
    beyond_segment: u64,
    /// The position of the next record.
    pub position: u64,
    /// Where the last record ended.
    pub end: usize,
    /// Where it started.
    pub start: usize,
}

impl<'a> Walk<'a> {
    /// Starts at a record whose offset is known.
    pub fn at(log: &'a Log, position: u64, offset: usize) -> Outcome<Self> {
        let (segment, beyond_segment) = log.segment_of(position)?;
        Ok(Self {
            log,
            segment,
            bytes: &segment.bytes,
            beyond_segment,
            position,
            end: offset,
            start: offset,
        })
    }

    /// Starts at any record, by passing over those before it in its segment.
    pub fn seek(log: &'a Log, position: u64) -> Outcome<Self> {
        let (segment, _) = log.segment_of(position)?;
        let mut walk = Self::at(log, segment.name.first_position, segment.records_start)?;
        while walk.position < position {
            walk.next()?;
        }
        Ok(walk)
    }

    /// Where the next record starts, or would.
    pub fn next_offset(&self) -> Outcome<usize> {
        if self.position == self.beyond_segment {
            return Ok(self.log.segment_of(self.position)?.0.records_start);
        }
        Ok(self.end)
    }

    #[inline(always)]
    pub fn next(&mut self) -> Outcome<Record<'a>> {
        if self.position == self.beyond_segment {
            *self = Self::seek(self.log, self.position)?;
        }
        let Some(record) = Record::parse(&self.segment.header, self.bytes, self.end, self.position)
        else {
            return Err(self.segment.damage(self.end, self.position));
        };
        (self.start, self.end) = (self.end, record.end);
        self.position += 1;
        Ok(record)
    }

    /// Adds the next event to `batch`.
    pub fn next_into(&mut self, batch: &mut Batch) -> Outcome<()> {
        if self.next()?.confined().unpack(batch) { Ok(()) } else { Err(self.damage_in_last()) }
    }

    #[cold]
    pub fn damage_in_last(&self) -> Fault {
        self.segment.damage(self.start, self.position - 1)
    }
}
