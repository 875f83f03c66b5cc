//! Starting, querying and checking a hand-written SQL projection.

use std::{ops::Deref, sync::Arc, time::Duration};

use annal_core::{Error, Event, Query, Result};
use rusqlite::Connection;

use super::{Fault, SqliteSink, catalog, copy, quoted, tables::Tables};
use crate::{
    CheckReport, Consumer, Difference, DomainEvent, HandlerError, Projection, Store,
    consumer::Session,
    projection::lane::{Lane, Role},
};

impl Projection {
    /// Runs it as SQL in `database`. `schema` creates its tables, indexes, views and triggers, and
    /// a change to it brings a rebuild. `handler` runs inside the checkpoint's transaction, and
    /// sees only what `schema` made while a rebuild is under way.
    pub async fn start_sqlite<E: DomainEvent>(
        mut self,
        store: &Store,
        database: &SqliteSink,
        schema: &str,
        handler: impl Fn(&Connection, E, Event<'_>) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Result<SqliteView> {
        let typed;
        (self, typed) = self.reading::<E>();
        let handler = Arc::new(move |sql: &Connection, stored: Event<'_>| {
            typed.decode(stored)?.try_for_each(|event| handler(sql, event, stored))
        });
        let tables = Arc::new(Tables::new(database.clone(), schema.into(), handler));
        // A schema that SQLite refuses is the caller's to hear of, rather than an operator's.
        let trial = tables.schema.clone();
        let tried =
            SqliteSink::memory().await?.write(move |sql| Ok(sql.execute_batch(&trial)?)).await;
        tried.map_err(|error| Error::invalid("schema", error))?;
        let query = Arc::new(self.query.clone());
        let consumer =
            Self { shape: schema.to_owned(), ..self }.start(store, tables.clone()).await?;
        Ok(SqliteView { consumer, tables, query, position: 0 })
    }
}

/// A running SQL projection. It is also a [`Consumer`], which gives it `wait_for` and `catch_up`.
#[derive(Clone)]
#[must_use = "a projection stops when its last handle is dropped"]
pub struct SqliteView {
    consumer: Consumer,
    tables: Arc<Tables>,
    query: Arc<Query>,
    position: u64,
}

impl Deref for SqliteView {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl SqliteView {
    /// A handle whose queries first wait for `position`, so that they see the write that got it.
    pub fn at_least(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    /// A handle whose waits end after `timeout`, in place of ten seconds.
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { consumer: self.consumer.timeout(timeout), ..self.clone() }
    }

    /// Runs `query` on the database as it stands at one instant. It cannot write. If it fails on
    /// an older version's tables, it runs again once this version's are built.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&Connection) -> rusqlite::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.wait_to_answer(self.position).await?;
        let (query, was_built) = (Arc::new(query), self.changes().borrow().is_current);
        let attempt = || {
            let query = query.clone();
            self.tables.database.read(move |sql| Ok(query(sql)?))
        };
        match attempt().await {
            Err(_) if !was_built => {
                self.wait_until_built().await?;
                attempt().await
            }
            answer => answer,
        }
    }

    /// Replays the log into a temporary file and lists the rows that only one side has, as SQL
    /// values. The projection goes on meanwhile.
    pub async fn check(&self) -> Result<CheckReport> {
        self.wait_until_built().await?;
        let session = Session::detached(self.store(), self.name()).await?;
        let Tables { database, schema, handler, .. } = &*self.tables;
        let scratch = SqliteSink::temporary().await?;
        let tables = Tables::new(scratch.clone(), schema.clone(), handler.clone());
        let open = || Lane::open(&session, &self.query, &tables, "", Role::Scratch);
        open().await?.promote().await?;

        let (notes, name) =
            (scratch.shared.writer.clone().lock_owned().await, self.name().to_owned());
        let note_live_rows = move |live: &Connection| {
            let notes = notes.unchecked_transaction()?;
            notes
                .execute_batch("CREATE TABLE annal_compared (name TEXT, row TEXT, side INTEGER)")?;
            let rows = note_rows(live, &notes, 1)?;
            notes.commit()?;
            Ok((catalog::live(live, &name)?, rows))
        };
        let (live, rows) = database.read(note_live_rows).await?;
        let live = live.ok_or_else(|| Error::unavailable("the tables were discarded meanwhile"))?;
        open().await?.replay_to(live.checkpoint).await?;
        scratch
            .write(move |sql| differences(sql, CheckReport { rows, ..CheckReport::default() }))
            .await
    }
}

/// Notes as text every row that `from` has in the tables of the schema, which `scratch` holds.
fn note_rows(from: &Connection, scratch: &Connection, side: i8) -> Result<u64, Fault> {
    let mut count = 0;
    for table in copy::list(scratch)? {
        if matches!(table.kind.as_str(), "table" | "virtual") {
            let values = table.columns(scratch)?.into_iter().map(|name| format!("quote({name})"));
            let row = values.collect::<Vec<_>>().join(", ");
            let (name, table) = (table.name.replace('\'', "''"), quoted(&table.name));
            let select = format!("SELECT '{name}', concat_ws(', ', {row}), {side} FROM {table}");
            count +=
                copy::rows(from, &select, scratch, "INSERT INTO annal_compared VALUES (?, ?, ?)")?;
        }
    }
    Ok(count)
}

fn differences(scratch: &Connection, mut check: CheckReport) -> Result<CheckReport, Fault> {
    note_rows(scratch, scratch, -1)?;
    let mut select = scratch.prepare(
        "SELECT name, row, sum(side) > 0 FROM annal_compared GROUP BY 1, 2 HAVING sum(side) != 0",
    )?;
    for found in select.query_map([], |row| row.try_into())? {
        check.add(Difference::one_sided(found?));
    }
    Ok(check)
}
