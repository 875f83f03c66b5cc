//! fjall: a log keyspace and an index keyspace, written in batches that sync.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result};
use bench_contract::{Digest, Event};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use crate::{CACHE_BYTES, Peer, check_condition, record};

pub(crate) struct Fjall {
    database: Database,
    log: Keyspace,
    index: Keyspace,
    head: u64,
}

impl Peer for Fjall {
    const NAME: &str = "fjall";

    fn create(folder: &Path) -> Result<Self> {
        let database = Database::builder(folder).cache_size(CACHE_BYTES as u64).open()?;
        let log = database.keyspace("log", KeyspaceCreateOptions::default)?;
        let index = database.keyspace("index", KeyspaceCreateOptions::default)?;
        Ok(Self { database, log, index, head: 0 })
    }

    fn commit(&mut self, group: &[&[Event]]) -> Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        let (mut position, mut value) = (self.head, Vec::new());
        // Reads do not see the batch, so the versions that it brings streams to are kept here.
        let mut pending = HashMap::new();
        for event in group.iter().copied().flatten() {
            let earlier = pending.insert(&event.stream, event.version);
            check_condition(event, |expected| match earlier {
                Some(version) => Ok(version == expected),
                None => record::ends_at(&event.stream, expected, |key| {
                    Ok(self.index.contains_key(key)?)
                }),
            })?;
            position += 1;
            record::encode(event, &mut value)?;
            let key = position.to_be_bytes();
            batch.insert(&self.log, key, value.as_slice());
            batch.insert(&self.index, record::index_key(&event.stream, event.version), key);
        }
        batch.commit()?;
        self.head = position;
        Ok(())
    }

    /// Journals and replaced tables are cleared away later, so only the live tables count.
    fn finish_load(&mut self, _folder: &Path) -> Result<u64> {
        for keyspace in [&self.log, &self.index] {
            keyspace.rotate_memtable_and_wait()?;
            keyspace.major_compact()?;
        }
        Ok(self.log.disk_space() + self.index.disk_space())
    }

    fn read(&self, stream: &str, digest: &mut Digest) -> Result<()> {
        let keys = record::index_key(stream, 0)..record::index_key(stream, u64::MAX);
        for entry in self.index.range(keys) {
            let value = self.log.get(entry.value()?)?.context("the index names no record")?;
            digest.add(record::data(&value)?);
        }
        Ok(())
    }

    fn scan(&self, digest: &mut Digest) -> Result<()> {
        for entry in self.log.iter() {
            digest.add(record::data(&entry.value()?)?);
        }
        Ok(())
    }
}
