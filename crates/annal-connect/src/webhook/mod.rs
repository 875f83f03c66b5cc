//! Webhooks: one signed POST an event.

mod signature;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use annal::{
    Error, HandlerError, Result,
    relay::{Pace, Refusals},
};
use annal_remote::http::{Endpoint, root_cause};
use async_trait::async_trait;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, StatusCode,
    body::Body,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, USER_AGENT},
    http::response::Parts,
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use self::signature::Signer;
use crate::relay::{Outgoing, Transport, refuse};

const CONCURRENCY: usize = 16;
/// An answer is read only so that its connection can be used again.
const ANSWER_BYTES: usize = 64 << 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub(crate) struct Webhook {
    endpoint: Endpoint,
    signer: Signer,
    /// Until when the receiver has asked to be left alone, and with what status.
    pause: Mutex<Option<(Instant, StatusCode)>>,
}

impl Webhook {
    pub fn new(url: &str, secret: &str) -> Result<Self> {
        let malformed = || Error::invalid("url", "is not a URL like https://example.org/hook");
        let endpoint = Endpoint::new(url).ok_or_else(malformed)?;
        Ok(Self { endpoint, signer: Signer::new(secret)?, pause: Mutex::new(None) })
    }

    /// The inner error is the message's own.
    async fn post(
        &self,
        message: Outgoing<'_>,
        timeout: Duration,
    ) -> Result<Result<(), HandlerError>, HandlerError> {
        let now = Instant::now();
        if let Some((until, status)) = self.pause.lock().filter(|(until, _)| now < *until) {
            return Ok(Err(HandlerError::busy(Some(until - now), answered(status))));
        }
        let deadline = now + timeout;
        let request = self.endpoint.pool.request(self.request(message)?);
        let (head, body) = match timeout_at(deadline, request).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(error)) => {
                let cause = refuse(format_args!("the webhook: {}", root_cause(&error)));
                return if error.is_connect() { Err(cause) } else { Ok(Err(cause)) };
            }
            Err(_) => return Ok(Err(refuse(format_args!("no answer within {timeout:?}")))),
        };
        if !body.is_end_stream() {
            _ = timeout_at(deadline, Limited::new(body, ANSWER_BYTES).collect()).await;
        }
        match head.status {
            status if status.is_success() => Ok(Ok(())),
            StatusCode::GONE => Err(HandlerError::permanent(answered(head.status))),
            _ => Ok(Err(self.refusal(&head))),
        }
    }

    fn request(&self, message: Outgoing<'_>) -> Result<Request<Full<bytes::Bytes>>, HandlerError> {
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().to_string();
        let id = message.key();
        let mut request = Request::post(self.endpoint.url.clone())
            .header(CONTENT_TYPE, HeaderValue::from_static(Outgoing::MEDIA_TYPE))
            .header(USER_AGENT, HeaderValue::from_static("annal"))
            .header(
                const { HeaderName::from_static("webhook-signature") },
                self.signer.sign(&id, &timestamp, &message.body),
            )
            .header(const { HeaderName::from_static("webhook-id") }, id)
            .header(const { HeaderName::from_static("webhook-timestamp") }, timestamp);
        if let Some(authorization) = &self.endpoint.authorization {
            request = request.header(AUTHORIZATION, authorization.clone());
        }
        Ok(request.body(Full::new(message.body))?)
    }

    fn refusal(&self, head: &Parts) -> HandlerError {
        let (delay, cause) = (head.headers.get(RETRY_AFTER).and_then(delay), answered(head.status));
        match (head.status.as_u16(), delay) {
            // These speak of the receiver, and not of the event.
            (429 | 502..=504, delay) => {
                if let Some(delay) = delay {
                    let mut pause = self.pause.lock();
                    *pause = pause.max(Some((Instant::now() + delay, head.status)));
                }
                HandlerError::busy(delay, cause)
            }
            (_, Some(delay)) => HandlerError::retry_after(delay, cause),
            (_, None) => cause,
        }
    }
}

/// The answer's body is left out, since it may quote the event.
fn answered(status: StatusCode) -> HandlerError {
    let note = if status.is_redirection() { ", and redirects are not followed" } else { "" };
    refuse(format_args!("the webhook answered {status}{note}"))
}

/// `Retry-After` is a number of seconds or a date.
fn delay(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    let delay = text.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = httpdate::parse_http_date(text).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    });
    Some(delay?.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
}

#[async_trait]
impl Transport for Webhook {
    fn pace(&self) -> (Pace, usize) {
        (Pace { batch_events: 1, stream_events: 1 }, CONCURRENCY)
    }

    async fn send(
        &self,
        messages: Vec<Outgoing<'_>>,
        timeout: Duration,
    ) -> Result<Refusals, HandlerError> {
        for message in messages {
            let place = message.place;
            if let Err(error) = self.post(message, timeout).await? {
                return Ok(vec![(place, error)]);
            }
        }
        Ok(Refusals::new())
    }
}
