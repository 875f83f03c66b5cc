//! Clearing the traces of deleted rows, after an erasure.

use annal_core::{Error, Result};
use rusqlite::Connection;

use super::{Fault, SqliteSink};

/// Spares each start of the application a rewrite of the file.
const TABLE: &str =
    "CREATE TABLE IF NOT EXISTS annal_purged (projection TEXT PRIMARY KEY, erasure INTEGER)";

impl SqliteSink {
    /// A dropped table's pages are overwritten whole. A deleted row is too, but not the copies that
    /// moving it between pages has left in their gaps, which only a rewrite clears.
    pub(super) async fn clear_traces(
        &self,
        projection: &str,
        mended_for: Option<u64>,
    ) -> Result<()> {
        let projection = projection.to_owned();
        self.with_writer(move |sql| {
            if let Some(erasure) = mended_for {
                let purged = (projection, erasure.cast_signed());
                sql.execute_batch(TABLE)?;
                let select = "SELECT 1 FROM annal_purged WHERE projection = ?1 AND erasure = ?2";
                if !sql.prepare(select)?.exists(purged.clone())? {
                    sql.execute_batch("VACUUM")?;
                    sql.execute("REPLACE INTO annal_purged VALUES (?1, ?2)", purged)?;
                }
            }
            empty_the_wal(sql)
        })
        .await
    }
}

fn empty_the_wal(sql: &Connection) -> Result<(), Fault> {
    if sql.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        let place = sql.path().unwrap_or_default();
        let message = format!("{place}: an open transaction keeps erased rows in the WAL");
        return Err(Error::unavailable(message).into());
    }
    Ok(())
}
