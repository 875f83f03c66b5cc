//! Requests to the cluster. Trying again is the consumer runner's job.

use std::time::Duration;

use annal::{Error, Problem, Result};
use annal_remote::http::{Endpoint, root_cause};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

const ANSWER_TIME: Duration = Duration::from_secs(120);

pub(super) struct Client {
    endpoint: Endpoint,
    base: String,
}

impl Client {
    pub fn new(url: &str) -> Result<Self> {
        // The URL may hold a password, so no message repeats it.
        let malformed =
            || Error::invalid("search", "is not a URL like https://NAME:PASSWORD@host:9200");
        let is_plain = |Endpoint { url, .. }: &Endpoint| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.query().is_none()
                && !url.path().contains('@')
        };
        let endpoint = Endpoint::new(url).filter(is_plain).ok_or_else(malformed)?;
        Ok(Self { base: endpoint.base(), endpoint })
    }

    /// The cluster's id.
    pub async fn cluster(&self) -> Result<String> {
        let about: Value = self.send(Method::GET, "/", "").await?.unwrap_or_default();
        match text(&about, "cluster_uuid") {
            // A node that has yet to join its cluster says `_na_`.
            "" | "_na_" => Err(self.unavailable("it names no cluster")),
            id => Ok(id.to_owned()),
        }
    }

    /// The answer, or `None` if what `path` names is missing or its version is not as required.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: impl ToString,
    ) -> Result<Option<T>> {
        self.send_unless(&[404, 409], method, path, body).await
    }

    /// The answer, or `None` if its status is one of `expected`.
    pub async fn send_unless<T: DeserializeOwned>(
        &self,
        expected: &[u16],
        method: Method,
        path: &str,
        body: impl ToString,
    ) -> Result<Option<T>> {
        let kind =
            if path.contains("/_bulk") { "application/x-ndjson" } else { "application/json" };
        let request = Request::builder().method(method).uri([&self.base, path].concat());
        let mut request = request.header(CONTENT_TYPE, kind);
        if let Some(authorization) = &self.endpoint.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(Full::new(Bytes::from(body.to_string())));
        let request = request.map_err(|cause| Error::invalid("search", cause))?;
        let exchange = async {
            let response =
                self.endpoint.pool.request(request).await.map_err(|it| root_cause(&it))?;
            let (head, body) = response.into_parts();
            Ok((head.status, body.collect().await.map_err(|it| root_cause(&it))?.to_bytes()))
        };
        let answer = tokio::time::timeout(ANSWER_TIME, exchange).await;
        let answer: Result<_, String> = answer.unwrap_or_else(|_| Err("no answer in time".into()));
        let (status, body) = answer.map_err(|cause| self.unavailable(cause))?;
        match status.as_u16() {
            200..300 => serde_json::from_slice(&body).map(Some).map_err(|cause| {
                // The cause could quote a row.
                self.unavailable(format!("its answer cannot be read at byte {}", cause.column()))
            }),
            // Taken for a missing index, this would begin rebuilds without end, and show no error.
            404 if !body.starts_with(b"{") => {
                Err(self.unavailable("a proxy or the like answered 404"))
            }
            status if expected.contains(&status) => Ok(None),
            status => {
                let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
                let error = answer.pointer("/error/root_cause/0").or(answer.get("error"));
                let error = error.unwrap_or(&Value::Null);
                Err(self.refusal(status, text(error, "type"), text(error, "reason")))
            }
        }
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("the search cluster at {}: {cause}", self.base))
    }

    /// The error for the status of a request, or of one item in a bulk request.
    pub fn refusal(&self, status: u16, kind: &str, reason: &str) -> Error {
        let cause = format!("it answered {status} {kind} {reason}");
        let problem = match (status, kind) {
            // An index is blocked while a disk is full, and closed while it is restored.
            (408 | 429 | 500.., _) | (_, "cluster_block_exception" | "index_closed_exception") => {
                return self.unavailable(cause.trim_end());
            }
            (401 | 403, _) => Problem::Denied,
            (413, _) => Problem::TooLarge,
            _ => Problem::Malformed,
        };
        Error::problem(problem, "search", self.unavailable(cause.trim_end()))
    }
}

/// A field's text, or nothing.
pub(super) fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or_default()
}
