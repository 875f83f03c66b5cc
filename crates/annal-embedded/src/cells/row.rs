//! What makes damage to a file of cells visible. SQLite has no checksums of its own.
//!
//! A cell's checksum shows that it is as written. The summary shows that no cell is missing, and
//! that none is an older version of itself.

use annal_core::{Cell, Error, bytes::Input};
use rusqlite::Row;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::table::Fault;

const FORMAT: u64 = 1;

pub fn checksum(key: &str, value: &[u8], revision: u64) -> u64 {
    xxh3_64_with_seed(value, xxh3_64_with_seed(key.as_bytes(), revision))
}

/// The cell in a row of `key, value, revision, checksum`, with that checksum.
pub fn decode(row: &Row) -> Result<(Cell, u64), Fault> {
    let key = String::from_utf8(row.get(0)?).map_err(|_| Fault::damage("a key is not text"))?;
    let value: Vec<u8> = row.get(1)?;
    let revision = row.get::<_, i64>(2)?.cast_unsigned();
    let stored = row.get::<_, i64>(3)?.cast_unsigned();
    if stored != checksum(&key, &value, revision) {
        return Err(Fault::damage(format_args!("cell {key:?} fails its checksum")));
    }
    Ok((Cell { key, value, revision }, stored))
}

/// All the cells of a file taken together. It changes in the same transaction as they do.
///
/// Stored as little-endian 64-bit numbers: the format, these fields, and a checksum of them.
/// Every later format keeps the first and the last, so that it is not mistaken for damage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// That of the last write.
    pub revision: u64,
    pub count: u64,
    /// The sum of the cells' checksums.
    pub digest: u64,
}

impl Summary {
    pub fn add(&mut self, checksum: u64) {
        self.count = self.count.wrapping_add(1);
        self.digest = self.digest.wrapping_add(checksum);
    }

    pub fn remove(&mut self, checksum: u64) {
        self.count = self.count.wrapping_sub(1);
        self.digest = self.digest.wrapping_sub(checksum);
    }

    pub fn encode(self) -> Vec<u8> {
        let fields = [FORMAT, self.revision, self.count, self.digest];
        let mut bytes = fields.map(u64::to_le_bytes).concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let damaged = || Fault::damage("its summary fails its checksum");
        let (fields, _) = (bytes.split_last_chunk())
            .filter(|(fields, stored)| xxh3_64(fields) == u64::from_le_bytes(**stored))
            .ok_or_else(damaged)?;
        let mut input = Input(fields);
        let mut next = || input.u64().ok_or_else(damaged);
        match next()? {
            FORMAT => Ok(Self { revision: next()?, count: next()?, digest: next()? }),
            format => {
                let message = format!(
                    "the cells are in format {format}, and this program knows format {FORMAT}; \
                     use a newer version of Annal"
                );
                Err(Error::invalid("store", message).into())
            }
        }
    }
}
