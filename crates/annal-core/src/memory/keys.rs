use async_trait::async_trait;

use super::cells::MemoryCells;
use crate::{Cell, CellWrite, Cells, Durability::Durable, KeyStore, Result};

pub(super) struct MemoryKeys(pub MemoryCells);

#[async_trait]
impl KeyStore for MemoryKeys {
    async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Cell>>> {
        Ok(self.0.get_all(Durable, &keys))
    }

    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<Cell>> {
        self.0.list(Durable, prefix, after, limit).await
    }

    async fn write(&self, writes: Vec<CellWrite>) -> Result<u64> {
        // Races that tests look for need other tasks to get a turn.
        tokio::task::yield_now().await;
        self.0.write(Durable, writes).await
    }
}
