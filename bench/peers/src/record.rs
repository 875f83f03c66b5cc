//! Keys and values for the key-value stores, which keep a log from position to record and an
//! index from stream and version to position.

use anyhow::{Context, Result};
use bench_contract::Event;

/// Sorts by stream, then by version.
pub(crate) fn index_key(stream: &str, version: u64) -> Vec<u8> {
    [stream.as_bytes(), &[0], &version.to_be_bytes()].concat()
}

/// Writes `event` over `record`. The first byte says where the data starts.
pub(crate) fn encode(event: &Event, record: &mut Vec<u8>) -> Result<()> {
    let names = [event.stream.as_str(), event.event_type, event.tag.as_str()];
    let data_offset = 1 + 4 + names.iter().map(|name| 1 + name.len()).sum::<usize>();
    record.clear();
    record.push(u8::try_from(data_offset)?);
    record.extend(u32::try_from(event.version)?.to_le_bytes());
    for name in names {
        record.push(u8::try_from(name.len())?);
        record.extend(name.as_bytes());
    }
    record.extend(event.data.as_bytes());
    Ok(())
}

pub(crate) fn data(record: &[u8]) -> Result<&[u8]> {
    record.first().and_then(|&offset| record.get(offset.into()..)).context("a record is cut short")
}

/// Whether `stream` ends at `version`. Two point reads cost less than one seek in an LSM tree.
pub(crate) fn ends_at(
    stream: &str,
    version: u64,
    is_indexed: impl Fn(&[u8]) -> Result<bool>,
) -> Result<bool> {
    let reaches = version == 0 || is_indexed(&index_key(stream, version))?;
    Ok(reaches && !is_indexed(&index_key(stream, version + 1))?)
}
