//! redb: a log table and an index table. Its commits are durable by default.

use std::path::Path;

use anyhow::{Context, Result};
use bench_contract::{Digest, Event, disk_bytes};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::{CACHE_BYTES, Peer, check_condition, record};

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const INDEX: TableDefinition<&[u8], u64> = TableDefinition::new("index");

pub(crate) struct Redb {
    database: Database,
    head: u64,
}

impl Peer for Redb {
    const NAME: &str = "redb";

    fn create(folder: &Path) -> Result<Self> {
        let path = folder.join("events.redb");
        Ok(Self {
            database: Database::builder().set_cache_size(CACHE_BYTES).create(path)?,
            head: 0,
        })
    }

    fn commit(&mut self, group: &[&[Event]]) -> Result<()> {
        let transaction = self.database.begin_write()?;
        let (mut log, mut index) = (transaction.open_table(LOG)?, transaction.open_table(INDEX)?);
        let (mut position, mut value) = (self.head, Vec::new());
        for event in group.iter().copied().flatten() {
            check_condition(event, |expected| {
                record::ends_at(&event.stream, expected, |key| Ok(index.get(key)?.is_some()))
            })?;
            position += 1;
            record::encode(event, &mut value)?;
            log.insert(position, value.as_slice())?;
            index.insert(record::index_key(&event.stream, event.version).as_slice(), position)?;
        }
        drop((log, index));
        transaction.commit()?;
        self.head = position;
        Ok(())
    }

    fn finish_load(&mut self, folder: &Path) -> Result<u64> {
        disk_bytes(folder)
    }

    fn read(&self, stream: &str, digest: &mut Digest) -> Result<()> {
        let transaction = self.database.begin_read()?;
        let (log, index) = (transaction.open_table(LOG)?, transaction.open_table(INDEX)?);
        let (first, end) = (record::index_key(stream, 0), record::index_key(stream, u64::MAX));
        for entry in index.range(first.as_slice()..end.as_slice())? {
            let value = log.get(entry?.1.value())?.context("the index names no record")?;
            digest.add(record::data(value.value())?);
        }
        Ok(())
    }

    fn scan(&self, digest: &mut Digest) -> Result<()> {
        let transaction = self.database.begin_read()?;
        let log = transaction.open_table(LOG)?;
        for entry in log.iter()? {
            digest.add(record::data(entry?.1.value())?);
        }
        Ok(())
    }
}
