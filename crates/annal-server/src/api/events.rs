//! Reading pages of events, and lists of names.

use annal::{TermKind, TermList, limits};
use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{filters::Filters, reply, reply_json, shapes};
use crate::{Caller, Need, Outcome, Right, Route, input::Parameters, openapi::Operation};

const PAGE_EVENTS: u64 = 1000;
/// A page ends with the event that takes it past this.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_NAMES: usize = 1000;

pub(super) fn routes() -> Vec<Route> {
    let names_route = |path, kind, id, summary| {
        let list = move |caller, wanted| names(caller, kind, wanted);
        let need = if kind == TermKind::Type { Need::Unlimited } else { Need::Right };
        let operation = Operation::new(id, summary).parameters::<WantedNames>("query");
        Route::get(path, need(Right::Read), list).described(operation.answer::<Names>())
    };
    let read = Operation::new("read", "Read a page of events")
        .parameters::<Filters>("query")
        .answer::<shapes::Page>();
    vec![
        Route::get("/v1/events", Need::Right(Right::Read), events).described(read),
        names_route("/v1/streams", TermKind::Stream, "listStreams", "List streams"),
        names_route("/v1/categories", TermKind::Category, "listCategories", "List categories"),
        names_route("/v1/types", TermKind::Type, "listTypes", "List event types"),
    ]
}

async fn events(caller: Caller, Parameters(filters): Parameters<Filters>) -> Outcome<Response> {
    let mut room = filters.limit.unwrap_or(PAGE_EVENTS);
    let mut span = filters.into_span()?;
    // One more than fits shows whether the page is the last.
    span.limit = room.saturating_add(1);
    let mut cursor = if span.backwards { span.before } else { span.after };
    let fill = async {
        let mut feed = caller.feed(span).await?;
        let (mut json, mut next, mut comma) = (br#"{"events":["#.to_vec(), None, "");
        'page: while let Some(piece) = feed.next().await? {
            for event in piece.iter() {
                if room == 0 || json.len() > PAGE_BYTES {
                    next = Some(cursor);
                    break 'page;
                }
                json.extend(std::mem::replace(&mut comma, ",").bytes());
                event.write_json(&mut json);
                (room, cursor) = (room - 1, event.position());
            }
        }
        let (head, next) = (feed.head().position, serde_json::Value::from(next));
        json.extend(format!(r#"],"head":{head},"next":{next}}}"#).bytes());
        caller.service.answer(json)
    };
    Ok(reply(annal_core::JSON, caller.service.in_time(fill).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WantedNames {
    /// Only names that begin with this.
    #[serde(default)]
    prefix: String,
    /// Only names after this, in byte order.
    after: Option<String>,
    /// At most this many.
    #[serde(default = "page_names")]
    #[schemars(range(max = PAGE_NAMES))]
    limit: usize,
}

fn page_names() -> usize {
    PAGE_NAMES
}

#[derive(Serialize, JsonSchema)]
struct Names {
    names: Vec<NameCount>,
    /// If there are more, the `after` that gets them.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct NameCount {
    name: String,
    /// How many events have it.
    count: u64,
}

async fn names(
    caller: Caller,
    kind: TermKind,
    Parameters(WantedNames { prefix, after, limit }): Parameters<WantedNames>,
) -> Outcome<Response> {
    limits::check("limit", limit, PAGE_NAMES, "names")?;
    let list = TermList { kind, prefix, after, limit: limit + 1 };
    let terms = caller.service.in_time(caller.terms(&list)).await?;
    let has_more = terms.len() > limit;
    let names: Vec<_> = (terms.into_iter().take(limit))
        .map(|term| NameCount { name: term.name, count: term.count })
        .collect();
    let next = names.last().filter(|_| has_more).map(|last| last.name.clone());
    reply_json(&Names { names, next })
}
