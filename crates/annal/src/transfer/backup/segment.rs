//! A backup's files of events. Each holds whole appends, and never changes.

use std::path::{Path, PathBuf};

use annal_core::{
    Batch, Checkpoint, Flags, Header, Mark, Result, Timestamp,
    bytes::{Input, put_field, put_varint},
};
use serde::{Deserialize, Serialize};

use super::frames::{self, Frame, Reader, Writer};
use crate::files;

/// The events' size, before compression, at which a file ends: the most that a kill can cost.
pub(super) const SEGMENT_BYTES: usize = 32 << 20;

/// What a file's name says: its first position, its last, and the last one's mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Segment {
    pub first: u64,
    pub last: Checkpoint,
}

#[derive(Serialize, Deserialize)]
struct Preamble {
    after: Checkpoint,
}

impl Segment {
    /// The files in `folder`, in order.
    pub fn list(folder: &Path) -> Result<Vec<Self>> {
        let names = files::names_in(folder).map_err(frames::failed("read", folder))?;
        let mut segments: Vec<_> = names.iter().filter_map(|name| Self::parse(name)).collect();
        segments.sort_by_key(|segment| segment.first);
        Ok(segments)
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".events")?.split('-');
        let (first, position) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let segment =
            Self { first, last: Checkpoint { position, mark: parts.next()?.parse().ok()? } };
        // A file manager's "copy of" is not a second segment.
        (segment.name() == name && (1..=position).contains(&first)).then_some(segment)
    }

    fn name(self) -> String {
        format!("{:020}-{:020}-{}.events", self.first, self.last.position, self.last.mark)
    }

    pub fn path(self, folder: &Path) -> PathBuf {
        folder.join(self.name())
    }

    /// The event that the file in `folder` says it follows.
    pub fn after(self, folder: &Path) -> Result<Checkpoint> {
        let (frames, Preamble { after }) = Reader::open(&self.path(folder))?;
        if after.position == self.first - 1 {
            Ok(after)
        } else {
            Err(frames.damaged("is misnamed"))
        }
    }

    /// Reads all of the file at `path`, which must be this segment and follow on from `after`.
    pub fn check(self, path: &Path, after: Checkpoint) -> Result<()> {
        let mut reader = SegmentReader::open(path, self, after)?;
        while reader.next()?.is_some() {}
        Ok(())
    }
}

pub(super) struct SegmentReader {
    frames: Reader,
    reached: Checkpoint,
    last: Checkpoint,
}

impl SegmentReader {
    pub fn open(path: &Path, segment: Segment, after: Checkpoint) -> Result<Self> {
        let (frames, preamble): (_, Preamble) = Reader::open(path)?;
        if preamble.after != after {
            return Err(
                frames.damaged(format!("does not follow on from position {}", after.position))
            );
        }
        Ok(Self { frames, reached: after, last: segment.last })
    }

    pub fn next(&mut self) -> Result<Option<Batch>> {
        let Some(content) = self.frames.next()? else {
            let is_whole = self.reached == self.last;
            return is_whole.then_some(None).ok_or_else(|| self.frames.damaged("is misnamed"));
        };
        let batch = decode(&content, self.reached.position).unwrap_or_default();
        let last = batch.last().ok_or_else(|| self.frames.damaged("cannot be decoded"))?;
        self.reached = last.checkpoint();
        Ok(Some(batch))
    }
}

/// A batch, ready to be written.
pub(super) struct Packed {
    frame: Frame,
    last: Checkpoint,
    size_bytes: usize,
}

impl Packed {
    pub fn new(batch: Batch) -> Result<Self> {
        let mut content = Vec::with_capacity(batch.size_bytes() + 16 * batch.len());
        put_varint(&mut content, batch.get(0).map_or(0, |first| first.position()));
        let mut begins_append = true;
        for event in batch.iter() {
            let header = event.header();
            if begins_append {
                content.extend_from_slice(&header.mark.0.to_le_bytes());
                content.extend_from_slice(&header.recorded_at.micros().to_le_bytes());
            }
            begins_append = event.ends_append();
            content.push(header.flags.0);
            put_varint(&mut content, header.version);
            put_varint(&mut content, event.data().len() as u64);
            put_field(&mut content, event.body());
        }
        let last = batch.last().map_or(Checkpoint::START, |last| last.checkpoint());
        Ok(Self { frame: Frame::of(&content)?, last, size_bytes: content.len() })
    }
}

fn decode(content: &[u8], after: u64) -> Option<Batch> {
    let (mut input, mut batch) = (Input(content), Batch::default());
    batch.reserve(0, content.len());
    input.varint().filter(|first| first.checked_sub(1) == Some(after))?;
    let mut header =
        Header { position: after, flags: Flags(Flags::ENDS_APPEND), ..Header::default() };
    while !input.0.is_empty() {
        if header.flags.has(Flags::ENDS_APPEND) {
            header.mark = Mark(input.u64()?);
            header.recorded_at = Timestamp::from_micros(input.u64()?.cast_signed());
        }
        header.position = header.position.checked_add(1)?;
        (header.flags, header.version) = (Flags(input.byte()?), input.varint()?);
        let (data_bytes, body) = (input.length()?, input.field()?);
        let fill = |room: &mut [u8]| {
            room.get_mut(..body.len()).map(|room| room.copy_from_slice(body)).is_some()
        };
        batch.push_body(header, data_bytes, body.len(), fill).then_some(())?;
    }
    header.flags.has(Flags::ENDS_APPEND).then_some(batch)
}

pub(super) struct SegmentWriter {
    frames: Writer,
    folder: PathBuf,
    after: Checkpoint,
    pub last: Checkpoint,
    pub size_bytes: usize,
}

impl SegmentWriter {
    /// What the drafts in `folder` are named after.
    pub fn draft_path(folder: &Path) -> PathBuf {
        folder.join("events")
    }

    pub fn new(folder: &Path, after: Checkpoint) -> Result<Self> {
        let frames = Writer::beside(&Self::draft_path(folder), &Preamble { after })?;
        Ok(Self { frames, folder: folder.to_owned(), after, last: after, size_bytes: 0 })
    }

    pub fn put(&mut self, batch: &Packed) -> Result<()> {
        (self.last, self.size_bytes) = (batch.last, self.size_bytes + batch.size_bytes);
        self.frames.put(&batch.frame)
    }

    pub fn finish(self) -> Result<()> {
        let segment = Segment { first: self.after.position + 1, last: self.last };
        self.frames.finish(&segment.path(&self.folder), |draft| segment.check(draft, self.after))
    }
}
