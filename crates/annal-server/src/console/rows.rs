//! Each keyed view's row for a stream.

use annal::{ConsumerKind, ConsumerStatus, Query, QueryItem, Result, Selection, Store};
use axum::response::Response;
use serde::{Deserialize, Serialize};

use crate::{Caller, Outcome, api::reply_json, input::Parameters};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    stream: String,
}

#[derive(Default, Serialize)]
struct Found {
    view: String,
    key: Option<String>,
    /// JSON, as text.
    row: Option<String>,
    /// How far the rows reflect the log.
    position: u64,
    /// Why the rows cannot be read.
    problem: Option<String>,
}

pub(super) async fn rows(
    caller: Caller,
    Parameters(Wanted { stream }): Parameters<Wanted>,
) -> Outcome<Response> {
    caller.narrow(Query::stream(&stream))?.check()?;
    let gather = async {
        let (store, mut all) = (&caller.service.store, Vec::new());
        // These read nothing beyond the caller's categories, so neither do their rows hold it.
        for view in caller.consumers().await? {
            if view.kind == ConsumerKind::View && reads(store, &view, &stream).await? {
                let found = row(store, &view.name, &stream).await.unwrap_or_else(|error| Found {
                    problem: Some(error.to_string()),
                    ..Found::default()
                });
                all.push(Found { view: view.name, ..found });
            }
        }
        reply_json(&all)
    };
    caller.service.in_time(gather).await
}

/// Whether any of the stream's events is among the view's.
async fn reads(store: &Store, view: &ConsumerStatus, stream: &str) -> Result<bool> {
    let items = view.query.items.iter();
    let items: Vec<_> = (items
        .filter(|item| item.stream.as_ref().is_none_or(|only| only == stream)))
    .map(|item| QueryItem { stream: Some(stream.to_owned()), ..item.clone() })
    .collect();
    if items.is_empty() {
        return Ok(false);
    }
    let query = Query { items, system: view.query.system };
    Ok(store.read(query).encrypted().limit(1).next().await?.is_some())
}

/// Only the application knows how it makes keys, so the two usual ones are tried: the stream's
/// name, and the id in it.
async fn row(store: &Store, view: &str, stream: &str) -> Result<Found> {
    let (consumers, mut found) = (store.consumers(), Found::default());
    for key in [Some(stream), stream.split_once('-').map(|(_, id)| id)].into_iter().flatten() {
        let mut selected = consumers.rows(view, &Selection::key(key)).await?;
        found.position = selected.generation.checkpoint.position;
        (found.key, found.row) = selected.rows.pop().unzip();
        if found.row.is_some() {
            break;
        }
    }
    Ok(found)
}
