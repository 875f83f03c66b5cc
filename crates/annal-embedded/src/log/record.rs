//! One event on disk. A record needs nothing but its segment's header to be read.

use annal_core::{
    Batch, Event, Flags, Header, Mark, Timestamp,
    bytes::{Input, put_varint},
    limits,
};

use super::{Compressor, Dictionary, SegmentHeader};
use crate::frame;

/// More than the largest event with the most and longest names.
const MAX_BODY_BYTES: usize = limits::EVENT_BYTES + (4 << 20);

/// A record whose checksum is right.
pub(crate) struct Record<'a> {
    pub header: Header,
    /// Where the next record starts.
    pub end: usize,
    pub body_bytes: usize,
    data_bytes: usize,
    dictionaries: &'a [Dictionary],
    coding: u8,
    /// The payload, and whatever may be read after it.
    rest: &'a [u8],
    payload_bytes: usize,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub fn parse(
        segment: &'a SegmentHeader,
        bytes: &'a [u8],
        offset: usize,
        position: u64,
    ) -> Option<Self> {
        let (content, end) = frame::get(bytes, offset, position)?;
        let mut input = Input(content);
        let [flags, coding] = input.array()?;
        let mark = Mark(input.u64()?);
        let micros = segment.base_time.micros().wrapping_add(unzigzag(input.varint()?));
        let version = input.varint()?;
        let data_bytes = input.length()?;
        let body_bytes =
            data_bytes.checked_add(input.length()?).filter(|&sum| sum <= MAX_BODY_BYTES)?;
        let dictionaries = &segment.dictionaries;
        let recorded_at = Timestamp::from_micros(micros);
        let header = Header { position, version, recorded_at, mark, flags: Flags(flags) };
        let payload_bytes = input.0.len();
        let rest = bytes.get(end - payload_bytes..)?;
        Some(Self {
            header,
            end,
            body_bytes,
            data_bytes,
            dictionaries,
            coding,
            rest,
            payload_bytes,
        })
    }

    /// Keeps [`Self::unpack`] from reading past the record, where the file may be cut meanwhile.
    pub fn confined(self) -> Self {
        Self { rest: self.rest.get(..self.payload_bytes).unwrap_or_default(), ..self }
    }

    /// Adds the event to `batch`, and says whether it could.
    #[inline]
    #[must_use]
    pub fn unpack(&self, batch: &mut Batch) -> bool {
        batch.push_body(self.header, self.data_bytes, self.body_bytes, |room| {
            let length = Dictionary::expand(
                self.dictionaries,
                self.coding,
                self.rest,
                self.payload_bytes,
                room,
            );
            length == Some(self.body_bytes)
        })
    }
}

/// Writes the records of one segment.
pub(crate) struct RecordWriter {
    base_time: Timestamp,
    compressor: Compressor,
    fields: Vec<u8>,
}

impl RecordWriter {
    pub fn new(segment: &SegmentHeader) -> Self {
        let compressor = Compressor::new(&segment.dictionaries);
        Self { base_time: segment.base_time, compressor, fields: Vec::new() }
    }

    pub fn put(&mut self, out: &mut Vec<u8>, event: Event<'_>) {
        let (header, body, data_bytes) = (event.header(), event.body(), event.data().len());
        let (coding, payload) = self.compressor.compress(event);
        let fields = &mut self.fields;
        fields.clear();
        fields.extend_from_slice(&[header.flags.0, coding]);
        fields.extend_from_slice(&header.mark.0.to_le_bytes());
        put_varint(fields, zigzag(header.recorded_at.micros() - self.base_time.micros()));
        put_varint(fields, header.version);
        put_varint(fields, data_bytes as u64);
        put_varint(fields, (body.len() - data_bytes) as u64);
        frame::put(out, header.position, &[fields, payload]);
    }
}

/// Replicated events can be older than their segment.
fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

#[inline]
fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}
