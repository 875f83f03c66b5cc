//! Searches, which see an index as it was at its last refresh.

use annal::{Error, KeyedView, Result, Selection, View, sink::Rows};
use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    SearchSink,
    client::Client,
    index::{Document, Index, STATE_ID, State, id_of},
};
use crate::sinks::passes;

/// The server gives up to 10,000 at once.
const PAGE_ROWS: usize = 2000;
const SCROLL_TIME: &str = "1m";

/// What a search found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Found<V> {
    /// The rows, in the order that the search asked for.
    pub hits: Vec<Hit<V>>,
    /// How many rows match. The server stops counting at 10,000 unless `track_total_hits` is set.
    pub total: u64,
    /// The aggregations as the server gives them, or null.
    pub aggregations: Value,
}

/// A row that a search found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hit<V> {
    /// Its key.
    pub key: String,
    /// How well it matches, unless the search sorts by something else.
    pub score: Option<f64>,
    /// The row.
    pub row: V,
}

#[derive(Deserialize)]
struct Answer {
    hits: Hits,
    timed_out: bool,
    #[serde(rename = "_shards")]
    shards: Shards,
    #[serde(rename = "_scroll_id")]
    scroll: Option<String>,
    #[serde(default)]
    aggregations: Value,
}

#[derive(Deserialize)]
struct Shards {
    failed: u64,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Document>,
    #[serde(default)]
    total: Total,
}

#[derive(Default, Deserialize)]
struct Total {
    value: u64,
}

/// The statuses after which a search has no answer, rather than an error.
type Absent = &'static [u16];
const IF_GONE: Absent = &[404];
/// A switch takes the old shard away a moment before it moves the alias. A query asks again.
const IF_SWITCHING: Absent = &[404, 503];

impl Client {
    async fn search(
        &self,
        target: &str,
        options: &str,
        body: &Value,
        absent: Absent,
    ) -> Result<Option<Answer>> {
        let path = format!("/{target}/_search?allow_partial_search_results=false{options}");
        self.page(&path, body, absent).await
    }

    async fn page(&self, path: &str, body: &Value, absent: Absent) -> Result<Option<Answer>> {
        match self.send_unless(absent, Method::POST, path, body).await? {
            Some(Answer { shards: Shards { failed: 1.. }, .. }) if absent == IF_SWITCHING => {
                Ok(None)
            }
            Some(
                Answer { timed_out: true, .. } | Answer { shards: Shards { failed: 1.. }, .. },
            ) => Err(self.unavailable("a search was cut short")),
            answer => Ok(answer),
        }
    }
}

/// A search for the state and then, in the order of their keys, the rows that match `rows`.
fn state_and(rows: &Value, size: usize) -> Value {
    json!({
        "query": { "bool": { "should": [{ "ids": { "values": [STATE_ID] } }, rows] } },
        "sort": [{ "key": { "missing": "_first", "unmapped_type": "keyword" } }],
        "size": size,
    })
}

impl Index<'_> {
    /// The state and the number of rows, at one instant.
    pub(super) async fn count(&self) -> Result<Option<(State, u64)>> {
        let search = state_and(&json!({ "exists": { "field": "key" } }), 1);
        // The server keeps the answer until the next refresh.
        let options = "&track_total_hits=true&request_cache=true";
        let Some(Answer { mut hits, .. }) =
            self.client.search(&self.alias, options, &search, IF_GONE).await?
        else {
            return Ok(None);
        };
        let Some(first) = hits.hits.pop() else { return Ok(None) };
        Ok(first.source.into_state()?.map(|state| (state, hits.total.value.saturating_sub(1))))
    }
}

impl SearchSink {
    /// Runs a search, in the server's query language, over a view that is in this sink. A row's
    /// fields are under `row`, as in `row.title`. It waits as any query of `view` does.
    pub async fn search<V: KeyedView>(&self, view: &View<V>, search: &Value) -> Result<Found<V>> {
        view.list(Selection::all().limit(0)).await?;
        let alias = self.alias(V::NAME);
        // The list has shown that the rows are far enough along.
        let read = || async {
            let answer = self.client.search(&alias, "", search, IF_SWITCHING).await?;
            Ok(answer.map(|answer| (u64::MAX, answer)))
        };
        let Answer { hits, aggregations, .. } = view.answer(0, read).await?;
        let hit = |Document { source, score, .. }| {
            let (key, row) = source.into_row()?;
            Some(Hit { key, score, row: serde_json::from_str(&row).ok()? })
        };
        let unfit = || {
            let causes =
                "the search leaves out a part of `_source`, or the rows are another version's";
            Error::invalid(V::NAME, format!("a hit is no {}: {causes}", std::any::type_name::<V>()))
        };
        let found = hits.hits.into_iter().map(hit).collect::<Option<_>>().ok_or_else(unfit)?;
        Ok(Found { hits: found, total: hits.total.value, aggregations })
    }

    /// The live generation's state, as searches see it.
    pub(super) async fn live_state(&self, projection: &str) -> Result<Option<State>> {
        let search = json!({ "query": { "ids": { "values": [STATE_ID] } } });
        let answer =
            self.client.search(&self.inner_alias(projection), "", &search, IF_GONE).await?;
        let first = answer.and_then(|mut answer| answer.hits.hits.pop());
        first.map_or(Ok(None), |first| first.source.into_state())
    }

    pub(super) async fn list(
        &self,
        projection: &str,
        selection: &Selection,
    ) -> Result<Option<Rows>> {
        let Selection { key, after, filters, limit } = selection;
        let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        let rows = match (key, after) {
            (Some(key), _) if limit > 0 && Some(key) > after.as_ref() => {
                json!({ "ids": { "values": [id_of(key)] } })
            }
            _ if limit == 0 || key.is_some() => json!({ "match_none": {} }),
            (_, Some(after)) => json!({ "range": { "key": { "gt": after } } }),
            _ => json!({ "exists": { "field": "key" } }),
        };
        let is_short = key.is_some() || (filters.is_empty() && limit <= PAGE_ROWS);
        let (size, options) = match is_short {
            true => (limit.min(PAGE_ROWS) + 1, "&track_total_hits=false".to_owned()),
            false => (PAGE_ROWS, format!("&scroll={SCROLL_TIME}")),
        };
        let alias = self.inner_alias(projection);
        let Some(first) =
            self.client.search(&alias, &options, &state_and(&rows, size), IF_SWITCHING).await?
        else {
            return Ok(None);
        };
        let (mut scroll, mut page) = (first.scroll, first.hits.hits);
        let mut is_last = page.len() < size;
        let state = if page.is_empty() { None } else { page.remove(0).source.into_state()? };
        // After a restart, searches can see a part of a commit until it is finished.
        let mut found = (state.filter(|state| state.journal.is_none()))
            .map(|state| Rows { generation: state.into_generation(), rows: Vec::new() });
        while let Some(Rows { rows, .. }) = &mut found {
            let all = page.into_iter().filter_map(|document| document.source.into_row());
            rows.extend(all.filter(|(_, row)| passes(filters, row)).take(limit - rows.len()));
            let Some(id) = scroll.as_ref().filter(|_| !is_last && rows.len() < limit) else {
                break;
            };
            let next = json!({ "scroll": SCROLL_TIME, "scroll_id": id });
            let next = self.client.page("/_search/scroll", &next, IF_SWITCHING).await?;
            let Some(Answer { hits, scroll: id, .. }) = next else { return Ok(None) };
            (is_last, page, scroll) = (hits.hits.len() < size, hits.hits, id);
        }
        if let Some(id) = scroll {
            let ids = json!({ "scroll_id": [id] });
            self.client.send::<Value>(Method::DELETE, "/_search/scroll", ids).await?;
        }
        Ok(found)
    }
}
