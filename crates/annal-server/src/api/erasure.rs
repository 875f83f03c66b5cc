//! `POST /v1/forget`.

use axum::response::Response;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    reply_json,
    shapes::{self, schemas},
};
use crate::{Caller, Need, Outcome, Right, Route, input::Object, openapi::Operation};

pub(super) fn routes() -> Vec<Route> {
    let operation =
        Operation::new("forget", "Erase a subject's personal data by destroying its key")
            .body::<Subject>()
            .answer::<Erasure>()
            .fails(404, "The subject has no personal data in this store.");
    vec![Route::post("/v1/forget", Need::Unlimited(Right::Admin), forget).described(operation)]
}

schemas! {
    Erasure = |_| {
        "type": "object", "required": ["subject", "position", "behind"],
        "properties": {
            "subject": { "type": "string" },
            "position": { "description": "Where the log records it.", "type": "integer" },
            "behind": {
                "description": "The consumers that have yet to act on it.",
                "type": "array", "items": { "type": "string" },
            },
        },
    };
}

/// It is in the body because proxies log paths.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Subject {
    #[schemars(with = "shapes::Name")]
    subject: String,
}

async fn forget(caller: Caller, Object(Subject { subject }): Object<Subject>) -> Outcome<Response> {
    let store = caller.store(Right::Admin)?.clone();
    // In a task, so that a client that hangs up does not leave it half done.
    let erasing = tokio::spawn(async move {
        let erasure = store.forget(&subject).await?;
        tracing::info!(
            position = erasure.position,
            token = caller.name(),
            "a subject was forgotten"
        );
        reply_json(&erasure)
    });
    erasing.await.map_err(annal::Error::outcome_unknown)?
}
