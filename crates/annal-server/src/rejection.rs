//! Why a request was not carried out, and the RFC 9457 document that says so.

use std::fmt;

use annal::{Conflict, Error, Problem};
use axum::{
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::shapes::Expectation;

pub(crate) const PROBLEM_TYPE: &str = "application/problem+json";

/// Why a request was not carried out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Rejection {
    /// It has no valid token.
    Unauthenticated(String),
    /// Its token does not allow it, or it comes from another site's page.
    Forbidden(String),
    /// The server has no room for it now, or is stopping. Nothing was done.
    Busy(String),
    /// Its body did not arrive in time.
    TooSlow,
    /// Its path does not take its method.
    WrongMethod,
    /// The store's own answer.
    Store(Error),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl std::error::Error for Rejection {}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unauthenticated(cause) | Self::Forbidden(cause) | Self::Busy(cause) => {
                formatter.write_str(cause)
            }
            Self::TooSlow => formatter.write_str("the request's body did not arrive in time"),
            Self::WrongMethod => formatter.write_str("this path does not take this method"),
            Self::Store(error) => error.fmt(formatter),
        }
    }
}

/// What went wrong (RFC 9457).
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub(crate) struct Document {
    /// The kind of problem, such as `urn:annal:conflict`.
    r#type: String,
    title: &'static str,
    status: u16,
    /// The cause, with the limit if there is one.
    detail: String,
    /// The part of the request at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// The stream that is not as expected.
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected: Option<Expectation>,
    /// That stream's version.
    #[serde(skip_serializing_if = "Option::is_none")]
    actual: Option<u64>,
    /// The first event that matches a condition's query.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    /// With status 503, whether a write may have been stored all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome_unknown: Option<bool>,
}

impl Rejection {
    /// Its HTTP status.
    pub fn status(&self) -> StatusCode {
        self.kind().0
    }

    fn kind(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::Busy(_) => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too-slow"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "wrong-method"),
            Self::Store(Error::Conflict(Conflict::History(_))) => {
                (StatusCode::CONFLICT, "history-changed")
            }
            Self::Store(Error::Conflict(_)) => (StatusCode::CONFLICT, "conflict"),
            Self::Store(Error::Invalid { problem, .. }) => match problem {
                Problem::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
                Problem::Reused => (StatusCode::UNPROCESSABLE_ENTITY, "reused"),
                Problem::NotFound => (StatusCode::NOT_FOUND, "not-found"),
                Problem::Denied => (StatusCode::FORBIDDEN, "forbidden"),
                _ => (StatusCode::BAD_REQUEST, "invalid"),
            },
            Self::Store(Error::Unavailable { .. } | Error::Behind { .. }) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, "corrupt"),
        }
    }

    /// The problem document, on one line.
    pub(crate) fn to_json(&self) -> Vec<u8> {
        let (status, kind) = self.kind();
        let mut document = Document {
            r#type: format!("urn:annal:{kind}"),
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: self.to_string(),
            ..Document::default()
        };
        match self {
            Self::Store(Error::Invalid { field, .. }) => document.field = Some(field.clone()),
            Self::Store(Error::Conflict(Conflict::Version { stream, expected, actual })) => {
                document.stream = Some(stream.clone());
                document.expected = Some(Expectation(*expected));
                document.actual = Some(*actual);
            }
            Self::Store(Error::Conflict(Conflict::Query { position, .. })) => {
                document.position = Some(*position);
            }
            Self::Store(Error::Unavailable { outcome_unknown, .. }) => {
                document.outcome_unknown = Some(*outcome_unknown);
            }
            Self::Busy(_) => document.outcome_unknown = Some(false),
            _ => {}
        }
        serde_json::to_vec(&document).unwrap_or_default()
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let status = self.status();
        if let (Self::Store(error), true) = (&self, status.is_server_error()) {
            tracing::error!(%error, "the store could not answer");
        }
        let mut response = (status, [(CONTENT_TYPE, PROBLEM_TYPE)], self.to_json()).into_response();
        let mut add =
            |name, value| response.headers_mut().append(name, HeaderValue::from_static(value));
        if status == StatusCode::UNAUTHORIZED {
            add(WWW_AUTHENTICATE, r#"Bearer realm="Annal""#);
            add(WWW_AUTHENTICATE, r#"Basic realm="Annal", charset="UTF-8""#);
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            add(RETRY_AFTER, "1");
        }
        response
    }
}
