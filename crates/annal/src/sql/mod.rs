//! Read-only SQL over the live log, which is the table `events`. The dialect is SQLite's.
//!
//! ```
//! # #[tokio::main] async fn main() -> annal::Result<()> {
//! # use annal::{NewEvent, Store, sql::Value};
//! # let store = Store::open("memory:").await?;
//! # store.append(NewEvent::new("account-7", "Deposited", r#"{"cents":250}"#)).await?;
//! let query = store.sql("SELECT sum(data ->> 'cents') FROM events WHERE stream = ?");
//! let rows = query.bind("account-7").run().await?.collect().await?;
//! assert_eq!(rows, [[Value::Integer(250)]]);
//! # Ok(()) }
//! ```

mod memory;
mod plan;
mod sandbox;
mod scope;
mod table;
mod value;

use std::{sync::Arc, time::Duration};

use annal_core::{Error, Query, Result};
use tokio::sync::{mpsc, oneshot};

use self::scope::Scope;
pub use self::value::Value;
use crate::Store;

/// Room for a sort of the largest events.
const MEMORY_BYTES: u64 = 512 << 20;

/// One row of an answer.
pub type Row = Vec<Value>;

impl Store {
    /// Starts a SQL query. It sees the log as it is when it is run, and cannot change anything.
    pub fn sql(&self, query: impl Into<String>) -> Sql {
        Sql {
            store: self.clone(),
            query: query.into(),
            parameters: Vec::new(),
            time_limit: None,
            memory_bytes: MEMORY_BYTES,
            categories: None,
            system: false,
            encrypted: false,
            progress: None,
        }
    }
}

/// A query that has not been run yet.
#[must_use = "nothing is read until `run` is awaited"]
pub struct Sql {
    store: Store,
    query: String,
    parameters: Vec<Value>,
    time_limit: Option<Duration>,
    memory_bytes: u64,
    categories: Option<Vec<String>>,
    system: bool,
    encrypted: bool,
    progress: Option<Box<dyn Fn(u64) + Send + Sync>>,
}

impl Sql {
    /// Gives the value of the next `?` in the query.
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.parameters.push(value.into());
        self
    }

    /// Stops the query, with an error, if its last row has not been taken after `limit`.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Stops the query, with an error, if it needs more than `bytes` of memory at once. The default
    /// is 512 MiB.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_bytes = bytes;
        self
    }

    /// Leaves every event outside these categories out of the table.
    pub fn categories(mut self, categories: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.categories = Some(categories.into_iter().map(Into::into).collect());
        self
    }

    /// Puts Annal's own streams in the table.
    pub fn with_system(mut self) -> Self {
        self.system = true;
        self
    }

    /// Leaves personal fields as they are stored, as [`Reader::encrypted`](crate::Reader::encrypted) does.
    pub fn encrypted(mut self) -> Self {
        self.encrypted = true;
        self
    }

    /// Calls `report` with the number of events in each batch that is read from the log.
    pub fn on_progress(mut self, report: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.progress = Some(Box::new(report));
        self
    }

    /// Compiles the query and starts it on a thread of its own.
    pub async fn run(self) -> Result<Rows> {
        for category in self.categories.iter().flatten() {
            Query::from(Query::category(category)).check()?;
        }
        let head = self.store.head().await?;
        let (compiled, columns) = oneshot::channel();
        let (sender, batches) = mpsc::channel(1);
        let scope = Arc::new(Scope::new(self, head, sender));
        let work = tokio::task::spawn_blocking(move || {
            sandbox::run(&scope, compiled).map_err(|cause| scope.explain(cause))
        });
        let mut rows = Rows { columns: Vec::new(), batches, work: Some(work) };
        match columns.await {
            Ok(columns) => rows.columns = columns,
            Err(_) => _ = rows.next().await?,
        }
        Ok(rows)
    }
}

/// The answer to a query, made as it is taken. Dropping it interrupts the query.
pub struct Rows {
    columns: Vec<String>,
    batches: mpsc::Receiver<Vec<Row>>,
    work: Option<tokio::task::JoinHandle<Result<()>>>,
}

impl Rows {
    /// The names of the columns.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The next rows, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        if let Some(batch) = self.batches.recv().await {
            return Ok(Some(batch));
        }
        let Some(work) = &mut self.work else { return Ok(None) };
        let outcome = work.await;
        self.work = None;
        outcome.map_err(Error::unavailable)?.map(|()| None)
    }

    /// All the rows at once. For answers that are known to be small.
    pub async fn collect(mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(batch) = self.next().await? {
            rows.extend(batch);
        }
        Ok(rows)
    }
}
