//! Parquet, written a row group at a time.

use std::sync::Arc;

use annal_core::{Batch, Error, Event, Result};
use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, Int64Type},
    file::{
        metadata::KeyValue,
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};

use super::Encoder;
use crate::columns::{Cell, Column};

/// [`Column::ALL`] in its order. Bytes need no base64 here.
const SCHEMA: &str = "message event {
    required int64 position;
    required binary stream (STRING);
    required int64 version;
    required binary id (STRING);
    required binary type (STRING);
    required int64 schema_version;
    required group tags (LIST) { repeated group list { required binary element (STRING); } }
    required int64 recorded_at (TIMESTAMP(MICROS,true));
    required int64 occurred_at (TIMESTAMP(MICROS,true));
    required binary content_type (STRING);
    optional binary metadata (STRING);
    optional binary data (STRING);
    optional binary metadata_bytes;
    optional binary data_bytes;
    optional binary personal (STRING);
}";

/// A row group is held in memory until it has this much, or this many rows.
const GROUP_BYTES: usize = 32 << 20;
const GROUP_EVENTS: usize = 131_072;

pub(super) struct RowGroups {
    file: SerializedFileWriter<Vec<u8>>,
    group: Batch,
}

impl RowGroups {
    pub fn new() -> Result<Self> {
        let version = KeyValue::new("annal.format".to_owned(), "1".to_owned());
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_key_value_metadata(Some(vec![version]))
            .build();
        let schema = Arc::new(parse_message_type(SCHEMA).map_err(Error::unavailable)?);
        let file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties));
        Ok(Self { file: file.map_err(Error::unavailable)?, group: Batch::default() })
    }

    fn write_group(&mut self) -> parquet::errors::Result<()> {
        if self.group.is_empty() {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for (column, _) in Column::ALL {
            let Some(mut writer) = group.next_column()? else { break };
            let mut values = Values::default();
            self.group.iter().for_each(|event| values.add(column, event));
            values.write(&mut writer)?;
            writer.close()?;
        }
        self.group.truncate(0);
        group.close().map(drop)
    }
}

impl Encoder for RowGroups {
    fn add(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        for event in batch.iter() {
            self.group.push(event);
            if self.group.size_bytes() >= GROUP_BYTES || self.group.len() >= GROUP_EVENTS {
                self.write_group().map_err(Error::unavailable)?;
            }
        }
        // The writer counts its own offsets, so what it has written can be taken away.
        out.append(self.file.inner_mut());
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.write_group().and_then(|()| self.file.finish()).map_err(Error::unavailable)?;
        out.append(self.file.inner_mut());
        Ok(())
    }
}

/// One column of a row group.
#[derive(Default)]
struct Values {
    numbers: Vec<i64>,
    /// The byte strings, end to end, and their lengths.
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    /// Parquet's levels: whether each entry has a value, and whether it continues a list.
    defined: Vec<i16>,
    repeated: Vec<i16>,
}

impl Values {
    fn add(&mut self, column: Column, event: Event<'_>) {
        match column {
            Column::Tags if event.tags().next().is_none() => self.add_bytes(None, false),
            Column::Tags => (event.envelope().tags().enumerate())
                .for_each(|(index, tag)| self.add_bytes(Some(tag), index > 0)),
            Column::MetadataBase64 => {
                let is_bytes = !event.metadata_is_json() && !event.metadata().is_empty();
                self.add_bytes(is_bytes.then(|| event.metadata()), false);
            }
            Column::DataBase64 => {
                self.add_bytes((!event.data_is_json()).then(|| event.data()), false)
            }
            _ => match column.of(event) {
                Cell::Null => self.add_bytes(None, false),
                Cell::Integer(number) => self.numbers.push(number),
                Cell::Time(time) => self.numbers.push(time.micros()),
                Cell::Text(text) => self.add_bytes(Some(&text), false),
            },
        }
    }

    fn add_bytes(&mut self, value: Option<&[u8]>, continues_list: bool) {
        self.defined.push(value.is_some().into());
        self.repeated.push(continues_list.into());
        self.lengths.extend(value.map(<[u8]>::len));
        self.bytes.extend_from_slice(value.unwrap_or_default());
    }

    fn write(self, writer: &mut SerializedColumnWriter<'_>) -> parquet::errors::Result<usize> {
        if !self.numbers.is_empty() {
            return writer.typed::<Int64Type>().write_batch(&self.numbers, None, None);
        }
        let (bytes, mut end) = (ByteArray::from(self.bytes), 0);
        let slice = |&length: &usize| {
            end += length;
            bytes.slice(end - length, length)
        };
        let values: Vec<_> = self.lengths.iter().map(slice).collect();
        let writer = writer.typed::<ByteArrayType>();
        let shape = writer.get_descriptor();
        let defined = (shape.max_def_level() > 0).then_some(&*self.defined);
        let repeated = (shape.max_rep_level() > 0).then_some(&*self.repeated);
        writer.write_batch(&values, defined, repeated)
    }
}
