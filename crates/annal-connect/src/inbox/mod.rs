//! Receiving: messages from a broker into the log, each once.

mod incoming;
mod intake;

use std::time::{Duration, Instant};

use annal::{Error, HandlerError, Result, Store, cloud_event::Received, limits};
use annal_core::is_system;
use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tracing::Instrument;

pub use self::incoming::{Incoming, idempotent_append};
use crate::address::{self, System};

/// Between one subscription's end and the next. The broker keeps the place meanwhile.
const PAUSE: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const OPENING_TIME: Duration = Duration::from_secs(15);
const CLOSING_TIME: Duration = Duration::from_secs(5);
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 8 << 20;
const NAME_BYTES: usize = 200;

type Translate = Box<dyn Fn(&Incoming) -> Result<Vec<Received>, HandlerError> + Send + Sync>;

/// A queue or some topics.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    async fn open(&self) -> Result<Box<dyn Feed>, HandlerError>;
}

/// One subscription to a source. What it has not acknowledged when it ends comes again in the next.
#[async_trait]
pub(crate) trait Feed: Send {
    /// Waits for a message. Dropping the future loses none.
    async fn next(&mut self) -> Result<Incoming, HandlerError>;

    /// Acknowledges all that it has given.
    async fn acknowledge(&mut self) -> Result<(), HandlerError>;

    async fn close(self: Box<Self>);
}

/// Takes CloudEvents from a broker into the log, once for each source and id.
///
/// Each goes to the stream `NAME-SUBJECT`, so that a sender cannot write to the application's own.
/// A malformed message goes to `$inbox-NAME`, with its cause.
#[must_use = "nothing runs until it is started"]
pub struct Inbox {
    name: String,
    source: Box<dyn Source>,
    translate: Option<Translate>,
}

impl Inbox {
    /// An inbox for `amqp://…?queue=NAME` or `kafka://…?topic=NAME`. It connects to nothing yet.
    pub fn new(name: &str, url: &str) -> Result<Self> {
        limits::check_name("name", name)?;
        limits::check("name", name.len(), NAME_BYTES, "bytes")?;
        if is_system(name) {
            return Err(Error::invalid("name", "begins with '$', which is kept for Annal"));
        }
        let source: Result<Box<dyn Source>> = match address::system(url)? {
            #[cfg(feature = "kafka")]
            System::Kafka => Ok(Box::new(crate::kafka::Subscriber::new(url, name)?)),
            #[cfg(feature = "rabbitmq")]
            System::RabbitMq => Ok(Box::new(crate::rabbitmq::Subscriber::new(url)?)),
            other => Err(other.is_no_broker()),
        };
        Ok(Self { name: name.to_owned(), source: source?, translate: None })
    }

    /// Stores what `translate` makes of each message, in the streams that it names. With an error,
    /// the message is set aside.
    pub fn translate(
        self,
        translate: impl Fn(&Incoming) -> Result<Vec<Received>, HandlerError> + Send + Sync + 'static,
    ) -> Self {
        Self { translate: Some(Box::new(translate)), ..self }
    }

    /// Starts it. While the broker or the store is out of reach, it logs warnings and keeps trying.
    pub fn start(self, store: &Store) -> RunningInbox {
        let (stop, stopped) = watch::channel(());
        let span = tracing::info_span!(parent: None, "inbox", name = self.name);
        RunningInbox { stop, task: tokio::spawn(self.run(store.clone(), stopped).instrument(span)) }
    }

    async fn run(self, store: Store, mut stopped: watch::Receiver<()>) {
        let mut warned: Option<(String, Instant)> = None;
        while let Err(cause) = self.subscribe(&store, &mut stopped).await {
            let cause = cause.to_string();
            warned.take_if(|(last, at)| *last != cause || at.elapsed() > REMINDER_INTERVAL);
            if warned.is_none() {
                tracing::warn!(inbox = self.name, cause, "will try again");
                warned = Some((cause, Instant::now()));
            }
            if timeout(PAUSE, stopped.changed()).await.is_ok() {
                return;
            }
        }
    }

    /// Ends well only when it is told to stop.
    async fn subscribe(
        &self,
        store: &Store,
        stopped: &mut watch::Receiver<()>,
    ) -> Result<(), HandlerError> {
        let mut feed = tokio::select! {
            _ = stopped.changed() => return Ok(()),
            feed = timeout(OPENING_TIME, self.source.open()) => {
                feed.map_err(|_| "the broker does not answer")??
            }
        };
        let ended = async {
            loop {
                let messages = tokio::select! {
                    biased;
                    _ = stopped.changed() => return Ok(()),
                    messages = next_batch(&mut *feed) => messages?,
                };
                self.take(store, messages).await?;
                feed.acknowledge().await?;
            }
        };
        let ended = ended.await;
        _ = timeout(CLOSING_TIME, feed.close()).await;
        ended
    }
}

/// Waits for a message, and gives it with those that have arrived behind it.
async fn next_batch(feed: &mut dyn Feed) -> Result<Vec<Incoming>, HandlerError> {
    let first = feed.next().await?;
    let (mut size_bytes, mut messages) = (first.body.len(), vec![first]);
    while messages.len() < BATCH_MESSAGES
        && size_bytes < BATCH_BYTES
        && let Some(message) = feed.next().now_or_never().transpose()?
    {
        size_bytes += message.body.len();
        messages.push(message);
    }
    Ok(messages)
}

/// An inbox at work.
#[must_use = "an inbox stops when this is dropped"]
pub struct RunningInbox {
    stop: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl RunningInbox {
    /// Stores and acknowledges the messages in hand, and leaves the broker.
    pub async fn shutdown(self) {
        drop(self.stop);
        _ = self.task.await;
    }
}
