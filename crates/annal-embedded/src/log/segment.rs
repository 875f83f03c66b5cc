//! One file of the log: a header, a copy of it, and records.

use std::sync::Arc;

use annal_core::{Checkpoint, Mark, Timestamp, bytes::Input};

use super::{Dictionary, FOLDER, Record};
use crate::{
    FORMAT_VERSION,
    disk::View,
    fault::{Fault, Outcome},
    frame,
};

const MAGIC: &[u8; 8] = b"ANNALLOG";
/// More than a header with the most dictionaries and the longest type names.
const MAX_HEADER_BYTES: usize = 320 << 10;

/// Segments are numbered so that a listing shows whether one is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub number: u64,
    pub first_position: u64,
}

impl SegmentName {
    pub fn parse(file_name: &str) -> Option<Self> {
        let (number, first) = file_name.strip_suffix(".log")?.split_once('-')?;
        let name = Self { number: number.parse().ok()?, first_position: first.parse().ok()? };
        (name.path() == format!("{FOLDER}/{file_name}")).then_some(name)
    }

    pub fn path(self) -> String {
        format!("{FOLDER}/{:06}-{:015}.log", self.number, self.first_position)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct SegmentHeader {
    /// Random, and the same in all of a store's segments.
    pub store_id: u64,
    /// The event before this segment's first.
    pub previous: Checkpoint,
    /// What records' times are counted from.
    pub base_time: Timestamp,
    pub dictionaries: Vec<Dictionary>,
}

impl SegmentHeader {
    /// Both copies: every record in the segment depends on it.
    pub fn encode(&self) -> Vec<u8> {
        let mut content = vec![FORMAT_VERSION];
        let base_time = self.base_time.micros().cast_unsigned();
        for number in [self.store_id, self.previous.position, self.previous.mark.0, base_time] {
            content.extend_from_slice(&number.to_le_bytes());
        }
        self.dictionaries.iter().for_each(|dictionary| dictionary.put(&mut content));
        let mut copy = MAGIC.to_vec();
        frame::put(&mut copy, 0, &[&content]);
        copy.repeat(2)
    }

    fn decode(content: &[u8]) -> Option<Self> {
        let mut input = Input(content);
        let mut header = Self {
            store_id: input.u64()?,
            previous: Checkpoint { position: input.u64()?, mark: Mark(input.u64()?) },
            base_time: Timestamp::from_micros(input.u64()?.cast_signed()),
            dictionaries: Vec::new(),
        };
        while !input.0.is_empty() {
            header.dictionaries.push(Dictionary::take(&mut input)?);
        }
        Some(header)
    }
}

#[derive(Clone)]
pub(crate) struct Segment {
    pub name: SegmentName,
    pub header: Arc<SegmentHeader>,
    /// Where the first record starts.
    pub records_start: usize,
    pub bytes: View,
}

impl Segment {
    pub fn parse(name: SegmentName, bytes: View) -> Outcome<Self> {
        let path = name.path();
        let copy_at = |offset: usize| {
            let after_magic = bytes.get(offset..)?.strip_prefix(MAGIC)?;
            let (content, frame_bytes) = frame::get(after_magic, 0, 0)?;
            let copy_bytes = MAGIC.len() + frame_bytes;
            (offset == 0 || offset == copy_bytes).then_some((content.split_first()?, copy_bytes))
        };
        let damaged = || Fault::corrupt(format!("the header of {path} is damaged"));
        let mut offsets = 0..bytes.len().min(MAX_HEADER_BYTES);
        let ((&version, content), copy_bytes) = offsets.find_map(copy_at).ok_or_else(damaged)?;
        Fault::check_format(&path, version)?;
        let header = SegmentHeader::decode(content).ok_or_else(damaged)?;
        if header.previous.position.checked_add(1) != Some(name.first_position) {
            return Err(Fault::corrupt(format!("{path} does not hold the positions in its name")));
        }
        Ok(Self { name, header: Arc::new(header), records_start: 2 * copy_bytes, bytes })
    }

    pub fn both_headers_are_whole(&self) -> bool {
        self.bytes.starts_with(&self.header.encode())
    }

    pub fn record(&self, offset: usize, position: u64) -> Outcome<Record<'_>> {
        Record::parse(&self.header, &self.bytes, offset, position)
            .ok_or_else(|| self.damage(offset, position))
    }

    #[cold]
    pub fn damage(&self, offset: usize, position: u64) -> Fault {
        let path = self.name.path();
        Fault::corrupt(format!(
            "the event at position {position} is damaged or missing ({path}, byte {offset})"
        ))
    }
}
