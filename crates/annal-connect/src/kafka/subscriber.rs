//! Taking messages from topics as a member of a group, whose offsets move only when told.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use annal::{Error, HandlerError, Result};
use async_trait::async_trait;
use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    error::KafkaError,
    message::{BorrowedMessage, Headers},
};

use super::{Client, Complaints, is_topic_name, settings, trouble};
use crate::{
    Incoming,
    address::Address,
    inbox::{Feed, Source},
};

/// The client commits only the offsets that it has been given, and one that is lost means a repeat.
const FIXED: [(&str, &str); 2] =
    [("enable.auto.offset.store", "false"), ("enable.auto.commit", "true")];

pub(crate) struct Subscriber {
    config: ClientConfig,
    topics: String,
}

impl Subscriber {
    pub fn new(url: &str, inbox: &str) -> Result<Self> {
        let mut address = Address::parse(url)?;
        let topics = address.take("topic").filter(|topics| topics.split(',').all(is_topic_name));
        let topics = topics.ok_or_else(|| Error::invalid("url", "must end in ?topic=NAME,…"))?;
        let usual = [
            ("group.id", &*format!("annal-{inbox}")),
            ("auto.offset.reset", "earliest"),
            ("auto.commit.interval.ms", "1000"),
            ("queued.max.messages.kbytes", "16384"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        Ok(Self { config: settings(address, &usual, &FIXED)?, topics })
    }
}

#[async_trait]
impl Source for Subscriber {
    async fn open(&self) -> Result<Box<dyn Feed>, HandlerError> {
        let complaints = Complaints::default();
        let consumer = Client::<StreamConsumer<Complaints>>::new(&self.config, &complaints)?;
        consumer.subscribe(&Vec::from_iter(self.topics.split(','))).map_err(trouble)?;
        Ok(Box::new(Subscription { consumer, complaints, taken: HashMap::new() }))
    }
}

struct Subscription {
    consumer: Client<StreamConsumer<Complaints>>,
    complaints: Complaints,
    /// For each topic and partition, the offset after those that await their acknowledgement.
    taken: HashMap<(String, i32), Offset>,
}

fn incoming(message: &BorrowedMessage<'_>) -> Incoming {
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    let headers = message.headers().into_iter().flat_map(|all| {
        // The client panics at a name that is not UTF-8, which no attribute has.
        let get = move |index| catch_unwind(AssertUnwindSafe(move || all.try_get(index))).ok()?;
        (0..all.count()).filter_map(get)
    });
    let headers = headers.map(|header| (header.key.to_owned(), text(header.value))).collect();
    let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
    let origin = format!("topic {topic}, partition {partition}, offset {offset}");
    let body = message.payload().unwrap_or_default().to_vec();
    let mut incoming = Incoming::new(origin, headers, &["ce_"], body);
    incoming.key = message.key().map(<[u8]>::to_vec);
    incoming
}

#[async_trait]
impl Feed for Subscription {
    async fn next(&mut self) -> Result<Incoming, HandlerError> {
        loop {
            match self.consumer.recv().await {
                Ok(message) => {
                    let partition = (message.topic().to_owned(), message.partition());
                    self.taken.insert(partition, Offset::Offset(message.offset() + 1));
                    return Ok(incoming(&message));
                }
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => {
                    return Err(self.complaints.explain(error));
                }
                // The client recovers from all others by itself.
                Err(error) => {
                    tracing::warn!(cause = %self.complaints.explain(error), "will try again");
                }
            }
        }
    }

    async fn acknowledge(&mut self) -> Result<(), HandlerError> {
        let offsets = TopicPartitionList::from_topic_map(&std::mem::take(&mut self.taken));
        // This fails for partitions that have gone to another member, which then gets repeats.
        _ = self.consumer.store_offsets(&offsets.map_err(trouble)?);
        Ok(())
    }

    async fn close(self: Box<Self>) {
        self.consumer.close().await;
    }
}
