//! Appending and reading over HTTP.

use annal::{Append, NewEvent};
use serde_json::json;

use crate::support::{Served, escaped, event};

#[tokio::test]
async fn an_append_gets_a_receipt_and_a_conflict_names_what_was_found() {
    let served = Served::new().await;
    let (client, events) = (&served.client, [event("account-7"), event("account-7")]);
    let first = json!({ "events": events, "expect": { "account-7": 0 } });
    let receipt = json!({ "position": 2, "versions": { "account-7": 2 }, "duplicate": false });
    assert_eq!(client.append(&first).await.ok(), receipt);

    let problem = client.append(&first).await.fails(409, "version 2");
    let found = json!([problem["stream"], problem["expected"], problem["actual"]]);
    assert_eq!(found, json!(["account-7", 0, 2]));
    client.append(json!({ "events": [], "expect": { "b": "exists" } })).await.fails(409, "exist");
    let unless = |after| json!({ "events": events, "conditions": [{ "query": [{ "types": ["Noted"] }], "after": after }] });
    assert_eq!(client.append(unless(1)).await.fails(409, "condition")["position"], 2);
    assert_eq!(client.append(unless(2)).await.ok()["position"], 4);
}

#[tokio::test]
async fn a_retry_under_its_key_is_recognised_and_another_request_is_refused() {
    let served = Served::new().await;
    let client = served.client.with("idempotency-key", "request-91");
    let body =
        r#"{"events":[{"stream":"a","type":"T","data":{"$type":"x","a":1}}],"expect":{"a":0}}"#;
    assert_eq!(client.append(body).await.ok()["duplicate"], false);
    assert_eq!(client.append(body).await.ok()["duplicate"], true);
    client.append(json!({ "events": [event("a")] })).await.fails(422, "request-91");
    assert!(client.get("/v1/events").await.text.contains(r#""data":{"$type":"x","a":1}}]"#));
}

#[tokio::test]
async fn digits_text_and_key_order_come_back_exactly() {
    let served = Served::new().await;
    let json = r#"{"z":[12345678901234567890123,0.1234567890123456789,1.0,700.00],"\u0000‐'🙂":"\u0000‐'🙂"}"#;
    let body =
        format!(r#"{{"events":[{{"stream":"a","type":"T","data":{json},"metadata":{json}}}]}}"#);
    served.client.append(body).await.ok();
    let wanted = format!(r#""metadata":{json},"data":{json}}}"#);
    assert!(served.client.get("/v1/events").await.text.contains(&wanted));
    assert!(served.client.subscribe("").await.message().await.unwrap().1.ends_with(&wanted));
}

#[tokio::test]
async fn odd_names_are_distinct_and_a_category_is_no_pattern() {
    let served = Served::new().await;
    let odd =
        ["basket/1", "#football", "a b", "a+b", "Acct-1", "acct-1", "..", "\u{e9}", "e\u{301}"];
    let users = ["user-1", "user-v1-54", "users-1", "user_x-1", "user"];
    let events: Vec<_> = odd.into_iter().chain(users).map(event).collect();
    served.client.append(json!({ "events": events })).await.ok();
    for (name, position) in odd.into_iter().zip(1..) {
        let filter = format!("stream={}", escaped(name));
        assert_eq!(served.client.positions(&filter).await, [position], "{name}");
        assert_eq!(served.client.subscribe(&filter).await.position().await, Some(position));
    }
    assert_eq!(served.client.positions("category=user").await, [10, 11, 14]);
}

#[tokio::test]
async fn filters_choose_events() {
    let served = Served::new().await;
    let back_dated = "2020-01-31T12:00Z".parse().unwrap();
    let events = [
        NewEvent::new("a-1", "One", "1").tag("red"),
        NewEvent::new("a-2", "Two", "2").tag("red").tag("big").occurred_at(back_dated),
        NewEvent::new("b-1", "Three", "3"),
        NewEvent::new("$own", "Four", "4"),
    ];
    served.store.backend().append(Append::new(events)).await.unwrap();
    let either = format!("query={}", escaped(json!([{ "stream": "b-1" }, { "tags": ["big"] }])));
    let cases: [(&str, &[u64]); 10] = [
        ("", &[1, 2, 3]),
        ("system=true", &[1, 2, 3, 4]),
        ("type=One&type=Three", &[1, 3]),
        ("tag=red&tag=big", &[2]),
        ("after=1&before=3", &[2]),
        ("backwards=true&limit=2", &[3, 2]),
        ("occurred_by=2020-01-31", &[2]),
        ("recorded_by=2020-01-31", &[]),
        ("stream=missing", &[]),
        (&either, &[2, 3]),
    ];
    for (filters, positions) in cases {
        assert_eq!(served.client.positions(filters).await, positions, "{filters}");
    }
}

#[tokio::test]
async fn next_leads_through_every_page_in_either_direction() {
    let served = Served::new().await;
    let data = |index| json!("x".repeat(if index % 500 == 0 { 600_000 } else { 1 })).to_string();
    let events = (0..3000).map(|index| NewEvent::new("a", "T", data(index)));
    served.store.append(Append::new(events)).await.unwrap();
    for (filters, cursor) in [("", "after"), ("limit=300", "after"), ("backwards=true", "before")] {
        let (mut positions, mut from) = (Vec::new(), String::new());
        loop {
            let page = served.client.get(&format!("/v1/events?{filters}{from}")).await.ok();
            let events = page["events"].as_array().unwrap();
            assert!((1..=1000).contains(&events.len()) && page["head"] == 3000);
            positions.extend(events.iter().map(|event| event["position"].as_u64().unwrap()));
            let Some(next) = page["next"].as_u64() else { break };
            from = format!("&{cursor}={next}");
        }
        if cursor == "before" {
            positions.reverse();
        }
        assert!(positions.into_iter().eq(1..=3000), "{filters}");
    }
}

#[tokio::test]
async fn names_are_listed_in_pages() {
    let served = Served::new().await;
    served.fill(&["a-1", "a-2", "a-2", "b-1"]).await;
    let page = served.client.get("/v1/streams?prefix=a-&limit=1").await.ok();
    assert_eq!(page, json!({ "names": [{ "name": "a-1", "count": 1 }], "next": "a-1" }));
    let page = served.client.get("/v1/streams?prefix=a-&limit=1&after=a-1").await.ok();
    assert_eq!(page, json!({ "names": [{ "name": "a-2", "count": 2 }], "next": null }));
    assert_eq!(served.client.get("/v1/categories").await.ok()["names"][0]["count"], 3);
    assert_eq!(served.client.get("/v1/types").await.ok()["names"][0]["name"], "Noted");
}

#[tokio::test]
async fn bad_input_is_refused_by_its_field_and_stores_nothing() {
    let served = Served::new().await;
    let bodies = [
        ("{".to_owned(), "body: not JSON"),
        ("[[]]".to_owned(), "body: invalid type"),
        ("{}".to_owned(), "missing field `events`"),
        (json!({ "events": [event("a")], "expected": {} }).to_string(), "unknown field `expected`"),
        (json!({ "events": [event("a"), { "stream": "a" }] }).to_string(), "events[1].type"),
        (json!({ "events": [event("$own")] }).to_string(), "events[0].stream"),
        (json!({ "events": [], "expect": { "a": -1 } }).to_string(), "expect.a"),
        (
            json!({ "events": [], "conditions": [{ "query": [] }] }).to_string(),
            "conditions[0].query",
        ),
        (
            json!({ "events": [], "conditions": [{ "query": [{ "tag": "a" }] }] }).to_string(),
            "conditions[0].query[0].tag",
        ),
    ];
    for (body, words) in bodies {
        served.client.append(body).await.fails(400, words);
    }
    let queries = [
        ("after=x", "after"),
        ("stream=", "must not be empty"),
        ("stream=%FF", "UTF-8"),
        ("stream=a&stream=b", "stream"),
        ("streams=a", "streams"),
        ("category=a-1", "category"),
        ("occurred_by=May", "occurred_by"),
        ("query=%5B", "query"),
        ("query=%5B%7B%7D%5D&tag=a", "cannot go with"),
    ];
    for (query, words) in queries {
        for path in ["/v1/events", "/v1/subscribe"] {
            served.client.get(&format!("{path}?{query}")).await.fails(400, words);
        }
    }
    served.client.get("/v1/subscribe?backwards=true").await.fails(400, "backwards");
    served.client.get("/v1/nothing").await.fails(404, "openapi.json");
    served.client.get("/v1/append").await.fails(405, "method");
    assert_eq!(served.store.head().await.unwrap().position, 0);
}

#[tokio::test]
async fn health_and_metrics_follow_the_store() {
    let served = Served::new().await;
    served.client.append(json!({ "events": [event("a"), event("b")] })).await.ok();
    assert_eq!(served.client.get("/healthz").await.ok()["status"], "ok");
    let metrics = served.client.get("/metrics").await.text;
    for line in [
        "annal_head_position 2",
        "annal_appended_events_total 2",
        "annal_append_duration_seconds_count 1",
        r#"annal_requests_total{route="/v1/append",status="200"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
    }
}

#[tokio::test]
async fn a_body_may_begin_with_a_byte_order_mark() {
    let served = Served::new().await;
    let body = "\u{feff}{\"events\":[{\"stream\":\"a\",\"type\":\"T\",\"data\":1}]}\r\n";
    assert_eq!(served.client.append(body).await.ok()["position"], 1);
}
