//! The log as SQLite's virtual table `events`.

#![allow(
    unsafe_code,
    reason = "rusqlite's two traits are unsafe to implement: they rely on the layouts below"
)]

use std::{
    borrow::Cow,
    ffi::{CStr, c_int},
    panic::AssertUnwindSafe,
    sync::Arc,
};

use annal_core::{Batch, Event, Flags, category_of};
use rusqlite::{
    Connection, Error, Result,
    types::{Null, ValueRef},
    vtab::{
        Context, Filters, IndexInfo, Module, VTab, VTabConnection, VTabCursor, sqlite3_vtab,
        sqlite3_vtab_cursor,
    },
};

use super::{
    Scope,
    memory::{Held, fetch_value},
    plan,
};
use crate::{
    Reader,
    columns::{Cell, Column},
};

/// [`Column::ALL`] in its order, and then the category.
const SCHEMA: &CStr = c"CREATE TABLE events (
    position INTEGER, stream TEXT, version INTEGER, id TEXT, type TEXT, schema_version INTEGER,
    tags TEXT, recorded_at TEXT COLLATE instant, occurred_at TEXT COLLATE instant,
    content_type TEXT, metadata TEXT, data TEXT,
    metadata_base64 TEXT HIDDEN, data_base64 TEXT HIDDEN, personal TEXT HIDDEN, category TEXT HIDDEN
)";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Column(Column),
    Category,
}

impl Field {
    pub fn at(index: c_int) -> Option<Self> {
        let column = Column::ALL.get(usize::try_from(index).ok()?);
        Some(column.map_or(Self::Category, |&(column, _)| Self::Column(column)))
    }
}

pub(super) fn register(connection: &Connection, scope: &Arc<Scope>) -> Result<()> {
    const MODULE: Module<Table> = Module::eponymous_only_module();
    connection.create_module("events", &MODULE, Some(AssertUnwindSafe(Arc::clone(scope))))
}

#[repr(C)]
struct Table {
    base: sqlite3_vtab,
    scope: Arc<Scope>,
}

// SAFETY: the pointers in `base` are SQLite's, which uses them on the connection's thread alone.
unsafe impl Send for Table {}

// SAFETY: the struct is `repr(C)` and begins with `sqlite3_vtab`.
unsafe impl VTab for Table {
    type Aux = AssertUnwindSafe<Arc<Scope>>;
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        _: &mut VTabConnection,
        scope: Option<&Self::Aux>,
        _: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> Result<(Cow<'static, CStr>, Self)> {
        let scope = Arc::clone(scope.ok_or(Error::InvalidQuery)?);
        Ok((SCHEMA.into(), Self { base: sqlite3_vtab::default(), scope }))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        plan::choose(info).map(|()| true)
    }

    fn open(&self) -> Result<Cursor<'_>> {
        let (base, batch, held) = Default::default();
        Ok(Cursor { base, scope: &self.scope, reader: None, batch, held, index: 0 })
    }
}

#[repr(C)]
struct Cursor<'a> {
    base: sqlite3_vtab_cursor,
    scope: &'a Scope,
    /// `None` at the end.
    reader: Option<Reader>,
    batch: Batch,
    held: Held,
    index: usize,
}

impl Cursor<'_> {
    fn event(&self) -> Result<Event<'_>> {
        self.batch.get(self.index).ok_or(Error::QueryReturnedNoRows)
    }

    /// Moves on to the first event, from the present one, that the table holds.
    fn settle(&mut self) -> Result<()> {
        let request = &self.scope.request;
        while let Some(reader) = &mut self.reader {
            match self.batch.get(self.index) {
                // A read gives Annal's own streams when they are named, but a table's rows must
                // not depend on how they are asked for.
                Some(event) if !request.system && event.header().flags.has(Flags::SYSTEM) => {
                    self.index += 1;
                }
                Some(_) => break,
                None => match self.scope.wait(reader.next())? {
                    Some(batch) => {
                        request.progress.iter().for_each(|report| report(batch.len() as u64));
                        (self.batch, self.held, self.index) = (batch, Held::default(), 0);
                        self.held.add(self.batch.size_bytes())?;
                    }
                    None => self.reader = None,
                },
            }
        }
        Ok(())
    }
}

// SAFETY: the struct is `repr(C)` and begins with `sqlite3_vtab_cursor`.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(
        &mut self,
        backwards: c_int,
        plan: Option<&CStr>,
        values: &Filters<'_>,
    ) -> Result<()> {
        let filters: Vec<plan::Filter> =
            serde_json::from_slice(plan.unwrap_or_default().to_bytes()).unwrap_or_default();
        let mut values = values.iter();
        let with_value = |filter| {
            let value = fetch_value(|| values.next())?;
            Ok((filter, value.ok_or(Error::InvalidQuery)?))
        };
        let filters = filters.into_iter().map(with_value).collect::<Result<Vec<_>>>()?;
        self.reader = self.scope.wait(plan::read(self.scope, &filters, backwards != 0))?;
        self.index = self.batch.len();
        self.settle()
    }

    fn next(&mut self) -> Result<()> {
        self.index += 1;
        self.settle()
    }

    fn eof(&self) -> bool {
        self.reader.is_none()
    }

    fn column(&self, result: &mut Context, index: c_int) -> Result<()> {
        let event = self.event()?;
        let Some(Field::Column(column)) = Field::at(index) else {
            return result.set_result(category_of(event.stream()));
        };
        match column.of(event) {
            Cell::Null => result.set_result(Null),
            Cell::Integer(number) => result.set_result(number),
            Cell::Time(time) => result.set_result(time.to_string()),
            Cell::Text(text) => result.set_result(ValueRef::Text(&text)),
        }
    }

    fn rowid(&self) -> Result<i64> {
        Ok(self.event()?.position().cast_signed())
    }
}
