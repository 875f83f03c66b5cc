//! Small values kept beside the log: checkpoints, leases, snapshots.

use async_trait::async_trait;

use crate::{Conflict, Result, Timestamp, limits};

/// Which of the two separate tables of cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Durability {
    /// Synced before a write returns, and backed up. Damage is an error.
    Durable,
    /// Neither synced nor backed up. Any of them may vanish, and a damaged one reads as absent.
    Disposable,
}

/// A key with its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cell {
    /// The key.
    pub key: String,
    /// The value.
    pub value: Vec<u8>,
    /// Rises with every write to the table, so a durable cell never has the same one twice,
    /// even if it is deleted between. That makes it a fencing token too.
    pub revision: u64,
}

/// What a cell must be like for a write to happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellGuard {
    /// Anything.
    Any,
    /// It does not exist.
    Absent,
    /// It has this revision.
    Revision(u64),
}

/// A change to one cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CellWrite {
    /// The cell's key.
    pub key: String,
    /// What it must be like beforehand.
    pub guard: CellGuard,
    /// The new value, or `None` to delete it.
    pub value: Option<Vec<u8>>,
}

impl CellWrite {
    /// Sets a cell.
    pub fn set(key: impl Into<String>, value: impl Into<Vec<u8>>, guard: CellGuard) -> Self {
        Self { key: key.into(), guard, value: Some(value.into()) }
    }

    /// Deletes a cell.
    pub fn delete(key: impl Into<String>, guard: CellGuard) -> Self {
        Self { key: key.into(), guard, value: None }
    }

    /// Refuses a write that is malformed or past a limit. Every backend calls this.
    pub fn check(&self) -> Result<()> {
        limits::check_text("cell key", &self.key, limits::CELL_KEY_BYTES)?;
        let size_bytes = self.value.as_ref().map_or(0, Vec::len);
        limits::check("cell value", size_bytes, limits::CELL_BYTES, "bytes")
    }

    /// Refuses this write to a cell whose revision is `current`, unless the guard allows it.
    pub fn check_guard(&self, current: Option<u64>) -> Result<()> {
        match (self.guard, current) {
            (CellGuard::Any, _) | (CellGuard::Absent, None) => Ok(()),
            (CellGuard::Revision(wanted), Some(actual)) if wanted == actual => Ok(()),
            _ => Err(Conflict::Cell { key: self.key.clone() }.into()),
        }
    }
}

/// A backend's cells. Any process may write them, also one that cannot append.
#[async_trait]
pub trait Cells: Send + Sync {
    /// The cell with this key.
    async fn get(&self, table: Durability, key: &str) -> Result<Option<Cell>>;

    /// The first `limit` cells, in byte order of their keys, that begin with `prefix` and come
    /// after `after`.
    async fn list(
        &self,
        table: Durability,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Cell>>;

    /// Makes all of the changes or, if a guard fails, none. Guards see the cells as they were
    /// before the first change. Gives the revision that every cell it set now has.
    async fn write(&self, table: Durability, writes: Vec<CellWrite>) -> Result<u64>;

    /// The backend's clock, by which leases expire.
    async fn now(&self) -> Result<Timestamp>;
}
