//! How consumers' bookkeeping is laid out in cells.
//!
//! A key is `consumers/TABLE/"NAME"/PART`, and a value is `{"format":1,"value":…}`.

use annal_core::{Cell, CellGuard, CellWrite, Durability, Error, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Store, formats};

const FORMAT: u32 = 1;
const PAGE_CELLS: usize = 1000;

/// A kind of value that consumers keep in cells.
pub(crate) trait Record: Serialize + DeserializeOwned {
    const TABLE: &str;
    const DURABILITY: Durability;
}

/// A record as it was read.
#[derive(Clone, Debug)]
pub(crate) struct Kept<R> {
    pub key: String,
    pub revision: u64,
    pub value: R,
}

impl<R> Kept<R> {
    /// Deletes it, unless it has changed since it was read.
    pub fn deletion(&self) -> CellWrite {
        CellWrite::delete(&self.key, CellGuard::Revision(self.revision))
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

/// With an empty `part`, this is also the prefix of all the consumer's keys in the table: the
/// quotes keep one name from being the beginning of another.
pub(crate) fn key<R: Record>(consumer: &str, part: &str) -> String {
    format!("{}{}/{part}", table::<R>(), serde_json::Value::from(consumer))
}

/// The prefix of every consumer's keys in the table.
pub(crate) fn table<R: Record>() -> String {
    format!("consumers/{}/", R::TABLE)
}

pub(crate) async fn get<R: Record>(store: &Store, key: &str) -> Result<Option<Kept<R>>> {
    store.backend().cells().get(R::DURABILITY, key).await?.map(decode).transpose()
}

pub(crate) async fn list<R: Record>(store: &Store, prefix: &str) -> Result<Vec<Kept<R>>> {
    let mut records: Vec<Kept<R>> = Vec::new();
    loop {
        let after = records.last().map_or("", |last| &last.key);
        let page = store.backend().cells().list(R::DURABILITY, prefix, after, PAGE_CELLS).await?;
        let is_last = page.len() < PAGE_CELLS;
        for cell in page {
            records.push(decode(cell)?);
        }
        if is_last {
            return Ok(records);
        }
    }
}

pub(crate) fn set<R: Record>(key: &str, value: &R, guard: CellGuard) -> Result<CellWrite> {
    let bytes = serde_json::to_vec(&Versioned { format: FORMAT, value });
    Ok(CellWrite::set(key, bytes.map_err(|cause| Error::invalid(key, cause))?, guard))
}

/// Writes one record, and gives its new revision.
pub(crate) async fn put<R: Record>(
    store: &Store,
    key: &str,
    value: &R,
    guard: CellGuard,
) -> Result<u64> {
    write::<R>(store, vec![set(key, value, guard)?]).await
}

/// Makes changes, all or none, where records like `R` are kept.
pub(crate) async fn write<R: Record>(store: &Store, writes: Vec<CellWrite>) -> Result<u64> {
    store.backend().cells().write(R::DURABILITY, writes).await
}

/// The guard that holds while a cell stays as it was read.
pub(crate) fn unchanged<R>(kept: Option<&Kept<R>>) -> CellGuard {
    kept.map_or(CellGuard::Absent, |kept| CellGuard::Revision(kept.revision))
}

fn decode<R: Record>(Cell { key, value, revision }: Cell) -> Result<Kept<R>> {
    let damaged = |cause| Error::corrupt(format!("cell {key} cannot be read: {cause}"));
    let Versioned::<&RawValue> { format, value } =
        serde_json::from_slice(&value).map_err(damaged)?;
    formats::check(format_args!("cell {key}"), format, FORMAT)?;
    let value = serde_json::from_str(value.get()).map_err(damaged)?;
    Ok(Kept { key, revision, value })
}
