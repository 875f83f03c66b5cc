//! A topic for each category, keyed by stream, through an idempotent producer.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use annal::{
    Error, HandlerError, Result,
    relay::{Pace, Refusals},
};
use annal_core::category_of;
use async_trait::async_trait;
use rdkafka::{
    ClientConfig,
    error::KafkaError,
    message::{Header, OwnedHeaders},
    producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer as _},
    types::RDKafkaErrorCode,
};
use tokio::{sync::Mutex, time::Instant};

use super::{
    Client, Complaints, is_topic_name, settings,
    topics::{Inspector, Topic},
    trouble,
};
use crate::{
    address::Address,
    relay::{Outgoing, Transport},
};

const PACE: Pace = Pace { batch_events: 1024, stream_events: 1024 };
const CONCURRENCY: usize = 8;
/// How long a topic's settings are trusted.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(60);

/// A batch is whole when it is handed over, so there is little to linger for. The partitioner is
/// that of Java's clients.
const USUAL: [(&str, &str); 2] = [("linger.ms", "1"), ("partitioner", "murmur2_random")];
/// With these, no message arrives after an earlier one of its partition has failed. The client's
/// time-out would break that, so a producer that is late is thrown away whole.
const FIXED: [(&str, &str); 6] = [
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("acks", "all"),
    ("retries", "2147483647"),
    ("message.timeout.ms", "0"),
    ("delivery.report.only.error", "false"),
];

type Producer = Client<FutureProducer<Complaints>>;

pub(crate) struct Publisher {
    config: ClientConfig,
    /// In which `{category}` stands for the event's.
    topic: String,
    may_be_compacted: bool,
    complaints: Complaints,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    inspector: Option<Arc<Inspector>>,
    /// By the most bytes that their topics take at once, which is a setting of the whole producer.
    producers: HashMap<usize, Arc<Producer>>,
    /// That size for each topic, and when it was learnt.
    topics: HashMap<String, (usize, Instant)>,
}

/// Where one category's messages go.
enum Route {
    Open { topic: String, producer: Arc<Producer>, message_bytes: usize },
    Closed { topic: String, cause: String },
    Misnamed(String),
}

impl Publisher {
    pub fn new(url: &str) -> Result<Self> {
        let mut address = Address::parse(url)?;
        let topic = address.take("topic").unwrap_or_else(|| "{category}".into());
        if !is_topic_name(&topic.replace("{category}", "c")) {
            let message = "topic may hold only {category}, letters, digits, '.', '_' and '-'";
            return Err(Error::invalid("url", message));
        }
        let may_be_compacted = match address.take("compacted").as_deref() {
            None => false,
            Some("allow") => true,
            Some(_) => return Err(Error::invalid("url", "compacted can only be allow")),
        };
        let config = settings(address, &USUAL, &FIXED)?;
        let (complaints, link) = Default::default();
        Ok(Self { config, topic, may_be_compacted, complaints, link })
    }

    async fn route(&self, category: &str, timeout: Duration) -> Result<Route, HandlerError> {
        let topic = self.topic.replace("{category}", category);
        if !is_topic_name(&topic) {
            return Ok(Route::Misnamed(topic));
        }
        let known = self.link.lock().await.topics.get(&topic).copied();
        let message_bytes = match known.filter(|(_, at)| at.elapsed() < INSPECTION_INTERVAL) {
            Some((message_bytes, _)) => message_bytes,
            None => match self.inspect(&topic, timeout).await? {
                Topic::Ready { message_bytes } => message_bytes,
                Topic::Closed(cause) => return Ok(Route::Closed { topic, cause }),
            },
        };
        let producers = &mut self.link.lock().await.producers;
        let producer = match producers.get(&message_bytes) {
            Some(producer) => producer.clone(),
            None => {
                let mut config = self.config.clone();
                config.set("message.max.bytes", message_bytes.to_string());
                let producer = Arc::new(Client::new(&config, &self.complaints)?);
                producers.entry(message_bytes).or_insert(producer).clone()
            }
        };
        Ok(Route::Open { topic, producer, message_bytes })
    }

    async fn inspect(&self, name: &str, timeout: Duration) -> Result<Topic, HandlerError> {
        let inspector = match &mut self.link.lock().await.inspector {
            Some(inspector) => inspector.clone(),
            none => none.insert(Arc::new(Inspector::new(&self.config, &self.complaints)?)).clone(),
        };
        let topic = inspector.inspect(name, self.may_be_compacted, timeout).await?;
        if let Topic::Ready { message_bytes } = topic {
            self.link.lock().await.topics.insert(name.to_owned(), (message_bytes, Instant::now()));
        }
        Ok(topic)
    }

    async fn confirm(
        &self,
        deliveries: Vec<DeliveryFuture>,
        routes: &BTreeMap<&str, Route>,
    ) -> Result<(), HandlerError> {
        // The last is likely to be confirmed last, so this waits about once.
        for delivery in deliveries.into_iter().rev() {
            if let Err((error, _)) = delivery.await? {
                let fatal = routes.values().find_map(|route| match route {
                    Route::Open { producer, .. } => producer.client().fatal_error(),
                    _ => None,
                });
                return Err(fatal.map_or_else(|| trouble(error), |(_, reason)| trouble(reason)));
            }
        }
        Ok(())
    }

    async fn produce(
        &self,
        messages: &[Outgoing<'_>],
        timeout: Duration,
    ) -> Result<Refusals, HandlerError> {
        let (mut routes, mut refusals) = (BTreeMap::new(), Refusals::new());
        let (mut deliveries, mut held) = (Vec::with_capacity(messages.len()), None);
        for message in messages {
            let category = category_of(message.stream);
            if !routes.contains_key(category) {
                routes.insert(category, self.route(category, timeout).await?);
            }
        }
        for message in messages {
            let stream = message.stream;
            let Some(route) = routes.get(category_of(stream)).filter(|_| held != Some(stream))
            else {
                continue;
            };
            match route.enqueue(message)? {
                Ok(delivery) => deliveries.push(delivery),
                Err(error) => {
                    refusals.push((message.place, error));
                    held = Some(stream);
                }
            }
        }
        let late = |_| self.complaints.explain(format_args!("no answer within {timeout:?}"));
        tokio::time::timeout(timeout, self.confirm(deliveries, &routes)).await.map_err(late)??;
        Ok(refusals)
    }
}

impl Route {
    /// The inner error is the message's own.
    fn enqueue(
        &self,
        message: &Outgoing<'_>,
    ) -> Result<Result<DeliveryFuture, HandlerError>, HandlerError> {
        let (topic, producer, message_bytes) = match self {
            Self::Open { topic, producer, message_bytes } => (topic, producer, message_bytes),
            Self::Closed { topic, cause } => {
                let cause = trouble(format_args!("the topic {topic:?}: {cause}"));
                return Ok(Err(HandlerError::busy(None, cause)));
            }
            Self::Misnamed(topic) => {
                let cause = format!("{topic:?} cannot be a topic's name; give ?topic= in the URL");
                return Ok(Err(HandlerError::permanent(trouble(cause))));
            }
        };
        let media_type = Header { key: "content-type", value: Some(Outgoing::MEDIA_TYPE) };
        let record = FutureRecord::to(topic)
            .key(message.stream)
            .payload(&*message.body)
            .headers(OwnedHeaders::new_with_capacity(1).insert(media_type));
        match producer.send_result(record) {
            Ok(delivery) => Ok(Ok(delivery)),
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge), _)) => {
                let bytes = message.body.len();
                Ok(Err(HandlerError::permanent(trouble(format_args!(
                    "the message has {bytes} bytes, and with its key the topic {topic:?} takes \
                     {message_bytes}; raise its max.message.bytes"
                )))))
            }
            Err((error, _)) => Err(trouble(error)),
        }
    }
}

#[async_trait]
impl Transport for Publisher {
    fn pace(&self) -> (Pace, usize) {
        (PACE, CONCURRENCY)
    }

    async fn send(
        &self,
        messages: Vec<Outgoing<'_>>,
        timeout: Duration,
    ) -> Result<Refusals, HandlerError> {
        let produced = self.produce(&messages, timeout).await;
        if produced.is_err() {
            // A producer drops what it still holds once the last batch has let go of it.
            *self.link.lock().await = Link::default();
        }
        produced
    }
}
