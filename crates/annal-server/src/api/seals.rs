//! Seals and proofs.

use annal::{Error, Problem, Query};
use axum::{http::StatusCode, response::Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{reply, reply_json, shapes::schemas};
use crate::{Caller, Need, Outcome, Right, Route, input::Object, openapi::Operation};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/seal", Need::Unlimited(Right::Admin), seal).described(
            Operation::new("seal", "Sign the log as it stands")
                .answer::<Seal>()
                .fails(404, "The server has no signing key."),
        ),
        Route::post("/v1/verify", Need::Unlimited(Right::Read), verify).described(
            Operation::new("verifySeal", "Fail unless the log begins with what was sealed")
                .body::<Sealed>(),
        ),
        Route::post("/v1/prove", Need::Right(Right::Read), prove).described(
            Operation::new("prove", "Prove that one event is in a sealed history")
                .body::<WantedProof>()
                .answer::<Proof>()
                .fails(404, "The seal does not cover the position."),
        ),
    ]
}

schemas! {
    Seal = |_| {
        "type": "object", "additionalProperties": false,
        "required": ["format", "size", "root", "sealed_at", "public_key", "signature"],
        "properties": {
            "format": { "type": "integer" },
            "size": { "type": "integer", "minimum": 0 },
            "root": { "type": "string", "pattern": "^[0-9a-fA-F]{64}$" },
            "sealed_at": { "type": "string", "format": "date-time" },
            "public_key": { "type": "string", "pattern": "^[0-9a-fA-F]{64}$" },
            "signature": { "type": "string", "pattern": "^[0-9a-fA-F]{128}$" },
        },
    };
    Proof = |all| {
        "description": "What `annal verify-proof` checks.",
        "type": "object", "required": ["format", "event", "path", "seal"],
        "properties": {
            "format": { "type": "integer" },
            "event": { "type": "object" },
            "path": { "type": "array", "items": { "type": "string" } },
            "seal": all.subschema_for::<Seal>(),
        },
    };
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sealed {
    #[schemars(with = "Seal")]
    seal: Box<RawValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WantedProof {
    /// The event's position.
    position: u64,
    #[schemars(with = "Seal")]
    seal: Box<RawValue>,
    /// Put only the hashes of the data and metadata in the proof.
    #[serde(default)]
    without_data: bool,
}

fn parse_seal(json: &RawValue) -> annal::Result<annal::proof::Seal> {
    annal::proof::Seal::from_json(json.get().as_bytes())
}

async fn seal(caller: Caller) -> Outcome<Response> {
    let (store, service) = (caller.store(Right::Admin)?, &caller.service);
    let key = service.signing_key.as_ref().ok_or_else(|| {
        let advice = "the server has none; make one with `annal seal-key`, and start it again";
        Error::problem(Problem::NotFound, "signing key", advice)
    })?;
    let _place = service.queries.take(1)?;
    reply_json(&service.in_time(async { Ok(store.seal(key).await?) }).await?)
}

async fn verify(caller: Caller, Object(Sealed { seal }): Object<Sealed>) -> Outcome<StatusCode> {
    let (store, seal) = (caller.store(Right::Read)?, parse_seal(&seal)?);
    let _place = caller.service.queries.take(1)?;
    caller.service.in_time(async { Ok(store.verify_seal(&seal).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn prove(caller: Caller, Object(wanted): Object<WantedProof>) -> Outcome<Response> {
    let (service, position, seal) = (&caller.service, wanted.position, parse_seal(&wanted.seal)?);
    let _place = service.queries.take(1)?;
    let proof = service.in_time(async { Ok(service.store.prove(position, &seal).await?) }).await?;
    let stream = Query::stream(&proof.event.stream).into();
    caller.grant().check_covers(&stream)?;
    let proof = if wanted.without_data { proof.without_data()? } else { proof };
    let json = serde_json::to_vec(&proof).map_err(Error::unavailable)?;
    Ok(reply(annal_core::JSON, service.answer(json)?))
}
