//! A SQLite connection that holds nothing but the log, and can only read it.

use std::{mem, sync::Arc};

use annal_core::limits;
use rusqlite::{
    Connection, Error, Result,
    config::DbConfig,
    functions::FunctionFlags,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
};
use tokio::sync::oneshot;

use super::{
    Row, Scope, Value,
    memory::{self, Held, fetch_value},
    plan::{TIME_COLLATION, time_key},
    table,
};

/// Room for the largest event, in hexadecimal or escaped as JSON.
const VALUE_BYTES: i32 = 128 << 20;
const QUERY_BYTES: i32 = 1 << 20;
/// Room for the most tags that an event can have, each escaped.
const TAGS_BYTES: usize = 8 * limits::EVENT_TAGS * limits::NAME_BYTES;
/// One step can work on a large value, so they are not many.
const STEPS_BETWEEN_CHECKS: i32 = 200;

/// Compiles the query, tells its columns to `compiled`, and sends its rows.
pub(super) fn run(scope: &Arc<Scope>, compiled: oneshot::Sender<Vec<String>>) -> Result<()> {
    let connection = connect(scope)?;
    let _limit = memory::Limit::new(scope.request.memory_bytes)?;
    let mut statement = connection.prepare(&scope.request.query)?;
    let width = statement.column_count();
    if !statement.readonly() || width == 0 {
        return Err(Error::InvalidQuery);
    }
    let columns = statement.column_names().map(str::to_owned).collect();
    let parameters = scope.request.parameters.iter().map(Value::borrowed);
    let mut rows = statement.query(rusqlite::params_from_iter(parameters))?;
    _ = compiled.send(columns);

    let (mut batch, mut size_bytes) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (mut values, mut held) = (Row::with_capacity(width), Held::default());
        for index in 0..width {
            let value = Value::of(fetch_value(|| row.get_ref(index))??);
            held.add(value.size_bytes())?;
            size_bytes += value.size_bytes();
            values.push(value);
        }
        batch.push(values);
        if size_bytes >= limits::PAGE_BYTES {
            scope.send(mem::take(&mut batch))?;
            size_bytes = 0;
        }
    }
    if batch.is_empty() { Ok(()) } else { scope.send(batch) }
}

fn connect(scope: &Arc<Scope>) -> Result<Connection> {
    let mut connection = Connection::open_in_memory()?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, VALUE_BYTES)?;
    connection.set_limit(Limit::SQLITE_LIMIT_SQL_LENGTH, QUERY_BYTES)?;
    // Otherwise a misspelt column in double quotes is taken for a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    // Sorts and groups that outgrow the cache go to files that have no name.
    connection.execute_batch("PRAGMA temp_store = FILE; PRAGMA cache_size = -32768")?;
    connection.create_collation(TIME_COLLATION, |a, b| time_key(a).cmp(&time_key(b)))?;
    // SQLite evaluates `tags MATCH 'x'` as `match('x', tags)`.
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("match", 2, flags, |call| {
        let (tag, tags): (Option<String>, Option<String>) =
            (fetch_value(|| call.get(0))??, fetch_value(|| call.get(1))??);
        let Some((tag, tags)) = tag.zip(tags) else { return Ok(None) };
        let tags = (tags.len() <= TAGS_BYTES).then(|| serde_json::from_str::<Vec<String>>(&tags));
        let Some(Ok(tags)) = tags else {
            return Err(Error::UserFunctionError("MATCH is written tags MATCH 'a tag'".into()));
        };
        Ok(Some(tags.contains(&tag)))
    })?;
    table::register(&connection, scope)?;
    connection.authorizer(Some(authorize))?;
    let scope = Arc::clone(scope);
    connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(move || scope.must_stop()))?;
    Ok(connection)
}

fn authorize(request: AuthContext<'_>) -> Authorization {
    match request.action {
        AuthAction::Function { function_name: "load_extension" | "fts3_tokenizer" } => {
            Authorization::Deny
        }
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive => Authorization::Allow,
        _ => Authorization::Deny,
    }
}
