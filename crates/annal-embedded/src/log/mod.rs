//! The log: the only truth. `docs/storage.md` has its byte layout.

mod appender;
mod dictionary;
pub(crate) mod head;
mod record;
mod segment;
mod template;
mod walk;

use std::sync::{Arc, OnceLock};

use self::dictionary::Compressor;
pub(crate) use self::{
    appender::Appender,
    dictionary::Dictionary,
    record::{Record, RecordWriter},
    segment::{Segment, SegmentHeader, SegmentName},
    walk::Walk,
};
use crate::{
    disk::Disk,
    fault::{Fault, Outcome},
};

pub(crate) const FOLDER: &str = "log";

/// The segments at one moment. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Log {
    disk: Arc<dyn Disk>,
    /// Each is mapped on first use, so that opening does not slow with the log's size.
    sealed: Arc<[(SegmentName, OnceLock<Segment>)]>,
    pub active: Segment,
}

impl Log {
    /// The log on `disk`, if it has any segment.
    pub fn open(disk: &Arc<dyn Disk>) -> Outcome<Option<Self>> {
        let mut names: Vec<_> =
            disk.list(FOLDER)?.iter().filter_map(|name| SegmentName::parse(name)).collect();
        names.sort();
        let Some(last) = names.pop() else { return Ok(None) };
        let active = Segment::parse(last, disk.view(&last.path())?)?;
        let sealed = names.into_iter().map(|name| (name, OnceLock::new())).collect();
        Ok(Some(Self { disk: disk.clone(), sealed, active }))
    }

    /// The name of the last segment on `disk`.
    pub fn newest(disk: &dyn Disk) -> Outcome<Option<SegmentName>> {
        Ok(disk.list(FOLDER)?.iter().filter_map(|name| SegmentName::parse(name)).max())
    }

    /// Seals the active segment and goes on in `next`.
    pub fn roll(&mut self, next: Segment) {
        let finished = std::mem::replace(&mut self.active, next);
        let sealed = self.sealed.iter().cloned().chain([(finished.name, OnceLock::from(finished))]);
        self.sealed = sealed.collect();
    }

    pub fn names(&self) -> impl Iterator<Item = SegmentName> {
        self.sealed.iter().map(|(name, _)| *name).chain([self.active.name])
    }

    pub fn check_none_is_missing(&self) -> Outcome<()> {
        match self.names().zip(1..).find(|(name, number)| name.number != *number) {
            Some((name, number)) => Err(Fault::corrupt(format!(
                "segment {number} of the log is missing, with events before position {}",
                name.first_position
            ))),
            None => Ok(()),
        }
    }

    /// The segment that holds `position`, and the first position that lies beyond it.
    pub fn segment_of(&self, position: u64) -> Outcome<(&Segment, u64)> {
        if position >= self.active.name.first_position {
            return Ok((&self.active, u64::MAX));
        }
        let next = self.sealed.partition_point(|(name, _)| name.first_position <= position);
        let beyond =
            self.sealed.get(next).map_or(self.active.name, |(name, _)| *name).first_position;
        let Some((name, loaded)) = next.checked_sub(1).and_then(|index| self.sealed.get(index))
        else {
            return Err(Fault::corrupt(format!(
                "the segment that holds position {position} is missing"
            )));
        };
        if let Some(segment) = loaded.get() {
            return Ok((segment, beyond));
        }
        let segment = Segment::parse(*name, self.disk.view(&name.path())?)?;
        if segment.header.store_id != self.active.header.store_id {
            return Err(Fault::corrupt(format!("{} belongs to another store", name.path())));
        }
        Ok((loaded.get_or_init(|| segment), beyond))
    }

    pub fn record(&self, offset: usize, position: u64) -> Outcome<Record<'_>> {
        self.segment_of(position)?.0.record(offset, position)
    }
}
