//! Taking messages from a queue, with acknowledgements by hand.

use annal::{Error, HandlerError, Result};
use async_trait::async_trait;
use futures_util::StreamExt;
use lapin::{
    Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::{AMQPValue, FieldTable, ShortString},
    uri::AMQPUri,
};

use super::{broker, connect, short, trouble};
use crate::{
    Incoming,
    address::Address,
    inbox::{Feed, Source},
};

/// The broker limits what is unacknowledged by count alone.
const PREFETCH: u16 = 256;
const HEADER_PREFIXES: [&str; 4] = ["cloudEvents_", "cloudEvents:", "ce-", "ce_"];
const CLOSED_NORMALLY: u16 = 200;

pub(crate) struct Subscriber {
    broker: AMQPUri,
    queue: ShortString,
}

impl Subscriber {
    pub fn new(url: &str) -> Result<Self> {
        let mut address = Address::parse(url)?;
        let queue = address.take("queue").filter(|queue| !queue.is_empty());
        let queue = queue.ok_or_else(|| Error::invalid("url", "must end in ?queue=NAME"))?;
        Ok(Self { broker: broker(url, &address)?, queue: short("queue", queue)? })
    }

    async fn subscribe(&self) -> lapin::Result<Subscription> {
        let connection = connect(&self.broker).await?;
        let channel = connection.create_channel().await?;
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        // A second inbox on the queue stands by, since two would store messages out of order.
        let options = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
        let (queue, arguments) = (self.queue.clone(), FieldTable::default());
        let consumer = channel.basic_consume(queue.clone(), "".into(), options, arguments).await?;
        Ok(Subscription { connection, channel, consumer, queue, last_tag: 0 })
    }
}

#[async_trait]
impl Source for Subscriber {
    async fn open(&self) -> Result<Box<dyn Feed>, HandlerError> {
        Ok(Box::new(self.subscribe().await.map_err(trouble)?))
    }
}

struct Subscription {
    connection: Connection,
    channel: Channel,
    consumer: Consumer,
    queue: ShortString,
    last_tag: u64,
}

impl Subscription {
    fn take(&mut self, Delivery { delivery_tag, properties, data, .. }: Delivery) -> Incoming {
        self.last_tag = delivery_tag;
        let mut headers = Vec::new();
        if let Some(content_type) = properties.content_type() {
            headers.push(("content-type".to_owned(), content_type.to_string()));
        }
        for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
            headers.extend(text_of(value).map(|text| (name.to_string(), text)));
        }
        Incoming::new(format!("queue {}", self.queue), headers, &HEADER_PREFIXES, data)
    }
}

/// A header's value as a CloudEvent's attribute, if it is of a type that one can have.
fn text_of(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::LongString(text) => String::from_utf8_lossy(text.as_bytes()).into_owned(),
        AMQPValue::ShortString(text) => text.to_string(),
        AMQPValue::Boolean(truth) => truth.to_string(),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => {
            let micros = i64::try_from(*seconds).ok()?.checked_mul(1_000_000)?;
            annal::Timestamp::from_micros(micros).to_string()
        }
        _ => return None,
    })
}

#[async_trait]
impl Feed for Subscription {
    async fn next(&mut self) -> Result<Incoming, HandlerError> {
        let delivery = self.consumer.next().await;
        let delivery = delivery.ok_or_else(|| trouble("the broker ended the subscription"))?;
        Ok(self.take(delivery.map_err(trouble)?))
    }

    async fn acknowledge(&mut self) -> Result<(), HandlerError> {
        let all_so_far = BasicAckOptions { multiple: true };
        self.channel.basic_ack(self.last_tag, all_so_far).await.map_err(trouble)
    }

    async fn close(self: Box<Self>) {
        // The channel first, since that waits for the acknowledgements before it.
        _ = self.channel.close(CLOSED_NORMALLY, "".into()).await;
        _ = self.connection.close(CLOSED_NORMALLY, "".into()).await;
    }
}
