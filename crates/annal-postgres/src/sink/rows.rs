//! Keyed views: a table of keys and JSON texts for each generation.

use std::borrow::Cow;

use annal_core::{
    Checkpoint, Error, Result,
    sink::{Claim, RowSink, Rows, Selection, Sink, check_field},
};
use async_trait::async_trait;
use tokio_postgres::{Row, error::SqlState, types::Type};
use xxhash_rust::xxh3::xxh3_64;

use super::{PostgresSink, fenced, filter, generation, holding};
use crate::{
    cells::checksum, columns::signed, connect::Parameter, database::Lease, fault::Outcome,
    schema::Schema,
};

/// `safe` is the row as filters see it, where `jsonb` cannot hold it as it is.
pub(super) fn create(schema: &Schema, id: u64) -> String {
    format!(
        "CREATE TABLE {schema}.rows_{id}
         (checksum bigint NOT NULL, key bytea PRIMARY KEY, json text NOT NULL, safe text)
         WITH (fillfactor = 80)"
    )
}

fn verified(row: &Row, projection: &str) -> Outcome<Option<(String, String)>> {
    let Some(key) = row.try_get::<_, Option<&[u8]>>("key")? else { return Ok(None) };
    let json: String = row.try_get("json")?;
    if row.try_get::<_, i64>("checksum")? != checksum(key, json.as_bytes()) {
        let advice = format!("`annal rebuild {projection}` makes the view anew");
        return Err(Error::corrupt(format!(
            "a row of {projection:?} fails its checksum; {advice}"
        ))
        .into());
    }
    Ok(Some((String::from_utf8_lossy(key).into_owned(), json)))
}

/// No rows, if the generation's table was dropped meanwhile.
async fn query(lease: Lease, sql: &str, parameters: &[Parameter<'_>]) -> Outcome<Vec<Row>> {
    match lease.query_typed(sql, parameters).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(Vec::new()),
        rows => Ok(rows?),
    }
}

#[async_trait]
impl RowSink for PostgresSink {
    async fn index(&self, claim: &Claim, fields: &[&str]) -> Result<()> {
        fields.iter().try_for_each(|field| check_field(field))?;
        let (schema, id) = (self.schema(), claim.generation);
        let index = |mut lease: Lease| async move {
            lease.begin().await?;
            self.hold(&lease, claim).await?;
            for expression in fields.iter().flat_map(|field| filter::indexed(field)) {
                let name = format!("rows_{id}_{:016x}", xxh3_64(expression.as_bytes()));
                let sql = format!(
                    "CREATE INDEX IF NOT EXISTS {name} ON {schema}.rows_{id} ({expression})"
                );
                lease.batch_execute(&sql).await?;
            }
            lease.commit().await
        };
        self.database.retrying(index).await
    }

    async fn load(&self, claim: &Claim, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        let (schema, id) = (self.schema(), claim.generation);
        let sql = format!(
            "SELECT key, json, checksum FROM {schema}.generations
             LEFT JOIN unnest($1) WITH ORDINALITY asked (name, nth) ON true
             LEFT JOIN LATERAL (SELECT * FROM {schema}.rows_{id} WHERE key = name LIMIT 1) found ON true
             WHERE {} ORDER BY nth",
            holding(claim)
        );
        let names: Vec<_> = keys.iter().map(String::as_bytes).collect();
        let parameters = [(&names as _, Type::BYTEA_ARRAY)];
        let rows = self.database.retrying(|lease| query(lease, &sql, &parameters)).await?;
        if rows.is_empty() {
            return Err(fenced(claim).into());
        }
        let text = |row| Ok(verified(row, &claim.projection)?.map(|(_, text)| text));
        rows.iter().take(keys.len()).map(text).collect()
    }

    async fn commit(
        &self,
        claim: &Claim,
        rows: Vec<(String, Option<String>)>,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let (mut gone, mut keys, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        let (mut checksums, mut safe) = (Vec::new(), Vec::new());
        for (key, text) in &rows {
            let Some(text) = text else {
                gone.push(key.as_bytes());
                continue;
            };
            checksums.push(checksum(key.as_bytes(), text.as_bytes()));
            safe.push(Some(filter::without_nul(text)).filter(|it| matches!(it, Cow::Owned(_))));
            keys.push(key.as_bytes());
            texts.push(text.as_str());
        }
        // One statement, so that no lock is held while this process might be paused.
        let (schema, id) = (self.schema(), claim.generation);
        let [position, mark] = [checkpoint.position, checkpoint.mark.0].map(u64::cast_signed);
        let sql = format!(
            "WITH held AS (
                 UPDATE {schema}.generations SET position = {position}, mark = {mark} WHERE {} RETURNING id
             ), deleted AS (
                 DELETE FROM {schema}.rows_{id} WHERE key = ANY ($1) AND EXISTS (SELECT FROM held)
             ), written AS (
                 INSERT INTO {schema}.rows_{id} SELECT unnest($2), unnest($3), unnest($4), unnest($5) FROM held
                 ON CONFLICT (key) DO UPDATE
                 SET checksum = excluded.checksum, json = excluded.json, safe = excluded.safe
             ) SELECT id FROM held",
            holding(claim)
        );
        let parameters: [Parameter<'_>; 5] = [
            (&gone, Type::BYTEA_ARRAY),
            (&checksums, Type::INT8_ARRAY),
            (&keys, Type::BYTEA_ARRAY),
            (&texts, Type::TEXT_ARRAY),
            (&safe, Type::TEXT_ARRAY),
        ];
        match self.database.once(|lease| query(lease, &sql, &parameters)).await?.as_slice() {
            [] => Err(fenced(claim).into()),
            _ => Ok(()),
        }
    }

    async fn select(&self, projection: &str, selection: &Selection) -> Result<Option<Rows>> {
        selection.check()?;
        let [key, after] =
            [&selection.key, &selection.after].map(|it| it.as_ref().map(String::as_bytes));
        let limit = selection.limit.map(signed);
        let value =
            |it: &annal_core::sink::Filter| filter::without_nul(&it.value.to_string()).into_owned();
        let values: Vec<_> = selection.filters.iter().map(value).collect();
        let mut parameters: Vec<Parameter<'_>> =
            vec![(&key, Type::BYTEA), (&after, Type::BYTEA), (&limit, Type::INT8)];
        let mut tests = "($1 IS NULL OR key = $1) AND ($2 IS NULL OR key > $2)".to_owned();
        for (filter, value) in selection.filters.iter().zip(&values) {
            parameters.push((value, Type::TEXT));
            tests += &format!(" AND {}", filter::condition(filter, parameters.len()));
        }

        let mut missed = None;
        while let Some(live) = self.live(projection).await? {
            let (schema, id) = (self.schema(), live.id);
            let sql = format!(
                "SELECT id, edition, position, mark, key, json, checksum FROM {schema}.generations
                 LEFT JOIN (SELECT * FROM {schema}.rows_{id} WHERE {tests} ORDER BY key LIMIT $3) found ON true
                 WHERE id = {id} ORDER BY key"
            );
            let rows = self.database.retrying(|lease| query(lease, &sql, &parameters)).await?;
            if let Some(first) = rows.first() {
                let found = rows.iter().filter_map(|row| verified(row, projection).transpose());
                return Ok(Some(Rows {
                    generation: generation(first)?,
                    rows: found.collect::<Outcome<_>>()?,
                }));
            }
            // Another generation took over between the two statements, unless this one is still live.
            if missed.replace(id) == Some(id) {
                let advice = format!("`annal rebuild {projection}` makes the view anew");
                return Err(Error::corrupt(format!(
                    "the table {schema}.rows_{id} is missing; {advice}"
                )));
            }
        }
        Ok(None)
    }
}
