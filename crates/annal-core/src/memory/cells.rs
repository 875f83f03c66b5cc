use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{Cell, CellWrite, Cells, Clock, Durability, Result, Timestamp};

#[derive(Default)]
struct Table {
    cells: BTreeMap<String, Cell>,
    revision: u64,
}

pub(super) struct MemoryCells {
    tables: Mutex<HashMap<Durability, Table>>,
    clock: Arc<dyn Clock>,
}

impl MemoryCells {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { tables: Mutex::default(), clock }
    }

    pub fn get_all(&self, table: Durability, keys: &[String]) -> Vec<Option<Cell>> {
        self.with(table, |table| keys.iter().map(|key| table.cells.get(key).cloned()).collect())
    }

    fn with<T>(&self, table: Durability, work: impl FnOnce(&mut Table) -> T) -> T {
        work(self.tables.lock().entry(table).or_default())
    }
}

#[async_trait]
impl Cells for MemoryCells {
    async fn get(&self, table: Durability, key: &str) -> Result<Option<Cell>> {
        Ok(self.with(table, |table| table.cells.get(key).cloned()))
    }

    async fn list(
        &self,
        table: Durability,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Cell>> {
        let wanted = |cell: &&Cell| cell.key.starts_with(prefix) && *cell.key > *after;
        Ok(self.with(table, |table| {
            table.cells.values().filter(wanted).take(limit).cloned().collect()
        }))
    }

    async fn write(&self, table: Durability, writes: Vec<CellWrite>) -> Result<u64> {
        writes.iter().try_for_each(CellWrite::check)?;
        self.with(table, |table| {
            for write in &writes {
                write.check_guard(table.cells.get(&write.key).map(|cell| cell.revision))?;
            }
            table.revision += 1;
            let revision = table.revision;
            for CellWrite { key, value, .. } in writes {
                match value {
                    Some(value) => table.cells.insert(key.clone(), Cell { key, value, revision }),
                    None => table.cells.remove(&key),
                };
            }
            Ok(revision)
        })
    }

    async fn now(&self) -> Result<Timestamp> {
        Ok(self.clock.now())
    }
}
