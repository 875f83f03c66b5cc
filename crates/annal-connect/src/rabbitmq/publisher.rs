//! Persistent, mandatory messages with publisher confirms.

use std::{collections::HashSet, sync::Arc, time::Duration};

use annal::{
    Error, HandlerError, Result,
    relay::{Pace, Refusals},
};
use annal_core::category_of;
use async_trait::async_trait;
use futures_util::future::try_join_all;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection,
    options::{BasicPublishOptions, ConfirmSelectOptions},
    types::ShortString,
    uri::AMQPUri,
};
use tokio::sync::Mutex;

use super::{broker, connect, short, trouble};
use crate::{
    address::Address,
    relay::{Outgoing, Transport},
};

/// A queue may refuse one message and take the next, so a stream's next waits for the confirm.
const PACE: Pace = Pace { batch_events: 512, stream_events: 1 };
const CONCURRENCY: usize = 8;
const PERSISTENT: u8 = 2;

pub(crate) struct Publisher {
    broker: AMQPUri,
    exchange: ShortString,
    /// Without one, it is the category and the type.
    routing_key: Option<ShortString>,
    link: Mutex<Option<Arc<Link>>>,
}

struct Link {
    connection: Connection,
    /// Each batch has a channel to itself. The client hands a returned message to whichever confirm
    /// comes next, so it can be matched to its event only among all those of the channel.
    idle: parking_lot::Mutex<Vec<Channel>>,
}

/// A message as the broker knows it.
struct Letter<'a> {
    message: &'a Outgoing<'a>,
    id: ShortString,
    routing_key: ShortString,
}

impl Publisher {
    pub fn new(url: &str) -> Result<Self> {
        let mut address = Address::parse(url)?;
        let (exchange, routing_key) = (address.take("exchange"), address.take("routing_key"));
        let (exchange, routing_key) = match address.take("queue") {
            None => (exchange.unwrap_or_else(|| "amq.topic".into()), routing_key),
            Some(_) if exchange.is_some() || routing_key.is_some() => {
                return Err(Error::invalid("url", "queue cannot go with exchange or routing_key"));
            }
            queue => (String::new(), queue),
        };
        Ok(Self {
            broker: broker(url, &address)?,
            exchange: short("exchange", exchange)?,
            routing_key: routing_key.map(|key| short("routing_key", key)).transpose()?,
            link: Mutex::new(None),
        })
    }

    async fn link(&self) -> lapin::Result<Arc<Link>> {
        let mut link = self.link.lock().await;
        if let Some(link) = link.as_ref().filter(|link| link.connection.status().connected()) {
            return Ok(link.clone());
        }
        let connection = connect(&self.broker).await?;
        Ok(link.insert(Arc::new(Link { connection, idle: Default::default() })).clone())
    }

    fn letter<'a>(&self, message: &'a Outgoing<'a>) -> Result<Letter<'a>> {
        let usual = || {
            // A dot would make the category pass for another, in a binding.
            let category = category_of(message.stream).replace('%', "%25").replace('.', "%2E");
            format!("{category}.{}", message.event_type())
        };
        let routing_key = match &self.routing_key {
            Some(key) => key.clone(),
            None => short("its routing key", usual())?,
        };
        Ok(Letter { message, id: short("id", message.key())?, routing_key })
    }

    async fn publish(
        &self,
        link: &Link,
        letters: &[Letter<'_>],
    ) -> lapin::Result<Vec<Confirmation>> {
        let idle = link.idle.lock().pop().filter(|channel| channel.status().connected());
        let channel = match idle {
            Some(channel) => channel,
            None => {
                let channel = link.connection.create_channel().await?;
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
                channel
            }
        };
        let mut writes = Vec::with_capacity(letters.len());
        for Letter { message, id, routing_key } in letters {
            let properties = BasicProperties::default()
                .with_content_type(Outgoing::MEDIA_TYPE.into())
                .with_delivery_mode(PERSISTENT)
                .with_message_id(id.clone());
            let options = BasicPublishOptions { mandatory: true, immediate: false };
            let (exchange, key) = (self.exchange.clone(), routing_key.clone());
            writes.push(channel.basic_publish(exchange, key, options, &message.body, properties));
        }
        let mut confirmations = Vec::with_capacity(letters.len());
        for confirm in try_join_all(writes).await? {
            confirmations.push(confirm.await?);
        }
        link.idle.lock().push(channel);
        Ok(confirmations)
    }

    async fn send_at_once(
        &self,
        messages: &[&Outgoing<'_>],
        timeout: Duration,
    ) -> Result<Refusals, HandlerError> {
        let (mut letters, mut refusals) = (Vec::with_capacity(messages.len()), Refusals::new());
        for &message in messages {
            match self.letter(message) {
                Ok(letter) => letters.push(letter),
                Err(error) => {
                    refusals.push((message.place, HandlerError::permanent(trouble(error))))
                }
            }
        }
        let late = |_| trouble(format_args!("no answer within {timeout:?}"));
        let link =
            tokio::time::timeout(timeout, self.link()).await.map_err(late)?.map_err(trouble)?;
        // A blocked connection is kept and given no more, as it cannot be closed and holds all it has.
        let is_blocked = || link.connection.status().blocked();
        if is_blocked() {
            return Err(trouble("the broker takes no messages, because of a memory or disk alarm"));
        }
        let published = tokio::time::timeout(timeout, self.publish(&link, &letters)).await;
        if published.is_err() && !is_blocked() {
            self.link.lock().await.take_if(|current| Arc::ptr_eq(current, &link));
        }
        refusals.extend(match published.map_err(late)? {
            Ok(confirmations) => self.refusals(&letters, confirmations),
            Err(error) => oversized(&letters, size_limit(&error).ok_or_else(|| trouble(error))?),
        });
        Ok(refusals)
    }

    fn refusals(&self, letters: &[Letter<'_>], confirmations: Vec<Confirmation>) -> Refusals {
        let are_taken: Vec<_> = confirmations.iter().map(Confirmation::is_ack).collect();
        let returned = confirmations.into_iter().filter_map(Confirmation::take_message);
        let returned: HashSet<_> = returned
            .filter_map(|message| message.delivery.properties.message_id().clone())
            .collect();
        let refusal = |(Letter { message, id, routing_key }, is_taken): (&Letter<'_>, bool)| {
            let cause = match (returned.contains(id), is_taken) {
                (false, true) => return None,
                (false, false) => "a queue refused the message; it may be full".to_owned(),
                (true, _) => format!(
                    "the message is unroutable: no queue is bound to the exchange {:?} for {:?}",
                    self.exchange.as_str(),
                    routing_key.as_str()
                ),
            };
            Some((message.place, HandlerError::busy(None, trouble(cause))))
        };
        letters.iter().zip(are_taken).filter_map(refusal).collect()
    }
}

/// The broker's limit, if it closed the channel over a message's size. It has no other way to tell.
fn size_limit(error: &lapin::Error) -> Option<usize> {
    let text = error.to_string();
    let (_, rest) = text.split_once("is larger than")?;
    rest.split(|it: char| !it.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

/// Parks those past the limit. What became of the others is not known, so they go again.
fn oversized(letters: &[Letter<'_>], limit: usize) -> Refusals {
    let refusal = |Letter { message, .. }: &Letter<'_>| match message.body.len() {
        bytes if bytes > limit => {
            let cause = format!("the message has {bytes} bytes, and max_message_size is {limit}");
            (message.place, HandlerError::permanent(trouble(cause)))
        }
        _ => (message.place, HandlerError::busy(None, trouble("another message was too large"))),
    };
    letters.iter().map(refusal).collect()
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
        let mut refusals = Refusals::new();
        // Where an event gives several messages, each waits for the one before it too.
        for part in 0..=messages.iter().map(|message| message.part).max().unwrap_or(0) {
            let refused: HashSet<usize> = refusals.iter().map(|(place, _)| *place).collect();
            let due = messages.iter().filter(|it| it.part == part && !refused.contains(&it.place));
            let due = Vec::from_iter(due);
            refusals.extend(self.send_at_once(&due, timeout).await?);
        }
        Ok(refusals)
    }
}
