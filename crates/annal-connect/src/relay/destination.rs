//! Where a relay sends, and what it asks of each system's client.

use std::{fmt::Display, sync::Arc, time::Duration};

use annal::{
    Delivery, HandlerError, Result,
    relay::{Pace, Refusals},
};
use async_trait::async_trait;

use crate::address::{self, System};

const TIMEOUT: Duration = Duration::from_secs(15);

/// A webhook, a RabbitMQ broker or a Kafka cluster. Making one connects to nothing.
pub struct Destination {
    pub(super) transport: Arc<dyn Transport>,
    pub(super) timeout: Duration,
}

impl Destination {
    /// The broker at an `amqp://`, `amqps://` or `kafka://` URL.
    pub fn broker(url: &str) -> Result<Self> {
        match address::system(url)? {
            #[cfg(feature = "kafka")]
            System::Kafka => crate::kafka::Publisher::new(url).map(Self::new),
            #[cfg(feature = "rabbitmq")]
            System::RabbitMq => crate::rabbitmq::Publisher::new(url).map(Self::new),
            other => Err(other.is_no_broker()),
        }
    }

    /// The webhook at an `http://` or `https://` URL. `secret` is `whsec_` and base64, or several
    /// such with commas between them while one replaces another.
    pub fn webhook(url: &str, secret: &str) -> Result<Self> {
        match (address::system(url)?, secret) {
            #[cfg(feature = "webhook")]
            (System::Webhook, secret) => crate::webhook::Webhook::new(url, secret).map(Self::new),
            _ => Err(annal::Error::invalid("url", "must begin with http:// or https://")),
        }
    }

    /// How long it may take to answer, in place of 15 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn new(transport: impl Transport) -> Self {
        Self { transport: Arc::new(transport), timeout: TIMEOUT }
    }
}

/// A CloudEvent on its way out.
pub(crate) struct Outgoing<'a> {
    /// Its event's place in the batch.
    pub place: usize,
    pub delivery: &'a Delivery,
    pub stream: &'a str,
    /// Which of that event's messages it is.
    pub part: usize,
    /// Its type, if that is not the event's.
    pub translated_type: Option<String>,
    pub body: bytes::Bytes,
}

impl Outgoing<'_> {
    pub const MEDIA_TYPE: &'static str = "application/cloudevents+json";

    pub fn event_type(&self) -> &str {
        self.translated_type.as_deref().unwrap_or_else(|| self.delivery.event().event_type())
    }

    /// The same on every attempt, and unique without the source, as an event's id need not be.
    pub fn key(&self) -> String {
        match self.part {
            0 => self.delivery.key().to_string(),
            part => format!("{}-{part}", self.delivery.key()),
        }
    }
}

/// One system's client. It retries nothing: that is left to the relay.
#[async_trait]
pub(crate) trait Transport: Send + Sync + 'static {
    /// The size of its batches, and how many are usually under way at once.
    fn pace(&self) -> (Pace, usize);

    /// Answers as [`annal::Reactor::start_relay`] expects, once the other side has confirmed. No
    /// message may arrive after an earlier one of its stream has not.
    async fn send(
        &self,
        messages: Vec<Outgoing<'_>>,
        timeout: Duration,
    ) -> Result<Refusals, HandlerError>;
}

/// An error in a transport's own words, which quote no data and no secret.
pub(crate) fn refuse(cause: impl Display) -> HandlerError {
    HandlerError::from(cause.to_string()).impersonal()
}
