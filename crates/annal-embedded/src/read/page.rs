//! Filling one page with events.

use std::ops::RangeInclusive;

use annal_core::{Batch, Flags, Mark, limits::PAGE_BYTES};

use crate::{
    disk::touch,
    engine::Snapshot,
    fault::Outcome,
    index::Cursor,
    log::{Record, Segment},
};

/// How many scattered records are asked of memory at once, so that their cache misses overlap.
const FETCH_EVENTS: usize = 128;
const RECORD_LINES: usize = 3;

pub(super) struct PageBuilder<'a> {
    snapshot: &'a Snapshot,
    limit: u64,
    last_mark: Mark,
    pub events: Batch,
}

impl<'a> PageBuilder<'a> {
    pub fn new(snapshot: &'a Snapshot, limit: u64) -> Self {
        Self { snapshot, limit, last_mark: Mark::default(), events: Batch::default() }
    }

    /// Takes consecutive events, which needs the index only for the first. Says if any are left.
    pub fn take_all(&mut self, range: RangeInclusive<u64>, with_system: bool) -> Outcome<bool> {
        if range.is_empty() {
            return Ok(false);
        }
        let mut walk = self.snapshot.walk_from(*range.start())?;
        while walk.position <= *range.end() {
            let record = walk.next()?;
            if !with_system && record.header.flags.has(Flags::SYSTEM) {
                continue;
            }
            if !self.make_room(&record, range.end() - record.header.position + 1) {
                return Ok(true);
            }
            if !record.unpack(&mut self.events) {
                return Err(walk.damage_in_last());
            }
        }
        Ok(false)
    }

    /// Takes the cursor's events. Says if any are left.
    pub fn take_matches(&mut self, mut cursor: Cursor<'_>) -> Outcome<bool> {
        let Snapshot { log, index, .. } = self.snapshot;
        let (mut positions, mut offsets) =
            (Vec::with_capacity(FETCH_EVENTS), Vec::with_capacity(FETCH_EVENTS));
        let mut places = Vec::new();
        loop {
            let wanted = (self.limit - self.events.len() as u64).min(FETCH_EVENTS as u64) as usize;
            if wanted == 0 {
                return Ok(cursor.next()?.is_some());
            }
            positions.clear();
            while positions.len() < wanted
                && let Some(position) = cursor.next()?
            {
                positions.push(position);
            }
            let exhausted = positions.len() < wanted;
            let expected = if exhausted { positions.len() as u64 } else { u64::MAX };
            index.offsets(&positions, &mut offsets)?;

            places.clear();
            places.reserve(positions.len());
            let mut current: Option<(&Segment, &[u8], u64)> = None;
            for (&position, &offset) in positions.iter().zip(&offsets) {
                let holds = |(segment, _, beyond): &(&Segment, _, u64)| {
                    (segment.name.first_position..*beyond).contains(&position)
                };
                let (segment, bytes, beyond) = match current.filter(holds) {
                    Some(current) => current,
                    None => log
                        .segment_of(position)
                        .map(|(segment, beyond)| (segment, &*segment.bytes, beyond))?,
                };
                current = Some((segment, bytes, beyond));
                places.push((segment, bytes, offset as usize));
            }
            touch(places.iter().map(|&(_, bytes, offset)| (bytes, offset)), RECORD_LINES);
            for (&position, &(segment, bytes, offset)) in positions.iter().zip(&places) {
                let damage = || segment.damage(offset, position);
                let record =
                    Record::parse(&segment.header, bytes, offset, position).ok_or_else(damage)?;
                if !self.make_room(&record, expected) {
                    return Ok(true);
                }
                if !record.unpack(&mut self.events) {
                    return Err(damage());
                }
            }
            if exhausted {
                return Ok(false);
            }
        }
    }

    /// Says whether `record` belongs on this page. The first one sizes it for `expected` like it.
    #[inline]
    fn make_room(&mut self, record: &Record<'_>, expected: u64) -> bool {
        let previous_mark = std::mem::replace(&mut self.last_mark, record.header.mark);
        let is_full = self.events.size_bytes() >= PAGE_BYTES && record.header.mark != previous_mark;
        if is_full || self.events.len() as u64 == self.limit {
            return false;
        }
        if self.events.is_empty() {
            let each_bytes = record.body_bytes.max(1);
            let count = expected.min(self.limit).min((PAGE_BYTES / each_bytes + 1) as u64) as usize;
            self.events.reserve(count + count / 4, (count + count / 4) * each_bytes);
        }
        true
    }
}
