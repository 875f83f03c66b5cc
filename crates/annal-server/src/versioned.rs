//! The server's durable cells, each in the form `{"format":1,"value":…}`.

use annal::{Error, Result, Store};
use annal_core::{Cell, CellGuard, CellWrite, Durability::Durable};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

const FORMAT: u32 = 1;
const PAGE_CELLS: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

/// The value under `key`, with its cell's revision.
pub(crate) async fn get<T: DeserializeOwned>(store: &Store, key: &str) -> Result<Option<(T, u64)>> {
    let cell = store.backend().cells().get(Durable, key).await?;
    cell.map(|cell| Ok((decode(&cell)?, cell.revision))).transpose()
}

/// Every key that begins with `prefix`, with its value.
pub(crate) async fn list<T: DeserializeOwned>(
    store: &Store,
    prefix: &str,
) -> Result<Vec<(String, T)>> {
    let mut all = Vec::<(String, T)>::new();
    loop {
        let after = all.last().map(|(key, _)| key.clone()).unwrap_or_default();
        let page = store.backend().cells().list(Durable, prefix, &after, PAGE_CELLS).await?;
        for cell in &page {
            all.push((cell.key.clone(), decode(cell)?));
        }
        if page.len() < PAGE_CELLS {
            return Ok(all);
        }
    }
}

pub(crate) async fn set(
    store: &Store,
    key: &str,
    value: &(impl Serialize + Sync),
    guard: CellGuard,
) -> Result<()> {
    let json = serde_json::to_vec(&Versioned { format: FORMAT, value });
    write(store, CellWrite::set(key, json.map_err(Error::unavailable)?, guard)).await
}

pub(crate) async fn delete(store: &Store, key: &str, guard: CellGuard) -> Result<()> {
    write(store, CellWrite::delete(key, guard)).await
}

async fn write(store: &Store, write: CellWrite) -> Result<()> {
    store.backend().cells().write(Durable, vec![write]).await.map(drop)
}

fn decode<T: DeserializeOwned>(Cell { key, value, .. }: &Cell) -> Result<T> {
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
