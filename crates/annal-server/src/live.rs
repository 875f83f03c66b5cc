//! Live views in an application's own axum router. [`Position`] carries a write's position from a
//! command's answer to the next query, and [`serve`] sends a watched view as server-sent events.

use annal::{Error, KeyedView, Result, Watch};
use axum::{
    extract::{FromRequestParts, Request},
    http::{HeaderValue, request::Parts},
    middleware::Next,
    response::{
        IntoResponse, IntoResponseParts, Response, ResponseParts,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use crate::{Rejection, access::origin, api::header};

/// Middleware for a page that has no sign-in, and is meant for its own machine. It refuses requests
/// from other sites' pages, and those under any name but `localhost` or a loopback address.
pub async fn only_local(request: Request, next: Next) -> Result<Response, Rejection> {
    origin::check_origin(&request)?;
    let foreign = |_| {
        Rejection::Forbidden("this page answers only as localhost or a loopback address".into())
    };
    origin::check_host(&request).map_err(foreign)?;
    Ok(next.run(request).await)
}

const HEADER: &str = "annal-position";

/// A position in the log, in the header `Annal-Position`.
///
/// A handler that returns it sets the header. One that takes it gets the request's, for
/// [`View::at_least`](annal::View::at_least): 0 if there is none, and status 400 if it is no number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(pub u64);

impl<S: Sync> FromRequestParts<S> for Position {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        let position = header(&parts.headers, HEADER)?.map_or(Ok(0), str::parse);
        Ok(Self(position.map_err(|_| Error::invalid(HEADER, "is no position"))?))
    }
}

impl IntoResponseParts for Position {
    type Error = !;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, !> {
        parts.headers_mut().insert(HEADER, HeaderValue::from(self.0));
        Ok(parts)
    }
}

impl IntoResponse for Position {
    fn into_response(self) -> Response {
        (self, ()).into_response()
    }
}

/// Sends each of `watch`'s answers as one message of JSON, with heartbeats in between. A slow
/// client gets the latest answer, and costs no backlog.
///
/// It waits for the first answer, so that a view which is behind is an error that the application
/// can give a status. A later error ends the response, as shutting the view down does: do that
/// first in a graceful stop.
pub async fn serve<V, T>(mut watch: Watch<V, T>) -> Result<Response>
where
    V: KeyedView,
    T: Serialize + Send + 'static,
{
    let first = next_message(&mut watch).await?;
    let rest = stream::unfold(watch, |mut watch| async move {
        let message = next_message(&mut watch).await;
        let ended = |error: &Error| tracing::info!(view = V::NAME, %error, "a watch ended");
        Some((message.inspect_err(ended).ok()?, watch))
    });
    let messages = stream::iter([first]).chain(rest).map(Ok::<_, !>);
    let events = Sse::new(messages).keep_alive(KeepAlive::new());
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

async fn next_message<V: KeyedView, T: Serialize>(watch: &mut Watch<V, T>) -> Result<Event> {
    let json = serde_json::to_string(&watch.next().await?);
    Ok(Event::default().data(json.map_err(|cause| Error::invalid(V::NAME, cause))?))
}
