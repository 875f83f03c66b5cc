//! The form of the server's cells: `{"format":1,"value":…}`.

use annal::{Error, Result};
use annal_core::Cell;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { format: FORMAT, value }).map_err(Error::unavailable)
}

pub(crate) fn decode<T: DeserializeOwned>(Cell { key, value, .. }: &Cell) -> Result<T> {
    let damaged = |cause| Error::corrupt(format!("cell {key} cannot be read: {cause}"));
    let stored: Versioned<&RawValue> = serde_json::from_slice(value).map_err(damaged)?;
    if stored.format > FORMAT {
        let found = stored.format;
        return Err(Error::invalid(
            key,
            format!("has format {found}, newer than this build's {FORMAT}"),
        ));
    }
    serde_json::from_str(stored.value.get()).map_err(damaged)
}
