//! `GET /v1/subscribe`: server-sent events.

use core::fmt::NumBuffer;
use std::sync::Arc;

use annal::{Batch, Checkpoint, Conflict, Error, Mark};
use axum::{body::Body, http::HeaderMap, response::Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;

use super::{filters::Filters, header, reply};
use crate::{
    Caller, Feed, Need, Outcome, Rejection, Right, Route, input::Parameters, openapi::Operation,
    service::Service,
};

const EVENT_STREAM: &str = "text/event-stream";
const HEARTBEAT: &str = ": heartbeat\n\n";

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
    let feed = caller.subscribe(span).await?;
    // Each piece is fetched only once the client has taken those before it.
    let pieces = stream::unfold(Some(feed), move |feed| next(feed, caller.service.clone()));
    // Proxies pass a response's head on only with some of its body.
    let body = stream::iter([Bytes::from(HEARTBEAT)]).chain(pieces).map(Ok::<_, !>);
    Ok(reply(EVENT_STREAM, ([("x-accel-buffering", "no")], Body::from_stream(body))))
}

async fn next(feed: Option<Feed>, service: Arc<Service>) -> Option<(Bytes, Option<Feed>)> {
    let mut feed = feed?;
    let text = match tokio::time::timeout(service.limits.heartbeat, feed.next()).await {
        Err(_) => Ok(Bytes::from(HEARTBEAT)),
        Ok(Ok(piece)) => service.piece(messages(&piece?)),
        // The client reconnects, and goes on where it was.
        Ok(Err(Rejection::Busy(_))) => return None,
        Ok(Err(why)) => Err(why),
    };
    Some(match text {
        Ok(text) => (text, Some(feed)),
        Err(why) => {
            let problem = [b"event: problem\ndata: ".as_slice(), &why.to_json(), b"\n\n"].concat();
            (problem.into(), None)
        }
    })
}

fn messages(piece: &Batch) -> Vec<u8> {
    let mut text = Vec::with_capacity(piece.size_bytes() + piece.len() * 300);
    for event in piece.iter() {
        text.extend_from_slice(b"id: ");
        text.extend_from_slice(event.position().format_into(&mut NumBuffer::new()).as_bytes());
        text.extend_from_slice(b"\ndata: ");
        event.write_json(&mut text);
        text.extend_from_slice(b"\n\n");
    }
    text
}
