//! What leaves the store, and what does not.

use annal::{Event, Personal, Uuid, cloud_event::Received};
use annal_connect::{Message, idempotent_append};
use serde::{Deserialize, Serialize};

use super::{webhooks::Receiver, *};

#[derive(Event, Serialize, Deserialize)]
enum Channel {
    Subscribed { channel: String },
    Left { channel: String },
    NotificationsSet { muted: bool },
}

#[derive(Event, Serialize, Deserialize)]
struct OrderPlaced {
    items: Vec<String>,
    #[event(personal)]
    address: Personal<String>,
    #[event(personal)]
    phone: Personal<String>,
}

fn order() -> NewEvent {
    let (address, phone) = ("1 Mill Lane".into(), "555 0100".into());
    let event = OrderPlaced { items: vec!["kettle".into()], address, phone };
    annal::encode("order-7", &event).unwrap().tag("vip").metadata(r#"{"clerk":"ann"}"#)
}

async fn published(relay: Relay, store: &Store) -> Receiver {
    let receiver = Receiver::start([]).await;
    relay.start(store, destination(&receiver.url())).await.unwrap().catch_up().await.unwrap();
    receiver
}

fn of_orders(name: &str) -> Relay {
    Relay::new(name, Query::category("order"), Start::Beginning)
}

#[tokio::test]
async fn joining_and_leaving_a_channel_are_public_and_its_notification_setting_is_not() {
    let history = [
        Channel::Subscribed { channel: "news".into() },
        Channel::NotificationsSet { muted: true },
        Channel::Left { channel: "news".into() },
    ];
    let store = store_with(history.map(|event| annal::encode("member-1", &event).unwrap())).await;
    let by_type = Relay::new("by-type", Query::types(["Subscribed", "Left"]), Start::Beginning);
    assert_eq!(places(&published(by_type, &store).await.received()), ["member-1/1", "member-1/3"]);

    let translated = relay().translate(|event, _| match event {
        Channel::Subscribed { channel } => Some(Message::new("member.joined", &channel)),
        Channel::Left { .. } => Some(Message::notification("member.left")),
        Channel::NotificationsSet { .. } => None,
    });
    let messages = published(translated, &store).await.received();
    let said = Vec::from_iter(messages.iter().map(|it| json!([it["type"], it["data"]])));
    assert_eq!(said, [json!(["member.joined", "news"]), json!(["member.left", null])]);
}

#[tokio::test]
async fn one_order_goes_out_as_a_notification_and_with_its_items_and_address() {
    let store = store_with([order()]).await;
    let id = store.read(Query::all()).next().await.unwrap().unwrap().last().unwrap().id();
    let thin = published(of_orders("thin").notification(), &store).await.received().remove(0);
    let time = &thin["time"];
    let expected = json!({
        "specversion": "1.0", "source": "urn:annal:thin:order-7", "id": id.to_string(),
        "type": "OrderPlaced", "subject": "order-7", "time": time, "annalrecordedat": time,
        "sequence": "00000000000000000001", "annalversion": "1", "annalschemaversion": "1",
    });
    assert_eq!(thin, expected);

    let full = published(of_orders("full").personal("/address"), &store).await.received().remove(0);
    let data = json!({"items": ["kettle"], "address": "1 Mill Lane", "phone": {"$withheld": true}});
    assert_eq!((&full["id"], &full["data"]), (&thin["id"], &data));
    assert_eq!(full["annalpersonal"], r#"{"/address":"order-7"}"#);
}

#[tokio::test]
async fn personal_fields_tags_and_metadata_leave_only_when_asked_for() {
    let store = store_with([order()]).await;
    let careless = |order: OrderPlaced, stored: Event<'_>| {
        Some(Message::new("all", &(order.address.known(), String::from_utf8_lossy(stored.data()))))
    };
    for relay in [of_orders("plain"), of_orders("careless").translate(careless)] {
        let body = published(relay, &store).await.bodies().remove(0);
        let leaks = ["Mill", "555 0100", "$encrypted", "vip", "clerk"];
        assert!(body.contains("kettle") && !leaks.iter().any(|it| body.contains(it)), "{body}");
    }
    let asked = of_orders("asked").translate(careless).personal("/address").metadata();
    let body = published(asked, &store).await.bodies().remove(0);
    assert!(
        ["Mill", "vip", "clerk"].iter().all(|it| body.contains(it)) && !body.contains("555 0100")
    );

    store.forget("order-7").await.unwrap();
    let late = published(of_orders("late").personal("/address"), &store).await.received();
    assert_eq!(late[0]["data"]["address"], json!({"$forgotten": true}));
}

#[tokio::test]
async fn another_store_takes_each_event_once_with_its_digits_and_personal_marks() {
    let data = r#"{"z":700.00,"name":"Ann"}"#;
    let event =
        |stream| NewEvent::new(stream, "Paid", data).id(Uuid::max()).personal("/name", "ann");
    let store = store_with([event("order-1"), event("order-ü 2")]).await;
    let bodies = published(relay().personal("/name").concurrency(1), &store).await.bodies();

    let other = Store::open("memory:").await.unwrap();
    for body in bodies.iter().chain(&bodies) {
        other
            .append(idempotent_append(Received::read(body.as_bytes()).unwrap()).unwrap())
            .await
            .unwrap();
    }
    let events = stored(&other, Query::subject("ann")).await;
    assert_eq!((events.len(), &*events[1].0, &*events[1].1), (2, "order-ü 2", data));
    assert_eq!(events[1].2["source"], "urn:annal:out:order-%C3%BC%202");
}

#[tokio::test]
async fn an_event_that_cannot_be_decoded_stops_the_relay_and_a_panic_parks_it() {
    let receiver = Receiver::start([]).await;
    let panics = |_: OrderPlaced, _: Event<'_>| -> Option<Message> { unimplemented!() };
    let store = store_with([order()]).await;
    let running =
        relay().translate(panics).start(&store, destination(&receiver.url())).await.unwrap();
    error_with(&store, "its translation panicked").await;
    store.append(placed("order-8")).await.unwrap();
    assert_eq!(running.failed().await.unwrap().event.unwrap().stream, "order-8");
    assert_eq!(receiver.received().len(), 0);
}
