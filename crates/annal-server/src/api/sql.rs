//! `POST /v1/sql`.

use annal::{Error, Result, limits, sql::Value};
use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{reply, shapes::schemas};
use crate::{Caller, Need, Outcome, Right, Route, input::Object, openapi::Operation};

/// Room for the largest event, escaped as text.
const ANSWER_BYTES: usize = 128 << 20;

pub(super) fn routes() -> Vec<Route> {
    let operation =
        Operation::new("sql", "Ask a question in SQLite's SQL; the log is the table `events`")
            .body::<Question>()
            .answer::<Table>();
    vec![Route::post("/v1/sql", Need::Right(Right::Read), sql).described(operation)]
}

schemas! {
    Cell = |_| { "type": ["string", "number", "boolean", "null"] };
    Table = |all| {
        "type": "object", "required": ["columns", "rows"],
        "properties": {
            "columns": { "type": "array", "items": { "type": "string" } },
            "rows": { "type": "array", "items": { "type": "array", "items": all.subschema_for::<Cell>() } },
        },
    };
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Question {
    /// One SELECT statement.
    #[schemars(example = &"SELECT type, count(*) FROM events GROUP BY type")]
    query: String,
    /// The value of each `?` in it.
    #[serde(default)]
    #[schemars(with = "Vec<Cell>")]
    parameters: Vec<serde_json::Value>,
    /// Include Annal's own streams.
    #[serde(default)]
    system: bool,
}

fn parameter(value: serde_json::Value) -> Result<Value> {
    use serde_json::Value as Json;
    Ok(match value {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Integer(truth.into()),
        Json::String(text) => Value::Text(text),
        other => (other.as_i64().map(Value::Integer).or(other.as_f64().map(Value::Real)))
            .ok_or_else(|| Error::invalid("parameters", "cannot be arrays or objects"))?,
    })
}

async fn sql(caller: Caller, Object(question): Object<Question>) -> Outcome<Response> {
    let _place = caller.service.queries.take(1)?;
    let mut query = caller.sql(question.query)?;
    for value in question.parameters {
        query = query.bind(parameter(value)?);
    }
    let mut rows = if question.system { query.with_system() } else { query }.run().await?;
    let mut json = Vec::new();
    put(&mut json, r#"{"columns":"#, &rows.columns())?;
    json.extend_from_slice(br#","rows":["#);
    let mut comma = "";
    while let Some(batch) = rows.next().await? {
        for row in batch {
            put(&mut json, std::mem::replace(&mut comma, ","), &row)?;
            limits::check("answer", json.len(), ANSWER_BYTES, "bytes")?;
        }
    }
    json.extend_from_slice(b"]}");
    Ok(reply(annal_core::JSON, caller.service.answer(json)?))
}

fn put(json: &mut Vec<u8>, before: &str, value: &impl Serialize) -> Result<()> {
    json.extend_from_slice(before.as_bytes());
    serde_json::to_writer(json, value).map_err(Error::unavailable)
}
