//! Cells and keys, in SQLite files that any process may write.

mod file;
mod keys;
mod row;
mod table;
#[cfg(test)]
mod tests;

use std::{path::Path, sync::Arc};

use annal_core::{
    Cell, CellWrite, Cells, Clock, Durability, Error, Result, Timestamp, Verification,
};
use async_trait::async_trait;
use tokio::sync::Mutex;

use self::file::{CellFile, Role};
pub use self::keys::SqliteKeys;

/// The cells of an embedded store: `cells.sqlite`, which is durable, and `cache.sqlite`.
pub struct SqliteCells {
    directory: Box<Path>,
    durable: Arc<Mutex<CellFile>>,
    disposable: Arc<Mutex<CellFile>>,
    clock: Arc<dyn Clock>,
}

impl SqliteCells {
    /// Makes both files, and that of the keys, in a folder that exists, and keeps those that are there. Blocks.
    pub fn create(directory: &Path) -> Result<()> {
        let roles = [Role::Cells, Role::Keys, Role::Cache];
        roles.into_iter().try_for_each(|role| CellFile::new(directory, role).create())
    }

    /// The cells in `directory`. Each file is opened when it is first used.
    pub fn new(directory: &Path, clock: Arc<dyn Clock>) -> Self {
        let file = |role| Arc::new(Mutex::new(CellFile::new(directory, role)));
        Self {
            directory: directory.into(),
            durable: file(Role::Cells),
            disposable: file(Role::Cache),
            clock,
        }
    }

    /// Reads all three files whole, and replaces a damaged cache. Blocks.
    pub fn verify(&self, report: &mut Verification) {
        let describe = |error| match error {
            Error::Corrupt { message } => message,
            other => other.to_string(),
        };
        for role in [Role::Cells, Role::Keys] {
            report.damage.extend(CellFile::new(&self.directory, role).verify().err().map(describe));
        }

        let mut cache = CellFile::new(&self.directory, Role::Cache);
        if let Err(error) = cache.verify() {
            let replaced = matches!(error, Error::Corrupt { .. }) && cache.replace().is_ok();
            let outcome = if replaced { "was replaced" } else { "can be deleted" };
            report.notices.push(format!("{}; it is only a cache, and {outcome}", describe(error)));
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        table: Durability,
        work: impl FnOnce(&mut CellFile) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = match table {
            Durability::Durable => &self.durable,
            Durability::Disposable => &self.disposable,
        };
        in_turn(file, work).await
    }
}

/// Callers queue here rather than in the thread pool, so a file occupies one thread at most.
async fn in_turn<T: Send + 'static>(
    file: &Arc<Mutex<CellFile>>,
    work: impl FnOnce(&mut CellFile) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut file = Arc::clone(file).lock_owned().await;
    tokio::task::spawn_blocking(move || work(&mut file)).await.map_err(Error::outcome_unknown)?
}

#[async_trait]
impl Cells for SqliteCells {
    async fn get(&self, table: Durability, key: &str) -> Result<Option<Cell>> {
        let key = key.to_owned();
        self.run(table, move |file| file.read(|database| table::get(database, &key))).await
    }

    async fn list(
        &self,
        table: Durability,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Cell>> {
        let (prefix, after) = (prefix.to_owned(), after.to_owned());
        self.run(table, move |file| {
            file.read(|database| table::list(database, &prefix, &after, limit))
        })
        .await
    }

    async fn write(&self, table: Durability, writes: Vec<CellWrite>) -> Result<u64> {
        writes.iter().try_for_each(CellWrite::check)?;
        self.run(table, move |file| file.with(|database| table::write(database, &writes))).await
    }

    async fn now(&self) -> Result<Timestamp> {
        Ok(self.clock.now())
    }
}
