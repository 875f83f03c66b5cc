//! Adding bytes to the end of the log.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use annal_core::Event;

use super::{Log, RecordWriter, Segment, SegmentHeader, SegmentName};
use crate::{
    disk::{Disk, File},
    fault::Outcome,
};

/// Overwriting zeros syncs about twice as fast as growing a file, but writes each byte twice,
/// so it pays only for commits below this size.
const SMALL_COMMIT_BYTES: usize = 32 << 10;
/// Zeroing starts small, so that one append to a new store does not write a megabyte.
const ZEROING_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=512 << 10;
const PAGE_BYTES: usize = 4 << 10;
const BUFFER_KEPT_BYTES: usize = 4 << 20;

pub(crate) struct Appender {
    disk: Arc<dyn Disk>,
    /// Its active segment's view ends where the durable records do.
    pub log: Log,
    file: Box<dyn File>,
    records: RecordWriter,
    pending: Vec<u8>,
    end: usize,
    file_bytes: usize,
    zeroing_bytes: usize,
    /// How long a small commit's sync has lately taken.
    pub sync_time: Duration,
}

impl Appender {
    /// Goes on in the active segment, whose `file` is durable and ends at `end`.
    pub fn new(
        disk: Arc<dyn Disk>,
        mut log: Log,
        mut file: Box<dyn File>,
        end: usize,
    ) -> Outcome<Self> {
        log.active.bytes = file.view(end)?;
        Ok(Self {
            records: RecordWriter::new(&log.active.header),
            disk,
            log,
            file,
            pending: Vec::new(),
            end,
            file_bytes: end,
            zeroing_bytes: *ZEROING_BYTES.start(),
            sync_time: Duration::MAX,
        })
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// Holds `event` for the next commit, and gives the offset it will have.
    pub fn put(&mut self, event: Event<'_>) -> usize {
        let offset = self.end + self.pending.len();
        self.records.put(&mut self.pending, event);
        offset
    }

    /// Makes what is held durable, with one write and one sync.
    pub fn commit(&mut self) -> io::Result<()> {
        let end = self.end + self.pending.len();
        let small = self.pending.len() < SMALL_COMMIT_BYTES;
        self.file.write_at(self.end, &self.pending)?;
        let grows = end > self.file_bytes;
        if grows {
            self.file_bytes = end;
            if small {
                self.zero_ahead();
            }
        }
        let started = Instant::now();
        self.file.sync()?;
        if small && !grows {
            self.note_sync_time(started.elapsed());
        }
        self.log.active.bytes = self.file.view(end)?;
        self.end = end;
        self.pending.clear();
        self.pending.shrink_to(BUFFER_KEPT_BYTES);
        Ok(())
    }

    /// Takes in how long a small overwrite took to sync. One stall counts for little.
    pub fn note_sync_time(&mut self, took: Duration) {
        self.sync_time = match self.sync_time {
            Duration::MAX => took,
            usual => ((usual * 7 + took.min(usual * 2)) / 8).min(took * 4),
        };
    }

    fn zero_ahead(&mut self) {
        let goal = (self.file_bytes + self.zeroing_bytes).next_multiple_of(PAGE_BYTES);
        self.zeroing_bytes = (self.zeroing_bytes * 2).min(*ZEROING_BYTES.end());
        // A page at a time, or Linux caches the zeros as one large unit and every later sync
        // looks through all of it. A nearly full disk just goes without.
        while self.file_bytes < goal {
            let zeros = [0; PAGE_BYTES];
            let zeros = zeros.get(self.file_bytes % PAGE_BYTES..).unwrap_or(&zeros);
            if self.file.write_at(self.file_bytes, zeros).is_err() {
                return;
            }
            self.file_bytes += zeros.len();
        }
    }

    /// Gives back the space that was zeroed ahead. It does no harm if a power cut undoes this.
    pub fn trim(&mut self) -> io::Result<()> {
        if self.file_bytes > self.end {
            self.file.truncate(self.end)?;
            self.file_bytes = self.end;
        }
        Ok(())
    }

    /// Starts the next segment. Nothing may be pending.
    pub fn roll(&mut self, header: &SegmentHeader) -> Outcome<()> {
        self.trim()?;
        let number = self.log.active.name.number + 1;
        let name = SegmentName { number, first_position: header.previous.position + 1 };
        let bytes = header.encode();
        self.file = self.disk.create_whole(&name.path(), &bytes)?;
        self.log.roll(Segment::parse(name, self.file.view(bytes.len())?)?);
        self.records = RecordWriter::new(header);
        (self.end, self.file_bytes) = (bytes.len(), bytes.len());
        Ok(())
    }
}
