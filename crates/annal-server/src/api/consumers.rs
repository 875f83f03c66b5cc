//! Consumers' status, and operators' orders to them.

use annal::{ConsumerStatus, Consumers, Error, Result};
use axum::{http::StatusCode, response::Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    reply_json,
    shapes::{Beginning, schemas},
};
use crate::{
    Caller, Need, Outcome, Right, Route,
    input::{Named, Object},
    openapi::Operation,
};

/// Describes a route whose path names a consumer.
pub(super) fn about_one(id: &'static str, summary: &'static str) -> Operation {
    Operation::new(id, summary)
        .parameters::<Named>("path")
        .fails(404, "There is no such consumer, or no such event.")
        .fails(409, "Another order came at the same time. Try again.")
}

pub(super) fn routes() -> Vec<Route> {
    let (reader, admin) = (Need::Right(Right::Read), Need::Right(Right::Admin));
    vec![
        Route::get("/v1/consumers", reader, list).described(
            Operation::new("listConsumers", "List projections, reactors, processes and groups")
                .answer::<ConsumerList>(),
        ),
        Route::get("/v1/consumers/{name}", reader, status)
            .described(about_one("getConsumer", "One consumer's status").answer::<Consumer>()),
        Route::delete("/v1/consumers/{name}", admin, remove).described(about_one(
            "removeConsumer",
            "Forget a group, or a consumer that has stopped",
        )),
        Route::post("/v1/consumers/{name}/pause", admin, pause)
            .described(about_one("pause", "Have it take no more events")),
        Route::post("/v1/consumers/{name}/resume", admin, resume)
            .described(about_one("resume", "Have it go on, or try again")),
        Route::post("/v1/consumers/{name}/rebuild", admin, rebuild)
            .described(about_one("rebuild", "Have a projection built anew, beside its old rows")),
        Route::post("/v1/consumers/{name}/skip", admin, skip).described(
            about_one("skip", "Have it pass over the event that it is stuck on").body::<Skip>(),
        ),
        Route::post("/v1/consumers/{name}/reset", admin, reset).described(
            about_one("reset", "Move a reactor or group, which repeats or omits side effects")
                .body::<Reset>(),
        ),
        Route::get("/v1/consumers/{name}/parked", reader, parked)
            .described(about_one("listParked", "Its parked events").answer::<ParkedList>()),
        Route::post("/v1/consumers/{name}/parked/retry", admin, retry).described(
            about_one("retryParked", "Have parked events tried again")
                .body::<Which>()
                .answer::<Count>(),
        ),
        Route::post("/v1/consumers/{name}/parked/discard", admin, discard).described(
            about_one("discardParked", "Give parked events up").body::<Which>().answer::<Count>(),
        ),
    ]
}

schemas! {
    Consumer = |_| {
        "type": "object",
        "required": ["name", "kind", "position", "lag", "state", "error", "rebuilt_to", "parked"],
        "properties": {
            "name": { "type": "string" },
            "kind": { "type": "string", "examples": ["view", "projection", "reactor", "group"] },
            "position": { "type": "integer" },
            "lag": { "type": "integer" },
            "state": { "type": "string", "examples": ["running", "rebuilding", "failed"] },
            "error": { "type": ["string", "null"] },
            "rebuilt_to": { "type": ["integer", "null"] },
            "parked": { "type": "integer" },
            "skips": { "type": "array", "items": { "type": "object" } },
        },
    };
    Parked = |_| {
        "type": "object", "required": ["event", "cause", "attempts"],
        "properties": {
            "event": {
                "type": "object", "required": ["stream", "version", "position"],
                "properties": {
                    "stream": { "type": "string" },
                    "version": { "type": "integer" },
                    "position": { "type": "integer" },
                },
            },
            "cause": { "type": "string" },
            "attempts": { "type": "integer" },
        },
    };
}

#[derive(Serialize, JsonSchema)]
struct ConsumerList {
    #[schemars(with = "Vec<Consumer>")]
    consumers: Vec<ConsumerStatus>,
}

#[derive(Serialize, JsonSchema)]
struct ParkedList {
    #[schemars(with = "Vec<Parked>")]
    parked: Vec<annal::Parked>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Skip {
    /// The event's position, to make sure that it is the one that is meant.
    position: Option<u64>,
    /// Why, for the record.
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reset {
    from: Beginning,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    /// The parked event's position.
    position: Option<u64>,
    /// Every parked event, in place of one.
    #[serde(default)]
    all: bool,
}

impl Which {
    fn position(self) -> Result<Option<u64>> {
        match self.position.is_some() == self.all {
            true => Err(Error::invalid("position", "give either it or \"all\":true")),
            false => Ok(self.position),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct Count {
    /// How many events that was.
    count: usize,
}

async fn list(caller: Caller) -> Outcome<Response> {
    reply_json(&ConsumerList { consumers: caller.consumers().await? })
}

async fn status(caller: Caller, Named { name }: Named) -> Outcome<Response> {
    reply_json(&caller.consumer(&name).await?)
}

async fn parked(caller: Caller, Named { name }: Named) -> Outcome<Response> {
    caller.consumer(&name).await?;
    let parked = all(&caller).parked(&name).await?;
    reply_json(&ParkedList { parked })
}

/// Carries an order out, and logs who gave it.
async fn order<T>(
    caller: &Caller,
    name: &str,
    order: &str,
    give: impl Future<Output = Result<T>>,
) -> Outcome<T> {
    caller.check_operates(name).await?;
    let answer = give.await?;
    tracing::info!(consumer = name, order, token = caller.name(), "an order was given");
    Ok(answer)
}

fn all(caller: &Caller) -> Consumers {
    caller.service.store.consumers()
}

async fn remove(caller: Caller, Named { name }: Named) -> Outcome<StatusCode> {
    order(&caller, &name, "remove", caller.service.groups.remove(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn pause(caller: Caller, Named { name }: Named) -> Outcome<StatusCode> {
    order(&caller, &name, "pause", all(&caller).pause(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn resume(caller: Caller, Named { name }: Named) -> Outcome<StatusCode> {
    order(&caller, &name, "resume", all(&caller).resume(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn rebuild(caller: Caller, Named { name }: Named) -> Outcome<StatusCode> {
    order(&caller, &name, "rebuild", all(&caller).rebuild(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn skip(
    caller: Caller,
    Named { name }: Named,
    Object(skip): Object<Skip>,
) -> Outcome<StatusCode> {
    order(&caller, &name, "skip", all(&caller).skip(&name, skip.position, &skip.reason)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn reset(
    caller: Caller,
    Named { name }: Named,
    Object(reset): Object<Reset>,
) -> Outcome<StatusCode> {
    order(&caller, &name, "reset", all(&caller).reset(&name, reset.from.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn retry(
    caller: Caller,
    Named { name }: Named,
    Object(which): Object<Which>,
) -> Outcome<Response> {
    let (consumers, position) = (all(&caller), which.position()?);
    let count = order(&caller, &name, "retry", consumers.retry_parked(&name, position)).await?;
    reply_json(&Count { count })
}

async fn discard(
    caller: Caller,
    Named { name }: Named,
    Object(which): Object<Which>,
) -> Outcome<Response> {
    let (consumers, position) = (all(&caller), which.position()?);
    let count = order(&caller, &name, "discard", consumers.discard_parked(&name, position)).await?;
    reply_json(&Count { count })
}
