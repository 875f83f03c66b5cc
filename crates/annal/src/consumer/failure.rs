//! Why a consumer could not go on.

use std::{
    any::Any,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use annal_core::{Checkpoint, Conflict, Error, Event, Mark};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MESSAGE_BYTES: usize = 1024;
const SCRUBBED_BYTES: usize = 64 << 10;
/// Shorter texts would match inside too many ordinary words.
const SCRUBBED_TEXT_MIN_BYTES: usize = 3;

/// Why a handler did not handle an event. Any error type or message converts into one.
#[derive(Debug)]
pub struct HandlerError {
    cause: Box<dyn std::error::Error + Send + Sync>,
    pub(crate) advice: Advice,
    is_impersonal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Advice {
    BackOff,
    RetryAfter(Duration),
    /// With the delay, if that is not the usual one.
    Wait(Option<Duration>),
    Park,
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for HandlerError {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), advice: Advice::BackOff, is_impersonal: false }
    }
}

impl HandlerError {
    /// An error that no retry will mend, so a reactor parks the event at once.
    pub fn permanent(cause: impl Into<Self>) -> Self {
        Self { advice: Advice::Park, ..cause.into() }
    }

    /// An error after which a reactor waits for `delay` in place of its own back-off.
    pub fn retry_after(delay: Duration, cause: impl Into<Self>) -> Self {
        Self { advice: Advice::RetryAfter(delay), ..cause.into() }
    }

    /// An error that is no fault of the event's, so a reactor tries again without counting an
    /// attempt: after `delay`, or else its own back-off.
    pub fn busy(delay: Option<Duration>, cause: impl Into<Self>) -> Self {
        Self { advice: Advice::Wait(delay), ..cause.into() }
    }

    /// Vouches that its message holds nothing from the event's data, so that it is shown whole.
    #[must_use]
    pub fn impersonal(self) -> Self {
        Self { is_impersonal: true, ..self }
    }

    pub(crate) fn cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }

    pub(crate) fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(payload.downcast_ref::<&str>().copied());
        format!("panicked: {}", text.unwrap_or("with no message")).into()
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(formatter)
    }
}

/// Where in the log an event is that could not be handled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FailedEvent {
    /// Its stream.
    pub stream: String,
    /// Its place in the stream.
    pub version: u64,
    /// Its place in the log.
    pub position: u64,
    /// Its append's mark.
    pub mark: Mark,
}

impl FailedEvent {
    pub(crate) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { position: self.position, mark: self.mark }
    }
}

impl From<Event<'_>> for FailedEvent {
    fn from(event: Event<'_>) -> Self {
        let Checkpoint { position, mark } = event.checkpoint();
        Self { stream: event.stream().to_owned(), version: event.version(), position, mark }
    }
}

/// What a consumer is stuck on. It names the event, and holds none of the event's texts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The event, if one is to blame.
    pub event: Option<FailedEvent>,
    /// What went wrong.
    pub cause: String,
    #[serde(skip)]
    pub(crate) remedy: Remedy,
}

/// What the runner does about a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// Nothing is wrong, but what the session assumed is out of date.
    BeginAgain,
    /// The store or the sink will come back.
    KeepTrying,
    TryAFewTimes,
    #[default]
    Stop,
}

impl Failure {
    /// Runs a handler for `event`, and makes its error or panic a failure that names the event.
    #[inline]
    pub fn guard<T>(
        event: Event<'_>,
        handler: impl FnOnce() -> Result<T, HandlerError>,
    ) -> Result<T, Self> {
        catch_unwind(AssertUnwindSafe(handler))
            .unwrap_or_else(|payload| Err(HandlerError::of_panic(payload)))
            .map_err(|error| Self::of_handler(event, &error))
    }

    pub(crate) fn of_handler(event: Event<'_>, error: &HandlerError) -> Self {
        let (cause, remedy) = match error.cause() {
            Some(Error::Unreadable { stream, version, cause })
                if stream == event.stream() && *version == event.version() =>
            {
                (cause.clone(), Remedy::Stop)
            }
            Some(Error::Unreadable { .. }) => (error.to_string(), Remedy::Stop),
            Some(Error::Unavailable { .. }) => (error.to_string(), Remedy::KeepTrying),
            _ => (error.to_string(), Remedy::TryAFewTimes),
        };
        let cause = match error.is_impersonal {
            true => cause,
            false => {
                without_data(crate::personal::discreet(cause, event, remedy == Remedy::Stop), event)
            }
        };
        Self { event: Some(event.into()), cause, remedy }
    }

    pub(crate) fn stop(cause: impl fmt::Display) -> Self {
        Self { event: None, cause: cause.to_string(), remedy: Remedy::Stop }
    }

    pub(crate) fn position(&self) -> Option<u64> {
        self.event.as_ref().map(|event| event.position)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let remedy = match error {
            Error::Conflict(Conflict::Fenced { .. } | Conflict::Cell { .. })
            | Error::Conflict(Conflict::History(_)) => Remedy::BeginAgain,
            Error::Unavailable { .. } => Remedy::KeepTrying,
            _ => Remedy::Stop,
        };
        Self { remedy, ..Self::stop(error) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(FailedEvent { stream, version, position, .. }) = &self.event {
            write!(formatter, "version {version} of stream {stream:?}, at position {position}: ")?;
        }
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for Failure {}

/// Messages often quote the value at fault, and failures are kept where no erasure reaches.
fn without_data(mut message: String, event: Event<'_>) -> String {
    message.truncate(message.floor_char_boundary(SCRUBBED_BYTES));
    let mut values: Vec<Value> = serde_json::from_slice(event.data()).into_iter().collect();
    let mut texts = Vec::new();
    while let Some(value) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.into_values()),
            Value::String(text) if text.len() >= SCRUBBED_TEXT_MIN_BYTES => texts.push(text),
            _ => {}
        }
    }
    // Longest first, or a text that holds another would be left in pieces.
    texts.sort_unstable_by_key(|text| usize::MAX - text.len());
    for text in texts {
        message = message.replace(&format!("{text:?}"), "\"…\"").replace(&text, "…");
    }
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
    message
}
