//! The table in which an application's transactions leave appends for the log.

use annal_core::{Error, Result};
use tokio_postgres::{GenericClient, Row, types::Type};

use crate::{
    database::Database,
    fault::{Fault, Outcome},
    schema::Part,
};

/// Each entry begins with this much that tells it from all others.
const NAME_BYTES: usize = 17;

/// An outbox's table in PostgreSQL. Applications use it through `annal::Outbox`.
pub struct PostgresOutbox(Database);

impl PostgresOutbox {
    /// Connects, and creates the table if it is missing.
    pub async fn open(url: &str) -> Result<Self> {
        let database = Database::new(url, true)?;
        database.prepare(Part::OUTBOX, true).await?;
        Ok(Self(database))
    }

    /// Adds an entry in the caller's transaction.
    pub async fn insert(&self, transaction: &impl GenericClient, entry: &[u8]) -> Result<()> {
        let sql = format!("INSERT INTO {}.outbox (append) VALUES ($1)", self.0.schema);
        let inserted = transaction.execute_typed(&sql, &[(&entry, Type::BYTEA)]).await;
        inserted.map(drop).map_err(|cause| Error::from(Fault::from(cause)))
    }

    /// The oldest entries with their numbers: at most `count`, and none that begins after `bytes`.
    pub async fn oldest(&self, count: usize, bytes: usize) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = format!(
            "SELECT turn, append FROM (
                 SELECT *, sum(octet_length(append)) OVER (ORDER BY turn) - octet_length(append) AS start
                 FROM {}.outbox ORDER BY turn LIMIT {count}
             ) oldest WHERE start < {bytes} ORDER BY turn",
            self.0.schema
        );
        let entry = |row: &Row| Ok((row.try_get(0)?, row.try_get(1)?));
        Ok(self.0.query(&sql, &[]).await?.iter().map(entry).collect::<Outcome<_>>()?)
    }

    /// Deletes entries. A number alone could be another's, after a failover that lost the tail.
    pub async fn remove(&self, entries: &[(i64, Vec<u8>)]) -> Result<()> {
        let (turns, names): (Vec<i64>, Vec<_>) =
            entries.iter().map(|(turn, entry)| (turn, entry.get(..NAME_BYTES))).unzip();
        let sql = format!(
            "DELETE FROM {}.outbox WHERE turn = ANY ($1) AND substr(append, 1, {NAME_BYTES}) = ANY ($2)",
            self.0.schema
        );
        self.0
            .query(&sql, &[(&turns, Type::INT8_ARRAY), (&names, Type::BYTEA_ARRAY)])
            .await
            .map(drop)
    }
}
