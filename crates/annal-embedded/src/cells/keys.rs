//! The key store, which is a third file of cells.

use std::{path::Path, sync::Arc};

use annal_core::{Cell, CellWrite, KeyStore, Keys, Result};
use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{
    file::{CellFile, Role},
    in_turn, table,
};

/// `keys.sqlite` in an embedded store's folder.
pub struct SqliteKeys(Arc<Mutex<CellFile>>);

impl SqliteKeys {
    /// The file is opened when it is first used.
    pub fn new(directory: &Path) -> Self {
        Self(Arc::new(Mutex::new(CellFile::new(directory, Role::Keys))))
    }
}

#[async_trait]
impl KeyStore for SqliteKeys {
    async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Cell>>> {
        in_turn(&self.0, move |file| {
            file.with(|database| {
                let _snapshot = database.unchecked_transaction()?;
                keys.iter().map(|key| table::get(database, key)).collect()
            })
        })
        .await
    }

    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<Cell>> {
        let (prefix, after) = (prefix.to_owned(), after.to_owned());
        in_turn(&self.0, move |file| {
            // A reader notices that a key is missing, but a backup of them all would not.
            if prefix == Keys::PREFIX && after.is_empty() {
                file.verify()?;
            }
            file.with(|database| table::list(database, &prefix, &after, limit))
        })
        .await
    }

    async fn write(&self, writes: Vec<CellWrite>) -> Result<u64> {
        writes.iter().try_for_each(CellWrite::check)?;
        in_turn(&self.0, move |file| file.with(|database| table::write(database, &writes))).await
    }

    /// `secure_delete` misses the copies that moving rows between pages leaves in their gaps.
    async fn purge(&self) -> Result<()> {
        in_turn(&self.0, |file| file.with(|database| Ok(database.execute_batch("VACUUM")?))).await
    }
}
