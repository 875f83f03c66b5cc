//! Cells, in two SQLite files that any process may write.

mod file;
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

use self::file::CellFile;

/// The cells of an embedded store: `cells.sqlite`, which is durable, and `cache.sqlite`.
pub struct SqliteCells {
    directory: Box<Path>,
    durable: Arc<Mutex<CellFile>>,
    disposable: Arc<Mutex<CellFile>>,
    clock: Arc<dyn Clock>,
}

impl SqliteCells {
    /// Makes both files in a folder that exists, and keeps those that are there. Blocks.
    pub fn create(directory: &Path) -> Result<()> {
        CellFile::new(directory, Durability::Durable).create()?;
        CellFile::new(directory, Durability::Disposable).create()
    }

    /// The cells in `directory`. Each file is opened when it is first used.
    pub fn new(directory: &Path, clock: Arc<dyn Clock>) -> Self {
        let file = |table| Arc::new(Mutex::new(CellFile::new(directory, table)));
        Self {
            directory: directory.into(),
            durable: file(Durability::Durable),
            disposable: file(Durability::Disposable),
            clock,
        }
    }

    /// Reads both files whole, and replaces a damaged cache. Blocks.
    pub fn verify(&self, report: &mut Verification) {
        let describe = |error| match error {
            Error::Corrupt { message } => message,
            other => other.to_string(),
        };
        let durable = CellFile::new(&self.directory, Durability::Durable);
        report.damage.extend(durable.verify().err().map(describe));

        let mut cache = CellFile::new(&self.directory, Durability::Disposable);
        if let Err(error) = cache.verify() {
            let replaced = matches!(error, Error::Corrupt { .. }) && cache.replace().is_ok();
            let outcome = if replaced { "was replaced" } else { "can be deleted" };
            report.notices.push(format!("{}; it is only a cache, and {outcome}", describe(error)));
        }
    }

    /// Callers queue here rather than in the thread pool, so a file occupies one thread at most.
    async fn run<T: Send + 'static>(
        &self,
        table: Durability,
        work: impl FnOnce(&mut CellFile) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = match table {
            Durability::Durable => &self.durable,
            Durability::Disposable => &self.disposable,
        };
        let mut file = Arc::clone(file).lock_owned().await;
        tokio::task::spawn_blocking(move || work(&mut file))
            .await
            .map_err(Error::outcome_unknown)?
    }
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
