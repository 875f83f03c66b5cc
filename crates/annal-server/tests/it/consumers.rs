//! Consumers and groups over HTTP, and an application that runs against a server.

use std::{collections::BTreeSet, sync::Arc};

use annal::{HandlerError, Query, Reactor, Start};
use annal_server::{Grant, Right};
use serde_json::{Value, json};

use crate::support::{Client, Served, any_port, until};

const GROUP: &str = "/v1/groups/mail%2Fer";
const CONSUMER: &str = "/v1/consumers/mail%2Fer";

async fn define(client: &Client, mut definition: Value) {
    definition["query"] = json!([{ "category": "order" }]);
    client.ask("PUT", GROUP, definition.to_string()).await.ok();
}

async fn receive(client: &Client, wanted: Value) -> Vec<Value> {
    let answer = client.post(&format!("{GROUP}/receive"), wanted).await.ok();
    answer["deliveries"].as_array().unwrap().clone()
}

async fn next(client: &Client) -> Value {
    loop {
        if let Some(delivery) = receive(client, json!({})).await.pop() {
            return delivery;
        }
    }
}

/// Says whether the answer was in time.
async fn answer(client: &Client, how: &str, delivery: &Value) -> bool {
    let body = json!({ "ids": [delivery["id"]], "cause": "no such address" });
    client.post(&format!("{GROUP}/{how}"), body).await.ok()["late"] == json!([])
}

async fn reaches(client: &Client, field: &str, value: Value) {
    until(async || client.get(CONSUMER).await.ok()[field] == value).await;
}

#[tokio::test]
async fn workers_share_a_group_in_stream_order_and_it_outlasts_the_server() {
    let served = Served::new().await;
    served.fill(&["order-1", "order-1", "cart-1", "order-2"]).await;
    let client = &served.client;
    define(client, json!({ "from": "start" })).await;
    let out = [next(client).await, next(client).await];
    let positions = out.iter().map(|delivery| delivery["event"]["position"].as_u64().unwrap());
    assert_eq!(BTreeSet::from_iter(positions), [1, 4].into());
    assert!(receive(client, json!({ "limit": 9, "wait_seconds": 0 })).await.is_empty());
    for delivery in &out {
        assert!(answer(client, "ack", delivery).await);
        assert!(!answer(client, "ack", delivery).await);
    }
    let unanswered = next(client).await;
    assert_eq!(unanswered["event"]["position"], 2);

    let served = Served::start(served.stop().await, any_port()).await;
    let again = next(&served.client).await;
    assert_eq!((&again["event"], &again["key"]), (&unanswered["event"], &unanswered["key"]));
    assert!(answer(&served.client, "ack", &again).await);
    reaches(&served.client, "lag", json!(0)).await;
    served.client.ask("DELETE", CONSUMER, "").await.ok();
    served.client.post(&format!("{GROUP}/receive"), "{}").await.fails(404, "mail/er");
}

#[tokio::test]
async fn an_event_comes_back_after_a_retry_a_time_out_and_an_operators_order() {
    let served = Served::new().await;
    let client = &served.client;
    served.fill(&["order-0"]).await;
    define(client, json!({ "from": "now", "timeout_seconds": 3 })).await;
    served.fill(&["order-1"]).await;
    assert!(answer(client, "retry", &next(client).await).await);
    let (late, third) = (next(client).await, next(client).await);
    assert_eq!((&third["attempt"], &third["event"]["position"]), (&json!(3), &json!(2)));
    assert!(!answer(client, "ack", &late).await);
    assert!(answer(client, "park", &third).await);
    reaches(client, "parked", json!(1)).await;
    let parked = client.get(&format!("{CONSUMER}/parked")).await.ok();
    assert_eq!(parked["parked"][0]["cause"], "no such address");
    let metrics = client.get("/metrics").await.text;
    assert!(metrics.contains(r#"annal_consumer_parked{consumer="mail/er",kind="group"} 1"#));

    let (retry, discard) =
        (format!("{CONSUMER}/parked/retry"), format!("{CONSUMER}/parked/discard"));
    client.post(&discard, "{}").await.fails(400, "all");
    assert_eq!(client.post(&retry, json!({ "position": 2 })).await.ok()["count"], 1);
    assert!(answer(client, "park", &next(client).await).await);
    reaches(client, "parked", json!(1)).await;
    assert_eq!(client.post(&discard, json!({ "all": true })).await.ok()["count"], 1);
    // It conflicts if the group saves its progress at that moment.
    let reset = format!("{CONSUMER}/reset");
    until(async || client.post(&reset, json!({ "from": 0 })).await.status == 204).await;
    while next(client).await["event"]["position"] != 1 {}
}

#[tokio::test]
async fn a_reactor_is_paused_and_resumed_and_its_lag_is_a_metric() {
    let served = Served::new().await;
    let reactor = Reactor::new("mail/er", Query::category("order"), Start::Beginning);
    let handled = Arc::new(tokio::sync::Notify::new());
    let notify = handled.clone();
    let handler = move |_| {
        notify.notify_one();
        async { Ok::<(), HandlerError>(()) }
    };
    let _reactor = reactor.start_untyped(&served.store, 1, handler).await.unwrap();
    let client = &served.client;
    client.post(&format!("{CONSUMER}/pause"), "").await.ok();
    reaches(client, "state", json!("paused")).await;
    client.post(&format!("{CONSUMER}/resume"), "").await.ok();
    served.fill(&["order-1"]).await;
    handled.notified().await;
    reaches(client, "position", json!(1)).await;
    assert!(
        client.get("/metrics").await.text.contains(r#"_lag{consumer="mail/er",kind="reactor"} 0"#)
    );

    client.post(&format!("{CONSUMER}/rebuild"), "").await.fails(400, "side effects");
    client
        .post(&format!("{CONSUMER}/skip"), json!({ "reason": "bad" }))
        .await
        .fails(404, "not stuck");
    let takeover = json!({ "query": [{}], "from": "now" }).to_string();
    client.ask("PUT", GROUP, takeover).await.fails(422, "an application runs");
}

#[tokio::test]
async fn a_limited_token_sees_and_operates_only_consumers_within_its_categories() {
    let served = Served::new().await;
    served.fill(&["order-1", "cart-1"]).await;
    define(&served.client, json!({ "from": "start" })).await;
    let carts = served.token("carts", Grant::of([Right::Admin]).within(["cart"])).await;
    let everything = json!({ "query": [{}], "from": "start" }).to_string();
    for (method, path, body) in [
        ("GET", CONSUMER.to_owned(), ""),
        ("GET", format!("{CONSUMER}/parked"), ""),
        ("DELETE", CONSUMER.to_owned(), ""),
        ("POST", format!("{CONSUMER}/pause"), ""),
        ("POST", format!("{GROUP}/receive"), ""),
        ("POST", format!("{GROUP}/ack"), r#"{"ids":[]}"#),
        ("PUT", GROUP.to_owned(), &everything),
    ] {
        carts.ask(method, &path, body.to_owned()).await.fails(403, "limited");
    }
    carts.ask("PUT", "/v1/groups/own", everything).await.ok();
    let received = carts.post("/v1/groups/own/receive", json!({ "limit": 9 })).await.ok();
    assert_eq!(received["deliveries"][0]["event"]["stream"], "cart-1");
    let listed = carts.get("/v1/consumers").await.ok();
    assert_eq!(
        (&listed["consumers"][0]["name"], &listed["consumers"][1]),
        (&json!("own"), &json!(null))
    );
}

#[tokio::test]
async fn a_worker_cannot_take_over_a_reactor_with_the_name_of_a_group_that_is_gone() {
    let served = Served::new().await;
    let past_the_end = json!({ "query": [{}], "from": 9 }).to_string();
    served.client.ask("PUT", GROUP, past_the_end).await.fails(404, "past the log's end");
    let reactor = Reactor::new("mail/er", Query::category("order"), Start::Beginning);
    let handler = |_| async { Ok::<(), HandlerError>(()) };
    let _reactor = reactor.start_untyped(&served.store, 1, handler).await.unwrap();
    let received = served.client.post(&format!("{GROUP}/receive"), r#"{"wait_seconds":0}"#).await;
    received.fails(404, "none is named");
    assert_eq!(served.client.get(CONSUMER).await.ok()["kind"], "reactor");
}
