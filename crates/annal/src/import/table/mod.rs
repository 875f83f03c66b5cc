//! CSV and its relatives: an event a row, with every column in its data.

mod header;
mod records;
mod values;

use annal_core::{Error, NewEvent, Payload, Result, bytes::put_field, limits};
use xxhash_rust::xxh3::Xxh3;

pub(super) use self::values::Values;
use self::{
    header::Header,
    records::{Record, Records},
    values::respelt,
};
use super::{Options, mapping::Mapping, text::Text};

pub(super) struct Table {
    records: Records,
    record: Record,
    header: Header,
    /// Each name as it is written before its value.
    keys: Vec<String>,
    keys_bytes: usize,
    /// How many cells the first row has.
    width: Option<usize>,
    repeated_headers: u64,
    decimal: Option<char>,
    pub values: Vec<Values>,
    /// Until all rows have been seen nobody knows which columns are numbers. So a first reading
    /// makes no data, and keeps a digest of the cells instead.
    pub digest: Option<Xxh3>,
    scratch: Vec<u8>,
}

impl Table {
    /// `known` is what an earlier reading found.
    pub fn open(
        text: &mut Text,
        options: &Options,
        wanted: &[String],
        known: Option<Vec<Values>>,
    ) -> Result<Self> {
        let (delimiter, width) = header::sniff(text.window(), options.delimiter);
        let mut records = Records::new(delimiter);
        let header = Header::find(text, &mut records, wanted, width)?;
        let key = |name: &String| format!("{}:", serde_json::Value::from(name.as_str()));
        let keys: Vec<_> = header.names.iter().map(key).collect();
        let digest = known.is_none().then(|| {
            let mut digest = Xxh3::new();
            digest.update(keys.concat().replace("\"\":", "").to_lowercase().as_bytes());
            digest
        });
        Ok(Self {
            records,
            record: Record::default(),
            header,
            keys_bytes: keys.iter().map(|key| key.len() + "null,".len()).sum(),
            values: known.unwrap_or_else(|| vec![Values::default(); keys.len()]),
            keys,
            width: None,
            repeated_headers: 0,
            decimal: options.decimal,
            digest,
            scratch: Vec::new(),
        })
    }

    pub fn next(&mut self, text: &mut Text, mapping: &mut Mapping) -> Result<Option<NewEvent>> {
        loop {
            if !self.records.next(text, &mut self.record)? {
                return Ok(None);
            }
            // Files that were joined have their header again.
            if !self.repeats_header() {
                break;
            }
            self.repeated_headers += 1;
        }
        self.check_width()?;
        let data = match &mut self.digest {
            None => self.data(),
            Some(digest) => {
                self.scratch.clear();
                let columns = self.header.names.iter().zip(&mut self.values);
                for (cell, (name, values)) in self.record.iter().zip(columns) {
                    if !name.is_empty() {
                        values.add(cell, self.decimal, text);
                        put_field(&mut self.scratch, cell.as_bytes());
                    }
                }
                digest.update(&self.scratch);
                // An escape takes six bytes.
                if 6 * self.scratch.len() + self.keys_bytes >= limits::EVENT_BYTES {
                    let size_bytes = self.write_data(false).len();
                    limits::check("data", size_bytes, limits::EVENT_BYTES, "bytes")?;
                }
                Payload::new("0")
            }
        };
        let mut event = NewEvent { data, ..NewEvent::new("", "", "") };
        let cell =
            |index: usize| self.header.mapped.get(index).map_or("", |&at| self.record.get(at));
        mapping.apply(&mut event, cell)?;
        Ok(Some(event))
    }

    fn repeats_header(&self) -> bool {
        let letters = |cell: &str| cell.chars().flat_map(char::to_lowercase).collect::<String>();
        let is_name = |(cell, name): (&str, &String)| {
            // Nearly every row is settled by the first test, with no allocation.
            cell.len() == name.len()
                && (cell.eq_ignore_ascii_case(name)
                    || (!cell.is_ascii() && letters(cell) == letters(name)))
        };
        self.record.iter().len() == self.header.cells.len()
            && self.record.iter().zip(&self.header.cells).all(is_name)
    }

    /// Rows may end with separators that the header lacks, or the reverse, if they all do.
    fn check_width(&mut self) -> Result<()> {
        let (cells, names) = (self.record.iter().len(), &self.header.names);
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let header_line = self.header.line;
        let is_stray = |&(index, cell): &(usize, &str)| {
            names.get(index).is_none_or(String::is_empty) && !cell.is_empty()
        };
        let message = match self.record.iter().enumerate().find(is_stray) {
            _ if cells < named => {
                format!("has only {cells} of the {named} columns that line {header_line} names")
            }
            Some((index, _)) => {
                format!(
                    "has a value in column {}, for which line {header_line} has no name",
                    index + 1
                )
            }
            None if *self.width.get_or_insert(cells) == cells => return Ok(()),
            None => {
                format!("has {cells} cells, and the rows before it {}", self.width.unwrap_or(0))
            }
        };
        Err(Error::invalid("", message))
    }

    fn data(&self) -> Payload {
        Payload::new(self.write_data(true))
    }

    fn write_data(&self, with_numbers: bool) -> Vec<u8> {
        let text = self.record.text();
        // Without an early exit the search compiles to vector code, and most rows need no escape.
        let needs_escapes = text
            .bytes()
            .fold(false, |any, byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
        let mut data = Vec::with_capacity(self.keys_bytes + text.len() + 1);
        for ((cell, key), values) in self.record.iter().zip(&self.keys).zip(&self.values) {
            if key == "\"\":" {
                continue;
            }
            data.push(if data.is_empty() { b'{' } else { b',' });
            data.extend_from_slice(key.as_bytes());
            if cell.is_empty() {
                data.extend_from_slice(b"null");
            } else if with_numbers && values.are_numbers() {
                data.extend_from_slice(respelt(cell, self.decimal).as_bytes());
            } else if needs_escapes {
                // Writing a string into memory cannot fail.
                _ = serde_json::to_writer(&mut data, cell);
            } else {
                data.push(b'"');
                data.extend_from_slice(cell.as_bytes());
                data.push(b'"');
            }
        }
        data.push(b'}');
        data
    }

    /// What whoever imports the table should know about how it was read.
    pub fn notes(&self) -> Vec<String> {
        let Header { cells, names, line, .. } = &self.header;
        let above = (*line > 1)
            .then(|| format!("the header is on line {line}; what is above it is left out"));
        let again = (self.repeated_headers > 0).then(|| {
            format!("rows that repeat the header are left out: {}", self.repeated_headers)
        });
        let renamed = (1..).zip(cells.iter().zip(names)).filter(|(_, (cell, name))| cell != name);
        let renamed =
            renamed.map(|(number, (_, name))| format!("column {number} is named {name:?}"));
        let texts = self.values.iter().zip(names).filter_map(|(values, name)| values.note(name));
        above.into_iter().chain(again).chain(renamed).chain(texts).collect()
    }
}
