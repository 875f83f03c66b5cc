//! SQLite: one table in log order, indexed only by stream and version.

use std::path::Path;

use anyhow::Result;
use bench_contract::{Digest, Event, disk_bytes};
use rusqlite::{Connection, Params};

use crate::{CACHE_BYTES, Peer, check_condition};

pub(crate) struct Sqlite(Connection);

impl Sqlite {
    fn fold(&self, query: &str, parameters: impl Params, digest: &mut Digest) -> Result<()> {
        let mut statement = self.0.prepare_cached(query)?;
        let mut rows = statement.query(parameters)?;
        while let Some(row) = rows.next()? {
            digest.add(row.get_ref(0)?.as_blob()?);
        }
        Ok(())
    }

    fn run(&self, statement: &str) -> Result<()> {
        self.0.prepare_cached(statement)?.execute([])?;
        Ok(())
    }

    fn insert(&self, group: &[&[Event]]) -> Result<()> {
        let mut version_of =
            self.0.prepare_cached("SELECT max(version) FROM events WHERE stream = ?")?;
        let mut insert =
            self.0.prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)")?;
        for event in group.iter().copied().flatten() {
            check_condition(event, |expected| {
                let actual: Option<i64> =
                    version_of.query_row([&event.stream], |row| row.get(0))?;
                Ok(actual.unwrap_or(0) == i64::try_from(expected)?)
            })?;
            let (version, data) = (i64::try_from(event.version)?, event.data.as_bytes());
            insert.execute((&event.stream, version, event.event_type, &event.tag, data))?;
        }
        Ok(())
    }
}

impl Peer for Sqlite {
    const NAME: &str = "sqlite";

    fn create(folder: &Path) -> Result<Self> {
        let connection = Connection::open(folder.join("events.sqlite"))?;
        let cache_kibibytes = CACHE_BYTES >> 10;
        connection.execute_batch(&format!(
            "PRAGMA locking_mode = EXCLUSIVE;
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA cache_size = -{cache_kibibytes};
             CREATE TABLE events (
                 position INTEGER PRIMARY KEY,
                 stream TEXT NOT NULL,
                 version INTEGER NOT NULL,
                 type TEXT NOT NULL,
                 tag TEXT NOT NULL,
                 data BLOB NOT NULL,
                 UNIQUE (stream, version)
             );"
        ))?;
        Ok(Self(connection))
    }

    fn commit(&mut self, group: &[&[Event]]) -> Result<()> {
        self.run("BEGIN IMMEDIATE")?;
        let inserted = self.insert(group);
        self.run(if inserted.is_ok() { "COMMIT" } else { "ROLLBACK" })?;
        inserted
    }

    fn finish_load(&mut self, folder: &Path) -> Result<u64> {
        self.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        disk_bytes(folder)
    }

    fn read(&self, stream: &str, digest: &mut Digest) -> Result<()> {
        self.fold("SELECT data FROM events WHERE stream = ? ORDER BY version", [stream], digest)
    }

    fn scan(&self, digest: &mut Digest) -> Result<()> {
        self.fold("SELECT data FROM events ORDER BY position", [], digest)
    }
}
