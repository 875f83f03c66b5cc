//! A window on the input as text, which knows its line numbers.

use std::{
    fmt::Display,
    io::{BufRead, BufReader},
};

use annal_core::{Error, Problem, Result};
use encoding_rs::{Decoder, DecoderResult, Encoding};
use flate2::bufread::MultiGzDecoder;

use super::input::Pass;

/// Room for the largest event in a full export, even one that is mostly line breaks.
const RECORD_BYTES: usize = 128 << 20;
const STEP_BYTES: usize = 64 << 10;
const BYTE_ORDER_MARK: char = '\u{feff}';

pub(super) struct Text {
    bytes: Box<dyn BufRead>,
    /// `None` at the end.
    decoder: Option<Decoder>,
    buffer: String,
    /// Where in the buffer the window begins, and where the latest record did.
    start: usize,
    record: usize,
    /// The lines that end before the buffer.
    lines: Lines,
}

#[derive(Clone, Copy, Default)]
struct Lines {
    count: u64,
    last_byte: u8,
}

impl Lines {
    /// A line ends with CR, LF or both.
    fn and(self, text: &str) -> Self {
        let ends = |(&before, &byte): (&u8, &u8)| {
            u32::from((byte == b'\r') | (byte == b'\n') & (before != b'\r'))
        };
        let bytes = text.as_bytes();
        let Some((first, rest)) = bytes.split_first() else { return self };
        let count = ends((&self.last_byte, first)) + bytes.iter().zip(rest).map(ends).sum::<u32>();
        Self { count: self.count + u64::from(count), last_byte: *rest.last().unwrap_or(first) }
    }
}

impl Text {
    /// A byte order mark overrules `encoding`. The text always ends with a line break.
    pub fn open(mut pass: Pass, encoding: &'static Encoding) -> Result<Self> {
        let unreadable = |cause| Error::invalid("input", cause);
        let mut bytes: Box<dyn BufRead> = match pass.fill_buf().map_err(unreadable)? {
            [0x1f, 0x8b, ..] => {
                Box::new(BufReader::with_capacity(STEP_BYTES, MultiGzDecoder::new(pass)))
            }
            _ => Box::new(pass),
        };
        let foreign = match bytes.fill_buf().map_err(unreadable)? {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                Some("is a spreadsheet or a zip archive; save or unpack it as CSV")
            }
            [b'P', b'A', b'R', b'1', 0..0x20, ..] => Some("is Parquet; export JSON Lines instead"),
            [_, 0, ..] | [0, _, ..] if encoding == encoding_rs::UTF_8 => {
                Some("is not UTF-8 text; if it is UTF-16, give --encoding utf-16le or utf-16be")
            }
            _ => None,
        };
        if let Some(message) = foreign {
            return Err(Error::invalid("input", message));
        }
        let (decoder, buffer) = (Some(encoding.new_decoder()), String::new());
        let mut text =
            Self { bytes, decoder, buffer, start: 0, record: 0, lines: Lines::default() };
        text.grow()?;
        Ok(text)
    }

    #[inline]
    pub fn window(&self) -> &str {
        self.buffer.get(self.start..).unwrap_or_default()
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Passes ASCII bytes that are `blank`, and gives the next. Errors are then at its line.
    #[inline]
    pub fn skip(&mut self, blank: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            self.start += self.window().bytes().take_while(|&byte| blank(byte)).count();
            self.record = self.start;
            match self.window().bytes().next() {
                None if self.grow()? => {}
                // Files that were joined have their byte order marks in the middle.
                Some(0xef) if self.window().starts_with(BYTE_ORDER_MARK) => {
                    self.start += BYTE_ORDER_MARK.len_utf8();
                }
                next => return Ok(next),
            }
        }
    }

    /// At least doubles the window, so that reading a record again each time costs little.
    /// Says whether there was any more.
    pub fn grow(&mut self) -> Result<bool> {
        let Some(mut decoder) = self.decoder.take() else { return Ok(false) };
        self.lines = self.lines.and(self.buffer.drain(..self.start).as_str());
        (self.start, self.record) = (0, 0);
        if self.buffer.len() >= RECORD_BYTES {
            let message = format!("goes on for over {RECORD_BYTES} bytes; is a quote not closed?");
            return Err(self.locate(Error::problem(Problem::TooLarge, "", message)));
        }
        let wanted_bytes = (2 * self.buffer.len()).clamp(STEP_BYTES, RECORD_BYTES);
        while self.buffer.len() < wanted_bytes {
            let bytes = match self.bytes.fill_buf() {
                Ok(bytes) => bytes,
                Err(cause) => return Err(self.fault_ahead(format_args!("cannot be read: {cause}"))),
            };
            let is_last = bytes.is_empty();
            self.buffer.reserve(bytes.len() + 16);
            let (outcome, read) =
                decoder.decode_to_string_without_replacement(bytes, &mut self.buffer, is_last);
            self.bytes.consume(read);
            if let DecoderResult::Malformed(..) = outcome {
                return Err(self.fault_ahead(format_args!(
                    "is not {} text; give the file's --encoding, such as windows-1252",
                    decoder.encoding().name(),
                )));
            }
            if is_last {
                self.buffer.push('\n');
                return Ok(true);
            }
        }
        self.decoder = Some(decoder);
        Ok(true)
    }

    /// The line on which the latest record begins.
    pub fn line(&self) -> u64 {
        self.lines.and(self.buffer.get(..self.record).unwrap_or_default()).count + 1
    }

    /// Puts the latest record's line before an error that names none.
    pub fn locate(&self, error: Error) -> Error {
        match error {
            Error::Invalid { field, problem, message } if !field.starts_with("line ") => {
                let message =
                    if field.is_empty() { message } else { format!("{field}: {message}") };
                Error::problem(problem, format!("line {}", self.line()), message)
            }
            other => other,
        }
    }

    fn fault_ahead(&self, message: impl Display) -> Error {
        Error::invalid(format!("line {}", self.lines.and(&self.buffer).count + 1), message)
    }
}

/// The start of `text`, in quotes, for a message.
pub(super) fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
