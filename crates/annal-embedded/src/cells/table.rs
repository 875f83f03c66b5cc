//! The SQL behind cells, which is the same for all the files.

use std::fmt::Display;

use annal_core::{Cell, CellWrite, Error};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, params};

use super::row::{self, Summary};

/// Keys are blobs so that they sort by their bytes, whatever those are.
const SCHEMA: &str = "
    CREATE TABLE summary (summary BLOB NOT NULL) STRICT;
    CREATE TABLE cells (
        key BLOB NOT NULL UNIQUE,
        revision INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        value BLOB NOT NULL
    ) STRICT;";

/// An error that does not know its file's name yet.
pub enum Fault {
    /// The file is not as it was written.
    Damage(String),
    /// It cannot be used now.
    Access { cause: String, outcome_unknown: bool },
    /// An answer for the caller, such as a conflict.
    Answer(Error),
}

impl Fault {
    pub fn damage(cause: impl Display) -> Self {
        Self::Damage(cause.to_string())
    }

    pub fn access(cause: impl Display) -> Self {
        Self::Access { cause: cause.to_string(), outcome_unknown: false }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Answer(error)
    }
}

/// The statements are fixed and right for a sound file, so whatever the machine is not to blame
/// for is damage: a missing table or a column of the wrong type as much as a broken page.
impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(
                ErrorCode::CannotOpen
                | ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::DiskFull
                | ErrorCode::FileLockingProtocolFailed
                | ErrorCode::OutOfMemory
                | ErrorCode::PermissionDenied
                | ErrorCode::ReadOnly
                | ErrorCode::SystemIoFailure,
            ) => Self::access(error),
            _ => Self::damage(error),
        }
    }
}

/// Makes the tables in a file that has none.
pub fn create(database: &Connection) -> Result<(), Fault> {
    let is_empty = || {
        let sql = "SELECT count(*) = 0 FROM sqlite_schema";
        database.query_row(sql, [], |row| row.get::<_, bool>(0))
    };
    if is_empty()? {
        let transaction = Transaction::new_unchecked(database, TransactionBehavior::Immediate)?;
        // Another process may have had the lock first.
        if is_empty()? {
            database.execute_batch(SCHEMA)?;
            database.execute("INSERT INTO summary VALUES (?)", [Summary::default().encode()])?;
        }
        transaction.commit()?;
    }
    Ok(())
}

pub fn summary(database: &Connection) -> Result<Summary, Fault> {
    let mut statement = database.prepare_cached("SELECT summary FROM summary")?;
    Summary::decode(&statement.query_row([], |row| row.get::<_, Vec<u8>>(0))?)
}

fn find(database: &Connection, key: &str) -> Result<Option<(Cell, u64)>, Fault> {
    let sql = "SELECT key, value, revision, checksum FROM cells WHERE key = ?";
    let mut statement = database.prepare_cached(sql)?;
    statement.query([key.as_bytes()])?.next()?.map(row::decode).transpose()
}

pub fn get(database: &Connection, key: &str) -> Result<Option<Cell>, Fault> {
    Ok(find(database, key)?.map(|(cell, _)| cell))
}

/// Gives `visit` the cells from `start` on, with their checksums, while it answers true.
fn scan(
    database: &Connection,
    start: &str,
    mut visit: impl FnMut(Cell, u64) -> bool,
) -> Result<(), Fault> {
    let sql = "SELECT key, value, revision, checksum FROM cells WHERE key >= ? ORDER BY key";
    let mut statement = database.prepare_cached(sql)?;
    let mut rows = statement.query([start.as_bytes()])?;
    while let Some((cell, checksum)) = rows.next()?.map(row::decode).transpose()? {
        if !visit(cell, checksum) {
            break;
        }
    }
    Ok(())
}

pub fn list(
    database: &Connection,
    prefix: &str,
    after: &str,
    limit: usize,
) -> Result<Vec<Cell>, Fault> {
    let mut cells = Vec::new();
    scan(database, prefix.max(after), |cell, _| {
        let in_range = cells.len() < limit && cell.key.starts_with(prefix);
        if in_range && cell.key != after {
            cells.push(cell);
        }
        in_range
    })?;
    Ok(cells)
}

pub fn write(database: &Connection, writes: &[CellWrite]) -> Result<u64, Fault> {
    let transaction = Transaction::new_unchecked(database, TransactionBehavior::Immediate)?;
    let mut summary = summary(database)?;
    for write in writes {
        write.check_guard(get(database, &write.key)?.map(|cell| cell.revision))?;
    }
    summary.revision += 1;
    let revision = summary.revision;
    for CellWrite { key, value, .. } in writes {
        if let Some((_, checksum)) = find(database, key)? {
            summary.remove(checksum);
            database
                .prepare_cached("DELETE FROM cells WHERE key = ?")?
                .execute([key.as_bytes()])?;
        }
        if let Some(value) = value {
            let checksum = row::checksum(key, value, revision);
            summary.add(checksum);
            let row =
                params![key.as_bytes(), revision.cast_signed(), checksum.cast_signed(), value];
            database.prepare_cached("INSERT INTO cells VALUES (?, ?, ?, ?)")?.execute(row)?;
        }
    }
    database.prepare_cached("UPDATE summary SET summary = ?")?.execute([summary.encode()])?;
    transaction.commit().map_err(|error| {
        let outcome_unknown = error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy);
        match error.into() {
            Fault::Access { cause, .. } => Fault::Access { cause, outcome_unknown },
            damage => damage,
        }
    })?;
    Ok(revision)
}

/// Reads the whole file. SQLite checks that a look-up reaches each row, and the summary that the
/// rows are the ones that were written.
pub fn check(database: &Connection) -> Result<(), Fault> {
    let _snapshot = database.unchecked_transaction()?;
    let stored = summary(database)?;
    let verdict: String = database.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Fault::damage(verdict.replace('\n', " ")));
    }
    let mut found = Summary { revision: stored.revision, ..Summary::default() };
    scan(database, "", |_, checksum| {
        found.add(checksum);
        true
    })?;
    if found != stored {
        let (found, stored) = (found.count, stored.count);
        return Err(Fault::Damage(format!("its {found} cells are not the {stored} last written")));
    }
    Ok(())
}
