//! `POST /v1/cloudevents`: the inbox for HTTP.

use annal::{Append, Receipt, Result};
use annal_connect::{Incoming, idempotent_append};
use axum::{extract::Request, http::HeaderMap, response::Response};
use schemars::JsonSchema;
use serde::Serialize;

use super::{reply_json, shapes};
use crate::{Caller, Need, Outcome, Right, Route, input::Upload, openapi::Operation};

/// Room for the largest event in base64, with its attributes.
const BODY_BYTES: usize = 2 * annal::limits::EVENT_BYTES;

pub(super) fn routes() -> Vec<Route> {
    let summary =
        "Store a CloudEvent, structured or binary, or a batch: once for each source and id";
    let operation = Operation::new("postCloudEvents", summary)
        .body::<CloudEvent>()
        .answer::<Answer>()
        .fails(422, "The source and id were used for a stream beyond the token's reach.");
    vec![Route::post("/v1/cloudevents", Need::Right(Right::Append), post).described(operation)]
}

/// A CloudEvent 1.0 in its JSON format. It may have any other attributes.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes")]
struct CloudEvent {
    #[schemars(example = &"1.0")]
    specversion: String,
    id: String,
    source: String,
    r#type: String,
    /// The stream. The default is the source.
    subject: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Receipts")]
struct Answer {
    /// One for each CloudEvent, in order.
    #[schemars(with = "Vec<shapes::Receipt>")]
    receipts: Vec<Receipt>,
}

async fn post(caller: Caller, request: Request) -> Outcome<Response> {
    let (head, body) = request.into_parts();
    let mut upload = Upload::receive(&caller.service, body, BODY_BYTES).await?;
    let appends = upload.parse(move |body| parse(&head.headers, body)).await?;
    appends.iter().try_for_each(|append| caller.grant().check_append(append))?;
    let mut receipts = Vec::with_capacity(appends.len());
    for append in appends {
        receipts.push(caller.append(append).await?);
    }
    reply_json(&Answer { receipts })
}

fn parse(headers: &HeaderMap, body: &[u8]) -> Result<Vec<Append>> {
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    Incoming::http(headers, body.to_vec())?
        .cloud_events()?
        .into_iter()
        .map(idempotent_append)
        .collect()
}
