//! Keyed views in SQLite: a table of keys and JSON texts for each generation.

use annal_core::{
    Checkpoint, Error, Result,
    sink::{Claim, Compare, Filter, Generation, RowSink, Rows, Selection, Sink, check_field},
};
use async_trait::async_trait;
use rusqlite::{Connection, Row, params_from_iter};
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Fault, SqliteSink, catalog, quoted};

#[async_trait]
impl Sink for SqliteSink {
    fn identity(&self) -> String {
        self.shared.identity.to_string()
    }

    async fn live(&self, projection: &str) -> Result<Option<Generation>> {
        let projection = projection.to_owned();
        self.read(move |sql| catalog::live(sql, &projection)).await
    }

    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim> {
        let (projection, edition) = (projection.to_owned(), edition.to_owned());
        self.write(move |sql| {
            let claim = catalog::claim(sql, &projection, &edition, token, None)?;
            let table = table(claim.generation);
            sql.execute_batch(&format!(
                "CREATE TABLE IF NOT EXISTS {table}
                 (key TEXT PRIMARY KEY, row TEXT NOT NULL, checksum INTEGER NOT NULL) WITHOUT ROWID"
            ))?;
            catalog::own(sql, &claim, &table, false)?;
            Ok(claim)
        })
        .await
    }

    async fn promote(&self, claim: &Claim) -> Result<bool> {
        let claim = claim.clone();
        self.restructure(move |sql| catalog::promote(sql, &claim)).await
    }

    async fn discard(&self, projection: &str, generation: u64) -> Result<()> {
        let projection = projection.to_owned();
        self.restructure(move |sql| catalog::discard(sql, &projection, generation)).await
    }

    async fn purge(&self, projection: &str, mended_for: Option<u64>) -> Result<()> {
        self.clear_traces(projection, mended_for).await
    }
}

#[async_trait]
impl RowSink for SqliteSink {
    async fn index(&self, claim: &Claim, fields: &[&str]) -> Result<()> {
        let (claim, table) = (claim.clone(), table(claim.generation));
        let mut statements = String::new();
        for field in fields {
            check_field(field)?;
            let (index, value) = (quoted(&format!("{table}_{field}")), value_of(field));
            statements += &format!("CREATE INDEX IF NOT EXISTS {index} ON {table} ({value});");
        }
        self.write(move |sql| {
            catalog::check(sql, &claim)?;
            Ok(sql.execute_batch(&statements)?)
        })
        .await
    }

    async fn load(&self, claim: &Claim, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        let claim = claim.clone();
        // The writer's connection has the pages that it wrote last, and will write next.
        self.write(move |sql| {
            catalog::check(sql, &claim)?;
            let select = format!("SELECT * FROM {} WHERE key = ?1", table(claim.generation));
            let mut select = sql.prepare_cached(&select)?;
            let load = |key: &String| {
                let mut found = select.query([key])?;
                let row = found.next()?.map(|row| verified(row, &claim.projection)).transpose()?;
                Ok(row.map(|(_, text)| text))
            };
            keys.iter().map(load).collect()
        })
        .await
    }

    async fn commit(
        &self,
        claim: &Claim,
        mut rows: Vec<(String, Option<String>)>,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let (claim, table) = (claim.clone(), table(claim.generation));
        self.write(move |sql| {
            catalog::check(sql, &claim)?;
            let mut set =
                sql.prepare_cached(&format!("REPLACE INTO {table} VALUES (?1, ?2, ?3)"))?;
            let mut delete = sql.prepare_cached(&format!("DELETE FROM {table} WHERE key = ?1"))?;
            // In key order, each page of the table is touched once.
            rows.sort_unstable();
            for (key, text) in &rows {
                match text {
                    Some(text) => set.execute((key, text, checksum(key, text)))?,
                    None => delete.execute([key])?,
                };
            }
            catalog::advance(sql, &claim, checkpoint)
        })
        .await
    }

    async fn select(&self, projection: &str, selection: &Selection) -> Result<Option<Rows>> {
        selection.check()?;
        let (projection, selection) = (projection.to_owned(), selection.clone());
        self.read(move |sql| {
            let Some(generation) = catalog::live(sql, &projection)? else { return Ok(None) };
            let rows = select(sql, &projection, generation.id, selection)?;
            Ok(Some(Rows { generation, rows }))
        })
        .await
    }
}

fn select(
    sql: &Connection,
    projection: &str,
    generation: u64,
    Selection { key, after, filters, limit }: Selection,
) -> Result<Vec<(String, String)>, Fault> {
    let key = key.map(|key| ("key = ?".to_owned(), key));
    let after = after.map(|after| ("key > ?".to_owned(), after));
    let filters = filters.iter().map(|filter| (condition(filter), filter.value.to_string()));
    let (conditions, mut values): (Vec<_>, Vec<_>) =
        key.into_iter().chain(after).chain(filters).unzip();
    let conditions = if conditions.is_empty() { "1".to_owned() } else { conditions.join(" AND ") };
    values.push(limit.and_then(|limit| i64::try_from(limit).ok()).unwrap_or(-1).to_string());
    let table = table(generation);
    let query = format!("SELECT * FROM {table} WHERE {conditions} ORDER BY key LIMIT ?");
    sql.prepare_cached(&query)?
        .query_and_then(params_from_iter(values), |row| verified(row, projection))?
        .collect()
}

/// SQL that tests a field against one parameter, which is JSON text.
fn condition(Filter { field, compare, value }: &Filter) -> String {
    // SQLite would take `true` for 1, and any text for greater than any number.
    let types = match value {
        Value::String(_) => "'text'",
        Value::Number(_) => "'integer', 'real'",
        Value::Bool(_) => "'true', 'false'",
        _ => "'null'",
    };
    let operator = match compare {
        Compare::Equal | Compare::NotEqual => "IS",
        Compare::Less => "<",
        Compare::AtMost => "<=",
        Compare::Greater => ">",
        Compare::AtLeast => ">=",
    };
    let negation = if *compare == Compare::NotEqual { "NOT" } else { "" };
    format!(
        "{negation} ({} {operator} json_extract(?, '$') AND ifnull(json_type(row, {}), 'null') IN ({types}))",
        value_of(field),
        path_of(field),
    )
}

fn value_of(field: &str) -> String {
    format!("json_extract(row, {})", path_of(field))
}

/// An index is used only if the query spells its path out. `check_field` allows no quotes.
fn path_of(field: &str) -> String {
    format!("'$.\"{}\"'", field.replace('.', "\".\""))
}

fn table(generation: u64) -> String {
    format!("annal_rows_{generation}")
}

fn checksum(key: &str, text: &str) -> i64 {
    xxh3_64_with_seed(text.as_bytes(), xxh3_64(key.as_bytes())).cast_signed()
}

fn verified(row: &Row<'_>, projection: &str) -> Result<(String, String), Fault> {
    match <(String, String, i64)>::try_from(row) {
        Ok((key, text, stored)) if stored == checksum(&key, &text) => Ok((key, text)),
        _ => {
            let advice = format!("`annal rebuild {projection}` makes the view anew");
            Err(Error::corrupt(format!("a row of {projection:?} fails its checksum; {advice}"))
                .into())
        }
    }
}
