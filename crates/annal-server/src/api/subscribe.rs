//! `GET /v1/subscribe`: server-sent events.

use std::{convert::Infallible, time::Duration};

use annal::{Batch, Checkpoint, Conflict, Error, Mark};
use axum::{body::Body, http::HeaderMap, response::Response};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;

use super::{filters::Filters, header, reply};
use crate::{
    Caller, Feed, Need, Outcome, Rejection, Right, Route, input::Parameters, openapi::Operation,
};

const EVENT_STREAM: &str = "text/event-stream";
const HEARTBEAT: &[u8] = b": heartbeat\n\n";

pub(super) fn routes() -> Vec<Route> {
    let operation =
        Operation::new("subscribe", "Follow events, each as `data` with its position as `id`")
            .parameters::<Filters>("query")
            .parameters::<Headers>("header")
            .answer_as::<serde_json::Value>(EVENT_STREAM)
            .fails(
                409,
                "`Last-Event-ID` is past the log's end: the store was restored or replaced.",
            );
    vec![Route::get("/v1/subscribe", Need::Right(Right::Read), subscribe).described(operation)]
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes")]
struct Headers {
    /// The position of the last event that was received. It takes the place of `after`.
    #[schemars(rename = "Last-Event-ID")]
    last: Option<u64>,
}

async fn subscribe(
    caller: Caller,
    Parameters(filters): Parameters<Filters>,
    headers: HeaderMap,
) -> Outcome<Response> {
    let mut span = filters.into_span()?;
    if let Some(last) = header(&headers, "last-event-id")? {
        let position =
            last.parse().map_err(|_| Error::invalid("last-event-id", "is no position"))?;
        if position > caller.head().await?.position {
            let seen = Checkpoint { position, mark: Mark::default() };
            return Err(Error::from(Conflict::History(seen)).into());
        }
        span.after = position;
    }
    let (feed, heartbeat) = (caller.subscribe(span).await?, caller.service.limits.heartbeat);
    // Each piece is fetched only once the client has taken those before it.
    let pieces =
        stream::unfold(Some(feed), move |feed| async move { next(feed?, heartbeat).await });
    // Proxies pass a response's head on only with some of its body.
    let body = stream::iter([HEARTBEAT.to_vec()]).chain(pieces).map(Ok::<_, Infallible>);
    Ok(reply(EVENT_STREAM, ([("x-accel-buffering", "no")], Body::from_stream(body))))
}

async fn next(mut feed: Feed, heartbeat: Duration) -> Option<(Vec<u8>, Option<Feed>)> {
    match tokio::time::timeout(heartbeat, feed.next()).await {
        Err(_) => Some((HEARTBEAT.to_vec(), Some(feed))),
        Ok(Ok(piece)) => Some((messages(&piece?), Some(feed))),
        // The client reconnects, and goes on where it was.
        Ok(Err(Rejection::Busy(_))) => None,
        Ok(Err(why)) => {
            Some(([b"event: problem\ndata: ".as_slice(), &why.to_json(), b"\n\n"].concat(), None))
        }
    }
}

fn messages(piece: &Batch) -> Vec<u8> {
    let mut text = Vec::with_capacity(piece.size_bytes() + piece.len() * 300);
    for event in piece.iter() {
        text.extend_from_slice(b"id: ");
        _ = serde_json::to_writer(&mut text, &event.position());
        text.extend_from_slice(b"\ndata: ");
        event.write_json(&mut text);
        text.extend_from_slice(b"\n\n");
    }
    text
}
