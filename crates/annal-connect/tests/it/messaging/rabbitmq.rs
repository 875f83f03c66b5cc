//! Relays and inboxes against a real RabbitMQ. It is slow to start, so each test asks several things.

use annal::{Event, schema::Upcasters};
use annal_connect::Message;
use annal_test_servers::RabbitMq;
use futures_util::StreamExt;
use lapin::{
    BasicProperties, Channel, Connection,
    message::Delivery,
    options::{BasicConsumeOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use serde::{Deserialize, Serialize};

use super::{outages::*, *};

impl System for RabbitMq {
    async fn stop(&mut self) -> bool {
        self.kill();
        true
    }

    async fn resume(&mut self) {
        RabbitMq::resume(self);
    }
}

async fn channel(broker: &RabbitMq) -> Channel {
    let connection = Connection::connect(&broker.url(), Default::default()).await.unwrap();
    connection.create_channel().await.unwrap()
}

/// Makes a durable queue if need be, and says how many messages wait in it.
async fn declare(channel: &Channel, queue: &str, arguments: FieldTable) -> usize {
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(queue.into(), durable, arguments).await.unwrap().message_count() as usize
}

/// A broker that will still have this queue after a kill.
async fn broker_with(queue: &str) -> RabbitMq {
    let broker = RabbitMq::start("");
    // It can answer a declaration before the commit is in its files. The next one's sync covers that.
    for queue in [queue, "unused"] {
        declare(&channel(&broker).await, queue, FieldTable::default()).await;
    }
    broker
}

async fn bind(channel: &Channel, queue: &str, key: &str) {
    let (options, arguments) = Default::default();
    channel
        .queue_bind(queue.into(), "amq.topic".into(), key.into(), options, arguments)
        .await
        .unwrap();
}

async fn take(broker: &RabbitMq, queue: &str, count: usize) -> Vec<Delivery> {
    let (channel, options) =
        (channel(broker).await, BasicConsumeOptions { no_ack: true, ..Default::default() });
    let consumer = channel.basic_consume(queue.into(), "".into(), options, Default::default());
    let deliveries = consumer.await.unwrap().take(count).map(Result::unwrap).collect().await;
    channel.close(200, "".into()).await.unwrap();
    deliveries
}

fn parsed(deliveries: &[Delivery]) -> Vec<Value> {
    deliveries.iter().map(|delivery| serde_json::from_slice(&delivery.data).unwrap()).collect()
}

async fn drain(broker: &RabbitMq) -> Vec<Value> {
    let count = declare(&channel(broker).await, "orders", FieldTable::default()).await;
    parsed(&take(broker, "orders", count).await)
}

async fn send(broker: &RabbitMq, properties: BasicProperties, bodies: Vec<Vec<u8>>) {
    let (channel, properties) = (channel(broker).await, properties.with_delivery_mode(2));
    declare(&channel, "invoices", FieldTable::default()).await;
    channel.confirm_select(Default::default()).await.unwrap();
    for body in bodies {
        let (options, properties) = (Default::default(), properties.clone());
        channel
            .basic_publish("".into(), "invoices".into(), options, &body, properties)
            .await
            .unwrap();
    }
    channel.wait_for_confirms().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_survives_the_brokers_death_and_its_own() {
    relay_if_child().await;
    let mut broker = broker_with("orders").await;
    let url = broker.url() + "/?queue=orders";
    relay_survives(&mut broker, &url, drain).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inbox_survives_the_brokers_death_and_its_own() {
    receive_if_child().await;
    let mut broker = broker_with("invoices").await;
    let url = broker.url() + "?queue=invoices";
    inbox_survives(&mut broker, &url, async |broker, bodies| {
        send(broker, BasicProperties::default(), bodies).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_broker_does_not_take_is_never_counted_as_sent() {
    let broker = RabbitMq::start("max_message_size = 4096");
    unroutable_messages_wait_for_a_binding(&broker).await;
    a_full_queue_keeps_a_stream_in_order(&broker).await;
    the_parts_of_a_split_event_keep_their_order(&broker).await;
    only_the_message_that_is_too_large_is_parked(&broker).await;

    let store = store_with([placed("order-1")]).await;
    let wrong = destination(&broker.url().replace("hunter2", "hunter22"));
    let _relay = relay().start(&store, wrong).await.unwrap();
    assert!(!error_with(&store, "ACCESS").await.contains("hunter"));
    let store = store_with([placed("order-1")]).await;
    let _relay = relay().start(&store, destination(&(broker.url() + "?exchange=x"))).await.unwrap();
    error_with(&store, "no exchange 'x'").await;
}

async fn unroutable_messages_wait_for_a_binding(broker: &RabbitMq) {
    let channel = channel(broker).await;
    declare(&channel, "orders", FieldTable::default()).await;
    bind(&channel, "orders", "order.Placed").await;
    let streams = (0..100).flat_map(|index| [format!("order-{index}"), format!("cart-{index}")]);
    let store = store_with(streams.map(|stream| placed(&stream))).await;
    let relay = relay().attempts(1).start(&store, destination(&broker.url())).await.unwrap();
    error_with(&store, r#"no queue is bound to the exchange "amq.topic" for "cart.Placed""#).await;
    let orders = take(broker, "orders", 100).await;
    assert!(orders.iter().all(|order| *order.properties.delivery_mode() == Some(2)));

    bind(&channel, "orders", "cart.*").await;
    relay.catch_up().await.unwrap();
    let carts = std::collections::BTreeSet::from_iter(places(&drain(broker).await));
    assert_eq!(carts, (0..100).map(|index| format!("cart-{index}/1")).collect());
}

async fn a_full_queue_keeps_a_stream_in_order(broker: &RabbitMq) {
    let mut arguments = FieldTable::default();
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(2));
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    declare(&channel(broker).await, "short", arguments).await;
    let store = store_with(vec![placed("order-1"); 30]).await;
    let short = destination(&(broker.url() + "?queue=short"));
    let _relay = relay().attempts(1).start(&store, short).await.unwrap();
    error_with(&store, "it may be full").await;
    let wanted = Vec::from_iter((1..=30).map(|version| format!("order-1/{version}")));
    assert_eq!(places(&parsed(&take(broker, "short", 30).await)), wanted);
}

#[derive(Event, Serialize, Deserialize)]
#[event(upcasters = earlier)]
enum Payment {
    Refunded { cents: i64 },
    Charged { cents: i64 },
}

#[derive(Event, Serialize, Deserialize)]
struct Corrected {
    cents: i64,
}

fn earlier() -> Upcasters {
    Upcasters::new().split(|Corrected { cents }: Corrected| {
        Ok(vec![Payment::Refunded { cents }, Payment::Charged { cents }])
    })
}

async fn the_parts_of_a_split_event_keep_their_order(broker: &RabbitMq) {
    let channel = channel(broker).await;
    bind(&channel, "orders", "card%2Epayment.Charged").await;
    let store = store_with([NewEvent::new("card.payment-1", "Corrected", r#"{"cents":5}"#)]).await;
    let relay = relay().translate(|event, _| match event {
        Payment::Refunded { cents } => Some(Message::new("Refunded", &cents)),
        Payment::Charged { cents } => Some(Message::new("Charged", &cents)),
    });
    let relay = relay.start(&store, destination(&broker.url())).await.unwrap();
    error_with(&store, "unroutable").await;
    bind(&channel, "orders", "*.Refunded").await;
    relay.catch_up().await.unwrap();
    let types = drain(broker).await.into_iter().map(|message| message["type"].clone());
    assert_eq!(Value::from_iter(types), json!(["Refunded", "Charged"]));
}

async fn only_the_message_that_is_too_large_is_parked(broker: &RabbitMq) {
    let large = NewEvent::new("order-2", "Placed", json!("x".repeat(5000)).to_string());
    let store = store_with([placed("order-1"), large, placed("order-2"), placed("order-3")]).await;
    let relay = relay().start(&store, destination(&broker.url())).await.unwrap();
    relay.catch_up().await.unwrap();
    let parked = store.consumers().parked("out").await.unwrap();
    assert!(
        parked.len() == 1 && parked[0].cause.contains("max_message_size is 4096"),
        "{parked:?}"
    );
    let arrived = std::collections::BTreeSet::from_iter(places(&drain(broker).await));
    assert_eq!(Vec::from_iter(arrived), ["order-1/1", "order-3/1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inbox_acknowledges_only_what_it_has_stored_or_set_aside() {
    let broker = RabbitMq::start("");
    let waiting = async || declare(&channel(&broker).await, "invoices", Default::default()).await;
    let inbox = || Inbox::new("billing", &(broker.url() + "?queue=invoices")).unwrap();
    let bodies = [invoice("/a", 1), b"oops".to_vec(), invoice("/a", 1), invoice("/b", 1)];
    send(&broker, BasicProperties::default(), bodies.to_vec()).await;
    let mut headers = FieldTable::default();
    for (name, value) in [("specversion", "1.0"), ("source", "/c"), ("type", "Noted")] {
        headers.insert(format!("cloudEvents:{name}").into(), AMQPValue::LongString(value.into()));
    }
    headers.insert("cloudEvents_id".into(), AMQPValue::LongInt(7));
    let binary =
        BasicProperties::default().with_headers(headers).with_content_type("text/plain".into());
    send(&broker, binary, vec![b"hello".to_vec()]).await;

    let closed = Store::open("memory:").await.unwrap();
    closed.close().await.unwrap();
    let (seen, mut was_seen) = tokio::sync::mpsc::unbounded_channel();
    let failing = inbox().translate(move |message| {
        seen.send(())?;
        Ok(message.cloud_events()?)
    });
    let failing = failing.start(&closed);
    was_seen.recv().await;
    failing.shutdown().await;
    eventually(async || waiting().await == 5).await;

    let store = Store::open("memory:").await.unwrap();
    let running = inbox().start(&store);
    eventually(async || store.head().await.unwrap().position == 4).await;
    running.shutdown().await;
    assert_eq!(waiting().await, 0);
    let events = stored(&store, Query::all()).await;
    let found = Vec::from_iter(events.iter().map(|it| json!([it.0, it.1, it.2["source"]])));
    let wanted =
        json!([["billing-1", "1", "/a"], ["billing-1", "1", "/b"], ["billing-/c", "hello", "/c"]]);
    assert_eq!(json!(found), wanted);
    let set_aside = async || stored(&store, Query::stream("$inbox-billing")).await.remove(0);
    let (_, data, metadata) = set_aside().await;
    assert!(data.contains(r#""body":"oops""#) && data.contains("is not a CloudEvent"), "{data}");
    assert_eq!(metadata, json!({"origin": "queue invoices", "bytes": 4}));
    store.forget("$inbox-billing").await.unwrap();
    assert_eq!(set_aside().await.1, r#"{"$forgotten":true}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_under_an_alarm_is_given_no_more() {
    let broker = RabbitMq::start("vm_memory_high_watermark.absolute = 1MB");
    let store = store_with([placed("order-1")]).await;
    let blocked = destination(&broker.url()).timeout(Duration::from_secs(1));
    let relay = relay().start(&store, blocked).await.unwrap();
    error_with(&store, "alarm").await;
    assert_eq!(relay.position(), 0);
}
