//! The cells of CSV and its relatives.

use std::ops::Range;

use annal_core::{Error, Result};
use csv_core::ReadFieldResult;

use crate::import::text::Text;

const CELLS: usize = 100_000;

/// The text of a row's cells. Spaces around a value are not part of it, unless in quotes.
#[derive(Default)]
pub(super) struct Record {
    text: String,
    cells: Vec<Range<usize>>,
}

impl Record {
    #[inline]
    pub fn get(&self, index: usize) -> &str {
        self.cells.get(index).and_then(|cell| self.text.get(cell.clone())).unwrap_or_default()
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.cells.iter().map(|cell| self.text.get(cell.clone()).unwrap_or_default())
    }

    /// All the cells, end to end.
    pub fn text(&self) -> &str {
        &self.text
    }
}

pub(super) struct Records {
    parser: csv_core::Reader,
    delimiter: u8,
    unquoted: Vec<u8>,
}

impl Records {
    pub fn new(delimiter: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        Self { parser, delimiter, unquoted: Vec::new() }
    }

    /// Reads the next row that is not empty, and says whether there was one.
    pub fn next(&mut self, text: &mut Text, record: &mut Record) -> Result<bool> {
        while text.skip(|byte| self.is_padding(byte) || matches!(byte, b'\r' | b'\n'))?.is_some() {
            match self.parse(text.window().as_bytes(), record)? {
                Some(length) => text.advance(length),
                None if text.grow()? => {
                    self.parser.reset();
                    continue;
                }
                None => return Err(Error::invalid("", "has a quote that is never closed")),
            }
            if !record.text.trim_start().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn is_padding(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && byte != self.delimiter
    }

    /// The length of the row that `input` begins with, or `None` if it does not end there.
    fn parse(&mut self, input: &[u8], record: &mut Record) -> Result<Option<usize>> {
        if self.unquoted.len() <= input.len() {
            self.unquoted.resize(input.len() + 1, 0);
        }
        record.cells.clear();
        let (mut rest, mut start) = (input, 0);
        while record.cells.len() < CELLS {
            let padding = rest.iter().take_while(|&&byte| self.is_padding(byte)).count();
            rest = rest.split_at(padding).1;
            if rest.is_empty() {
                return Ok(None);
            }
            let room = self.unquoted.get_mut(start..).unwrap_or_default();
            let (outcome, read, written) = self.parser.read_field(rest, room);
            let ReadFieldResult::Field { record_end } = outcome else { return Ok(None) };
            let spelt = rest.split_at(read.saturating_sub(1)).0;
            let padding = spelt.iter().rev().take_while(|&&byte| self.is_padding(byte)).count();
            let end = start + written.saturating_sub(padding);
            let value = self.unquoted.get(start..end).unwrap_or_default();
            // The parser would go on, and a stray quote would join rows unnoticed.
            if spelt.starts_with(b"\"")
                && !is_quoted(spelt.split_at(spelt.len() - padding).0, value)
            {
                let number = record.cells.len() + 1;
                return Err(Error::invalid(
                    "",
                    format!("cell {number} has text after its closing quote"),
                ));
            }
            record.cells.push(start..end);
            (rest, start) = (rest.split_at(read).1, end);
            if record_end {
                let text = str::from_utf8(self.unquoted.split_at(end).0);
                text.map_err(|cause| Error::invalid("", cause))?.clone_into(&mut record.text);
                return Ok(Some(input.len() - rest.len()));
            }
        }
        Err(Error::invalid("", format!("has over {CELLS} cells")))
    }
}

/// Whether `spelt` is `value` in quotes, with each quote inside it doubled.
#[inline]
fn is_quoted(spelt: &[u8], value: &[u8]) -> bool {
    let quotes = value.iter().filter(|&&byte| byte == b'"').count();
    spelt.ends_with(b"\"") && spelt.len() == value.len() + quotes + 2
}
