//! The three tables of cells: durable, disposable, and the keys of personal data.

use std::sync::Arc;

use annal_core::{
    Cell, CellGuard, CellWrite, Cells, Conflict, Durability, Error, KeyStore, Result, Timestamp,
};
use async_trait::async_trait;
use tokio_postgres::{Row, types::Type};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    columns::signed,
    database::{Database, Lease},
    fault::Outcome,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Table(&'static str);

pub(crate) const CELLS: Table = Table("cells");
pub(crate) const KEYS: Table = Table("keys");
const DISPOSABLE: Table = Table("disposable");

impl From<Durability> for Table {
    fn from(durability: Durability) -> Self {
        match durability {
            Durability::Durable => CELLS,
            Durability::Disposable => DISPOSABLE,
        }
    }
}

/// To a cell's, the server adds the revision, by exclusive or.
pub(crate) fn checksum(key: &[u8], value: &[u8]) -> i64 {
    xxh3_64_with_seed(value, xxh3_64(key)).cast_signed()
}

/// The bounds, from the first and below the second, of the names that begin with `prefix` and come
/// after `after`. No name holds a zero byte, and no UTF-8 the byte 255.
pub(crate) fn range(prefix: &[u8], after: &[u8]) -> (Vec<u8>, Vec<u8>) {
    ([after, &[0]].concat().max(prefix.to_vec()), [prefix, &[255]].concat())
}

impl Table {
    fn decode(self, row: &Row) -> Outcome<Option<Cell>> {
        let Some(key) = row.try_get::<_, Option<&[u8]>>("key")? else { return Ok(None) };
        let (value, revision): (Vec<u8>, i64) = (row.try_get("value")?, row.try_get("revision")?);
        let is_whole = row.try_get::<_, i64>("checksum")? == checksum(key, &value) ^ revision;
        let key = String::from_utf8_lossy(key).into_owned();
        match is_whole {
            true => Ok(Some(Cell { key, value, revision: revision.cast_unsigned() })),
            false if self == DISPOSABLE => Ok(None),
            false => {
                Err(Error::corrupt(format!("{key:?} in {} fails its checksum", self.0)).into())
            }
        }
    }

    fn source(self, database: &Database) -> String {
        format!("{}.{}", database.schema, self.0)
    }

    async fn get(self, database: &Database, keys: Vec<&[u8]>) -> Result<Vec<Option<Cell>>> {
        let sql = format!(
            "SELECT key, value, revision, checksum FROM unnest($1) WITH ORDINALITY asked (name, nth)
             LEFT JOIN LATERAL (SELECT * FROM {}
                 WHERE start = substr(name, 1, 1024) AND hash = sha256(name) LIMIT 1) cell ON true
             ORDER BY nth",
            self.source(database)
        );
        let rows = database.query(&sql, &[(&keys, Type::BYTEA_ARRAY)]).await?;
        rows.iter().map(|row| Ok(self.decode(row)?)).collect()
    }

    pub async fn list(
        self,
        database: &Database,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Cell>> {
        let sql = format!(
            "SELECT key, value, revision, checksum FROM {}
             WHERE start BETWEEN substr($1, 1, 1024) AND $2 AND key >= $1 AND key < $2
             ORDER BY start, key LIMIT $3",
            self.source(database)
        );
        let ((low, high), limit) =
            (range(prefix.as_bytes(), after.as_bytes()), signed(limit as u64));
        let parameters =
            [(&low as _, Type::BYTEA), (&high as _, Type::BYTEA), (&limit as _, Type::INT8)];
        let rows = database.query(&sql, &parameters).await?;
        rows.iter().filter_map(|row| self.decode(row).map_err(Error::from).transpose()).collect()
    }

    async fn write(self, database: &Database, writes: &[CellWrite]) -> Result<u64> {
        writes.iter().try_for_each(CellWrite::check)?;
        let (mut keys, mut guards, mut values, mut checksums) = (vec![], vec![], vec![], vec![]);
        for CellWrite { key, guard, value } in writes {
            keys.push(key.as_bytes());
            guards.push(match *guard {
                CellGuard::Any => None,
                CellGuard::Absent => Some(0),
                CellGuard::Revision(0) => Some(-1),
                CellGuard::Revision(revision) => Some(signed(revision)),
            });
            values.push(value.as_deref());
            checksums.push(checksum(key.as_bytes(), value.as_deref().unwrap_or_default()));
        }
        let sql = format!("SELECT * FROM {}.write_{}($1, $2, $3, $4)", database.schema, self.0);
        let write = async |mut lease: Lease| {
            let row = lease
                .call(
                    &sql,
                    &[
                        (&keys, Type::BYTEA_ARRAY),
                        (&guards, Type::INT8_ARRAY),
                        (&values, Type::BYTEA_ARRAY),
                        (&checksums, Type::INT8_ARRAY),
                    ],
                )
                .await?;
            match row
                .try_get::<_, Option<i64>>("refused")?
                .and_then(|nth| writes.get(nth as usize - 1))
            {
                Some(write) => Err(Error::from(Conflict::Cell { key: write.key.clone() }).into()),
                None => Ok(row.try_get::<_, i64>("written")?.cast_unsigned()),
            }
        };
        database.once(write).await
    }
}

pub(crate) struct Tables(pub Arc<Database>);

#[async_trait]
impl Cells for Tables {
    async fn get(&self, table: Durability, key: &str) -> Result<Option<Cell>> {
        Ok(Table::from(table).get(&self.0, vec![key.as_bytes()]).await?.pop().flatten())
    }

    async fn list(
        &self,
        table: Durability,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Cell>> {
        Table::from(table).list(&self.0, prefix, after, limit).await
    }

    async fn write(&self, table: Durability, writes: Vec<CellWrite>) -> Result<u64> {
        Table::from(table).write(&self.0, &writes).await
    }

    async fn now(&self) -> Result<Timestamp> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
        let now = |lease: Lease| async move {
            Ok(Timestamp::from_micros(lease.query_typed_one(sql, &[]).await?.try_get(0)?))
        };
        self.0.retrying(now).await
    }
}

#[async_trait]
impl KeyStore for Tables {
    async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Cell>>> {
        KEYS.get(&self.0, keys.iter().map(String::as_bytes).collect()).await
    }

    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<Cell>> {
        KEYS.list(&self.0, prefix, after, limit).await
    }

    async fn write(&self, writes: Vec<CellWrite>) -> Result<u64> {
        KEYS.write(&self.0, &writes).await
    }
}
