//! Sending calls to a server, and sending them again where that is safe.

use std::time::Duration;

use annal_core::{Error, Problem, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    http::{Endpoint, root_cause},
    wire::{self, Call},
};

const RETRY_DELAY: std::ops::Range<Duration> =
    Duration::from_millis(10)..Duration::from_millis(500);

/// How hard a call is tried.
#[derive(Clone, Copy)]
pub struct Effort {
    /// How long one attempt may take.
    pub attempt: Duration,
    /// How long after the first failure it is tried again.
    pub retry: Duration,
    /// Whether a write does no harm if it arrives twice.
    pub is_idempotent: bool,
}

impl Effort {
    pub const USUAL: Self = Self {
        attempt: Duration::from_secs(120),
        retry: Duration::from_secs(10),
        is_idempotent: false,
    };
}

/// Why an attempt did not get the store's answer.
enum Miss {
    /// The server did not act on it, and may next time.
    NotTaken(String),
    /// The server may have acted on it.
    Lost(String),
    /// The server will not take it.
    Refused(Error),
}

pub struct Client {
    endpoint: Endpoint,
    base: String,
}

impl Client {
    pub fn new(url: &str) -> Result<Self> {
        // The URL may hold a token, so no message repeats it.
        let malformed = || Error::invalid("store", "is not a URL like https://TOKEN@host:2113");
        let endpoint = Endpoint::new(url).filter(|endpoint| endpoint.url.query().is_none());
        let endpoint = endpoint.ok_or_else(malformed)?;
        Ok(Self { base: endpoint.base(), endpoint })
    }

    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Answer> {
        self.call_with(call, Effort::USUAL).await
    }

    pub async fn call_with<C: Call>(&self, call: &C, effort: Effort) -> Result<C::Answer> {
        self.call_noting(call, effort, &mut false).await
    }

    /// Sets `may_be_stored` if an attempt at a write went unanswered. What a later attempt is told
    /// then says nothing of that one.
    pub async fn call_noting<C: Call>(
        &self,
        call: &C,
        effort: Effort,
        may_be_stored: &mut bool,
    ) -> Result<C::Answer> {
        let body = Bytes::from(wire::encode(call));
        let (mut delay, mut first_failure) = (RETRY_DELAY.start, None);
        loop {
            let attempt = timeout(effort.attempt, self.attempt::<C>(body.clone())).await;
            let late = |_| Err(Miss::Lost(format!("no answer in {:?}", effort.attempt)));
            let (cause, can_retry) = match attempt.unwrap_or_else(late) {
                Ok(answer) => return answer,
                Err(Miss::Refused(error)) if !*may_be_stored => return Err(error),
                Err(Miss::Refused(error)) => (error.to_string(), false),
                Err(Miss::NotTaken(cause)) => (cause, true),
                Err(Miss::Lost(cause)) => {
                    *may_be_stored |= C::WRITES;
                    (cause, !C::WRITES || effort.is_idempotent)
                }
            };
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            if !can_retry || failing_for >= effort.retry {
                let message = format!("the server at {}: {cause}", self.base);
                return Err(Error::Unavailable { message, outcome_unknown: *may_be_stored });
            }
            sleep(delay.mul_f64(0.5 + fastrand::f64())).await;
            delay = (delay * 2).min(RETRY_DELAY.end);
        }
    }

    async fn attempt<C: Call>(&self, body: Bytes) -> Result<Result<C::Answer>, Miss> {
        let mut request = Request::post([&self.base, C::PATH].concat())
            .header(CONTENT_TYPE, HeaderValue::from_static(wire::MEDIA_TYPE));
        if let Some(authorization) = &self.endpoint.authorization {
            request = request.header(AUTHORIZATION, authorization.clone());
        }
        let request = request.body(Full::new(body));
        let request = request.map_err(|cause| Miss::Refused(Error::invalid("store", cause)))?;
        let response = self.endpoint.pool.request(request).await.map_err(|error| {
            let miss = if error.is_connect() { Miss::NotTaken } else { Miss::Lost };
            miss(root_cause(&error))
        })?;
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(|error| Miss::Lost(root_cause(&error)))?.to_bytes();
        if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == wire::MEDIA_TYPE) {
            return wire::decode(&body).map_err(|error| Miss::Lost(error.to_string()));
        }
        Err(self.refusal(head.status, &body))
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Miss {
        let problem: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let detail = problem.get("detail").and_then(|detail| detail.as_str());
        let detail = detail.map_or_else(|| format!("it answered {status}"), str::to_owned);
        // Only Annal's own word shows that nothing was done. A proxy's 5xx may follow a write.
        let not_taken = problem.get("outcome_unknown").is_some_and(|unknown| *unknown == false);
        let refused = |problem, field| Miss::Refused(Error::problem(problem, field, &detail));
        match status.as_u16() {
            401 | 403 => refused(Problem::Denied, "token"),
            413 => refused(Problem::TooLarge, "request"),
            400 => refused(Problem::Malformed, "request"),
            408 | 429 => Miss::NotTaken(detail),
            500.. if not_taken => Miss::NotTaken(detail),
            500.. => Miss::Lost(detail),
            _ => Miss::Refused(Error::invalid(
                "store",
                format!("{} is not an Annal server: it answered {status}", self.base),
            )),
        }
    }
}
