//! What caused an event, and what it caused. Causation ids have no index, so the events around it
//! are searched, as far as the caller asks.

use std::collections::HashSet;

use annal::{Error, Event, Metadata, Problem, Query, Reader, Timestamp, Uuid};
use axum::response::Response;
use serde::{Deserialize, Serialize};

use crate::{Caller, Outcome, api::reply_json, input::Parameters};

/// The most causes, and the most effects, in one answer.
const LINKS: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    position: u64,
    /// How many positions to search on each side.
    reach: u64,
}

#[derive(Serialize)]
struct Link {
    position: u64,
    stream: String,
    r#type: String,
    recorded_at: Timestamp,
    id: Uuid,
    cause: Option<Uuid>,
}

impl Link {
    fn of(event: Event<'_>) -> Self {
        Self {
            position: event.position(),
            stream: event.stream().to_owned(),
            r#type: event.event_type().to_owned(),
            recorded_at: event.recorded_at(),
            id: event.id(),
            cause: cause_of(event),
        }
    }
}

#[derive(Serialize)]
struct Lineage {
    /// Its cause, that one's cause, and so on.
    causes: Vec<Link>,
    /// All that followed from it, in the log's order.
    effects: Vec<Link>,
    /// Whether a longer reach could find more.
    searched_part: bool,
    /// Whether there were too many to list.
    cut: bool,
}

fn cause_of(event: Event<'_>) -> Option<Uuid> {
    let metadata = (!event.metadata().is_empty()).then(|| Metadata::of(event))?;
    metadata.causation_id()?.parse().ok()
}

pub(super) async fn lineage(
    caller: Caller,
    Parameters(wanted): Parameters<Wanted>,
) -> Outcome<Response> {
    let _place = caller.service.queries.take(1)?;
    reply_json(&caller.service.in_time(trace(&caller, wanted)).await?)
}

async fn trace(caller: &Caller, Wanted { position, reach }: Wanted) -> Outcome<Lineage> {
    let between = |after: u64, before: u64| {
        let reader = caller.read(Query::all().with_system());
        reader.map(|reader| reader.encrypted().after(after).before(before))
    };
    let (previous, next) = (position.saturating_sub(1), position.saturating_add(1));
    let itself = between(previous, next)?.next().await?.unwrap_or_default();
    let missing = || Error::problem(Problem::NotFound, "position", "has no event to be seen");
    let itself = itself.last().map(Link::of).ok_or_else(missing)?;

    let (after, before) = (previous.saturating_sub(reach), next.saturating_add(reach));
    let causes = causes(between(after, position)?.backwards(), itself.cause).await?;
    let effects = effects(between(position, before)?, itself.id).await?;
    let lacks_cause = causes.last().unwrap_or(&itself).cause.is_some();
    let head = caller.head().await?.position;
    Ok(Lineage {
        searched_part: (lacks_cause && after > 0) || before <= head,
        cut: causes.len().max(effects.len()) == LINKS,
        causes,
        effects,
    })
}

async fn causes(mut earlier: Reader, mut sought: Option<Uuid>) -> Outcome<Vec<Link>> {
    let mut found = Vec::new();
    while sought.is_some() {
        let Some(batch) = earlier.next().await? else { break };
        for event in batch.iter() {
            if Some(event.id()) == sought {
                found.push(Link::of(event));
                sought = cause_of(event).filter(|_| found.len() < LINKS);
            }
        }
        // A store in memory never waits, and the time limit needs a chance to end this.
        tokio::task::yield_now().await;
    }
    Ok(found)
}

async fn effects(mut later: Reader, origin: Uuid) -> Outcome<Vec<Link>> {
    let (mut found, mut family) = (Vec::new(), HashSet::from([origin]));
    while found.len() < LINKS {
        let Some(batch) = later.next().await? else { break };
        for event in batch.iter() {
            if found.len() < LINKS && cause_of(event).is_some_and(|id| family.contains(&id)) {
                family.insert(event.id());
                found.push(Link::of(event));
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(found)
}
