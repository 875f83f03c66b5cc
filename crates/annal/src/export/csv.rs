use std::{borrow::Cow, mem};

use annal_core::{Batch, Error, Result};

use super::Encoder;
use crate::columns::{Cell, Column};

/// `text`, with an apostrophe before it if a spreadsheet could take it for a formula.
#[doc(hidden)]
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    let starts_formula = text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if !starts_formula {
        return text.into();
    }
    let is_number = text.strip_prefix('-').is_some_and(|rest| {
        rest.starts_with(|first: char| first.is_ascii_digit()) && rest.parse::<f64>().is_ok()
    });
    if is_number { text.into() } else { format!("'{text}").into() }
}

#[derive(Default)]
pub(super) struct Rows {
    has_header: bool,
}

impl Rows {
    fn write(&mut self, batch: &Batch, out: &mut Vec<u8>) -> csv::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        if !mem::replace(&mut self.has_header, true) {
            writer.write_record(Column::ALL.map(|(_, name)| name))?;
        }
        let mut record = csv::ByteRecord::new();
        for event in batch.iter() {
            record.clear();
            for (column, _) in Column::ALL {
                match column.of(event) {
                    Cell::Null => record.push_field(b""),
                    Cell::Integer(number) => record.push_field(number.to_string().as_bytes()),
                    Cell::Time(time) => record.push_field(time.to_string().as_bytes()),
                    Cell::Text(text) => {
                        let text = str::from_utf8(&text).unwrap_or_default();
                        record.push_field(spreadsheet_text(text).as_bytes());
                    }
                }
            }
            writer.write_byte_record(&record)?;
        }
        Ok(writer.flush()?)
    }
}

impl Encoder for Rows {
    fn add(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        self.write(batch, out).map_err(Error::unavailable)
    }

    /// With no events there is still a header.
    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.add(&Batch::default(), out)
    }
}
