//! Errors, grouped by what the caller does next.

use std::{fmt, ops::Deref, sync::Arc};

use crate::{Checkpoint, Expected};

/// The result of anything in Annal that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, by what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The domain said no. Tell the user.
    #[error("refused: {0}")]
    Refused(Refusal),

    /// The log is not as the caller assumed. Read again and decide again.
    #[error("conflict: {0}")]
    Conflict(#[from] Conflict),

    /// The request is wrong, and nothing was written. Change it.
    #[error("{field}: {message}")]
    Invalid {
        /// The part of the request at fault, such as `events[2].stream`.
        field: String,
        /// The kind of fault.
        problem: Problem,
        /// The cause, with the limit if there is one.
        message: String,
    },

    /// This build cannot make sense of a stored event. Deploy one that can.
    #[error("cannot read version {version} of stream {stream:?}: {cause}")]
    Unreadable {
        /// The event's stream.
        stream: String,
        /// The event's version in it.
        version: u64,
        /// What does not fit.
        cause: String,
    },

    /// The store cannot answer now. Retry, with the same idempotency key.
    #[error("{message}{}", if *.outcome_unknown { " (the write may or may not have been stored)" } else { "" })]
    Unavailable {
        /// The cause.
        message: String,
        /// Whether a write may have taken effect all the same.
        outcome_unknown: bool,
    },

    /// A write is stored, but a consumer has not reached it. Wait again; do not write again.
    #[error(
        "the write at position {position} was committed, but {consumer:?} has not reached it: {cause}"
    )]
    Behind {
        /// The projection or reactor that was waited for.
        consumer: String,
        /// The write's position.
        position: u64,
        /// Why the wait ended.
        cause: String,
    },

    /// Stored data is damaged. Call an operator.
    #[error("damaged store: {message}")]
    Corrupt {
        /// Where, and how.
        message: String,
    },
}

/// Why a request is [`Error::Invalid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// A value is not of the form it must have.
    Malformed,
    /// A value is past a stated limit.
    TooLarge,
    /// An idempotency key or event id was already used for another request.
    Reused,
    /// What the request names does not exist.
    NotFound,
    /// A server does not accept the caller's token, or the token does not allow this.
    Denied,
}

impl Error {
    /// An [`Error::Invalid`] for a value of the wrong form.
    pub fn invalid(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self::problem(Problem::Malformed, field, message)
    }

    /// An [`Error::Invalid`] of any kind.
    pub fn problem(problem: Problem, field: impl Into<String>, message: impl fmt::Display) -> Self {
        let (field, message) = (field.into(), message.to_string());
        Self::Invalid { field, problem, message }
    }

    /// An [`Error::Unavailable`] after which nothing was written.
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::Unavailable { message: message.to_string(), outcome_unknown: false }
    }

    /// An [`Error::Unavailable`] after which the write may or may not be stored.
    pub fn outcome_unknown(message: impl fmt::Display) -> Self {
        Self::Unavailable { message: message.to_string(), outcome_unknown: true }
    }

    /// An [`Error::Corrupt`].
    pub fn corrupt(message: impl fmt::Display) -> Self {
        Self::Corrupt { message: message.to_string() }
    }

    /// Says which part of a larger request an invalid field belongs to.
    #[must_use]
    pub fn within(mut self, parent: impl fmt::Display) -> Self {
        if let Self::Invalid { field, .. } = &mut self {
            *field = format!("{parent}.{field}");
        }
        self
    }
}

/// The condition that did not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Conflict {
    /// A stream is not at the expected version.
    #[error("stream {stream:?} is at version {actual}, but was expected to {expected}")]
    Version {
        /// The stream.
        stream: String,
        /// What the caller required.
        expected: Expected,
        /// Its number of events.
        actual: u64,
    },

    /// An event matches a condition's query.
    #[error("the event at position {position} matches a condition that allows none after {after}")]
    Query {
        /// The condition's position.
        after: u64,
        /// The first match above it.
        position: u64,
    },

    /// The log does not hold what the caller saw: it was restored, replaced, or lost its tail.
    #[error("history changed: the log no longer holds the event that was seen at position {}", .0.position)]
    History(Checkpoint),

    /// Another process has taken a consumer over.
    #[error("{consumer:?} was taken over by another process")]
    Fenced {
        /// The consumer's name.
        consumer: String,
    },

    /// A cell was changed by someone else.
    #[error("cell {key:?} was changed by someone else")]
    Cell {
        /// The cell's key.
        key: String,
    },
}

/// A decision's own reason for saying no. Any error type or message converts into one.
#[derive(Clone)]
pub struct Refusal(Arc<dyn std::error::Error + Send + Sync>);

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Refusal {
    fn from(reason: E) -> Self {
        Self(reason.into().into())
    }
}

/// Gives access to `downcast_ref`, to get the decision's own error type back.
impl Deref for Refusal {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, formatter)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, formatter)
    }
}
