//! Input just inside each limit works, and input past it is refused without being waited for.

use std::time::Duration;

use annal::{NewEvent, Query, Store, limits};
use annal_server::{Grant, Limits, Right};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Served, escaped, event, soon, until};

fn with(field: &str, value: Value) -> String {
    let mut event = event("a");
    event[field] = value;
    json!({ "events": [event] }).to_string()
}

/// An append of events whose data take these many bytes.
fn sized(sizes: &[usize]) -> String {
    let event = |size: &usize| match size.checked_sub(2) {
        Some(letters) => format!(r#"{{"stream":"a","type":"T","data":"{}"}}"#, "x".repeat(letters)),
        None => r#"{"stream":"a","type":"T","data":1}"#.to_owned(),
    };
    format!(r#"{{"events":[{}]}}"#, sizes.iter().map(event).collect::<Vec<_>>().join(","))
}

#[tokio::test]
async fn each_limit_on_an_append_is_exact() {
    let served = Served::new().await;
    type Body = fn(usize) -> String;
    let cases: [(usize, Body); 9] = [
        (limits::NAME_BYTES, |size| with("stream", json!("n".repeat(size)))),
        (limits::NAME_BYTES, |size| with("type", json!("n".repeat(size)))),
        (limits::NAME_BYTES, |size| with("tags", json!(["n".repeat(size)]))),
        (limits::EVENT_TAGS, |count| with("tags", json!(vec!["red"; count]))),
        (limits::APPEND_EVENTS, |count| sized(&vec![1; count])),
        (limits::JSON_DEPTH, |depth| {
            with("data", json!("HERE"))
                .replace("\"HERE\"", &("[".repeat(depth) + &"]".repeat(depth)))
        }),
        (limits::QUERY_ITEMS, |count| {
            let query = vec![json!({ "tags": ["none"] }); count];
            json!({ "events": [], "conditions": [{ "query": query }] }).to_string()
        }),
        (limits::APPEND_EVENTS, |count| {
            let entries: Vec<_> = (0..count).map(|index| format!(r#""s-{index}":0"#)).collect();
            format!(r#"{{"events":[],"expect":{{{}}}}}"#, entries.join(","))
        }),
        (2 << 20, |size| format!(r#"{{"events":[],"conditions":[{}]}}"#, " ".repeat(size - 2))),
    ];
    for (limit, body) in cases {
        served.client.append(body(limit)).await.ok();
        let head = served.store.head().await.unwrap();
        served.client.append(body(limit + 1)).await.fails(413, &format!("limit of {limit}"));
        assert_eq!(served.store.head().await.unwrap(), head);
    }
    let keyed = |size| served.client.with("idempotency-key", &"k".repeat(size));
    keyed(limits::NAME_BYTES).append(sized(&[1])).await.ok();
    keyed(limits::NAME_BYTES + 1).append(sized(&[1])).await.fails(413, "limit of 1024");
}

#[tokio::test]
async fn each_limit_on_a_read_is_exact() {
    let served = Served::new().await;
    type Path = fn(usize) -> String;
    let cases: [(usize, Path); 4] = [
        (limits::NAME_BYTES, |size| format!("/v1/events?stream={}", "n".repeat(size))),
        (limits::EVENT_TAGS, |count| format!("/v1/events?{}", "tag=a&".repeat(count))),
        (limits::QUERY_ITEMS, |count| {
            format!("/v1/events?query={}", escaped(json!(vec![json!({ "tags": ["a"] }); count])))
        }),
        (1000, |count| format!("/v1/streams?limit={count}")),
    ];
    for (limit, path) in cases {
        served.client.get(&path(limit)).await.ok();
        served.client.get(&path(limit + 1)).await.fails(413, &format!("limit of {limit}"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_largest_events_can_be_read_followed_and_queried_and_a_byte_more_is_refused() {
    let (served, largest) = (Served::new().await, limits::EVENT_BYTES);
    let client = &served.client;
    client.append(sized(&[largest + 1])).await.fails(413, "16777216");
    client.append(sized(&[largest, largest, largest, largest, 1])).await.fails(413, "67108864");
    client.append(sized(&[largest; 4])).await.ok();

    let mut subscription = client.subscribe("").await;
    for position in 1..=4 {
        let page = client.get(&format!("/v1/events?after={}", position - 1)).await.ok();
        assert_eq!(page["events"][0]["data"].as_str().unwrap().len(), largest - 2);
        assert_eq!(page["next"], json!((position < 4).then_some(position)));
        assert!(subscription.message().await.unwrap().1.len() > largest);
    }
    let query = json!({ "query": "SELECT data FROM events WHERE position = 4" });
    assert_eq!(
        client.post("/v1/sql", query).await.ok()["rows"][0][0].as_str().unwrap().len(),
        largest
    );
    let remote = Store::open(served.url()).await.unwrap();
    assert_eq!(remote.read(Query::all()).next().await.unwrap().unwrap().len(), 4);
}

/// Sends the start of a request, and no more.
async fn begin(served: &Served, start: &str) -> TcpStream {
    let mut socket = TcpStream::connect(served.address).await.unwrap();
    socket.write_all(start.as_bytes()).await.unwrap();
    socket
}

fn post(path: &str, rest: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: localhost\r\n{rest}")
}

async fn status(mut socket: TcpStream) -> String {
    let mut line = [0; 12];
    soon(socket.read_exact(&mut line)).await.unwrap();
    String::from_utf8_lossy(&line[9..]).into()
}

#[tokio::test]
async fn a_request_that_is_too_large_is_refused_before_it_has_arrived() {
    let served = Served::with(Limits { request_bytes: 100_000, ..Limits::default() }).await;
    let padded = |size: usize| format!(r#"{{"events":[]}}{}"#, " ".repeat(size - 13));
    served.client.append(padded(100_000)).await.ok();
    let unending = format!("transfer-encoding: chunked\r\n\r\nfffff\r\n{}", padded(100_001));
    for path in ["/v1/append", "/v1/sql", "/v1/store/append"] {
        for rest in ["content-length: 100001\r\n\r\n", &unending] {
            assert_eq!(status(begin(&served, &post(path, rest)).await).await, "413");
        }
    }
    let long_header = post("/v1/append", &format!("x: {}", "x".repeat(300_000)));
    assert_eq!(status(begin(&served, &long_header).await).await, "431");
}

#[tokio::test]
async fn a_reader_cannot_send_a_large_body() {
    let served = Served::new().await;
    let secret = served.secret("reader", Grant::of([Right::Read])).await;
    let rest = format!("authorization: Bearer {secret}\r\ncontent-length: 2097153\r\n\r\n");
    for path in ["/v1/sql", "/v1/store/head", "/v1/store/read"] {
        assert_eq!(status(begin(&served, &post(path, &rest)).await).await, "413");
    }
}

#[tokio::test]
async fn a_client_that_stops_sending_is_let_go() {
    let idle_time = Duration::from_millis(300);
    let served = Served::with(Limits { idle_time, ..Limits::default() }).await;
    let no_body = begin(&served, &post("/v1/append", "content-length: 9\r\n\r\n")).await;
    for start in ["", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET /healthz HT"] {
        _ = soon(begin(&served, start).await.read_to_end(&mut Vec::new())).await;
    }
    assert_eq!(status(no_body).await, "408");
}

#[tokio::test]
async fn a_client_that_stops_reading_is_let_go() {
    let idle_time = Duration::from_secs(1);
    let served = Served::with(Limits { idle_time, subscriptions: 1, ..Limits::default() }).await;
    for _ in 0..30 {
        let data = json!("x".repeat(1 << 20)).to_string();
        served.store.append(NewEvent::new("a", "T", data)).await.unwrap();
    }
    let _stalled = served.client.subscribe("").await;
    until(async || served.client.send("GET", "/v1/subscribe", "").await.status() == 200).await;
}

/// Requires that `path` is refused while `held` is kept, and works again once it is not.
async fn assert_busy_until_dropped<T>(served: &Served, path: &str, words: &str, held: T) {
    until(async || served.client.send("GET", path, "").await.status() == 503).await;
    let refusal = served.client.get(path).await;
    assert_eq!(refusal.headers["retry-after"], "1");
    assert_eq!(refusal.fails(503, words)["outcome_unknown"], false);
    drop(held);
    until(async || served.client.send("GET", path, "").await.status() == 200).await;
}

#[tokio::test]
async fn overload_is_answered_at_once_and_passes() {
    let served = Served::with(Limits { connections: 2, ..Limits::default() }).await;
    let held = [served.client.subscribe("").await, served.client.subscribe("").await];
    assert_busy_until_dropped(&served, "/healthz", "2 connections", held).await;

    let served = Served::with(Limits { subscriptions: 1, ..Limits::default() }).await;
    let held = served.client.subscribe("").await;
    served.client.append(sized(&[1])).await.ok();
    assert_busy_until_dropped(&served, "/v1/subscribe", "1 subscriptions", held).await;

    let served = Served::with(Limits { requests: 1, ..Limits::default() }).await;
    // The server asks for the body once the request has its place.
    let waiting = post("/v1/append", "expect: 100-continue\r\ncontent-length: 9\r\n\r\n");
    let mut held = begin(&served, &waiting).await;
    soon(held.read_u8()).await.unwrap();
    served.client.get("/healthz").await.ok();
    assert_busy_until_dropped(&served, "/v1/events", "1 requests", held).await;
}

#[tokio::test]
async fn large_requests_and_answers_share_bounded_memory() {
    let served = Served::with(Limits { buffered_bytes: 20 << 20, ..Limits::default() }).await;
    let largest = limits::EVENT_BYTES;
    served.client.append(sized(&[largest, largest])).await.fails(503, "bytes of requests");
    served.client.append(sized(&[largest])).await.ok();
    let unread = served.client.send("GET", "/v1/events", "").await;
    served.client.get("/v1/events?after=1").await.ok();
    assert_busy_until_dropped(&served, "/v1/events", "bytes of answers", unread).await;
}

#[tokio::test]
async fn a_query_is_stopped_at_its_time_limit_and_only_so_many_run() {
    let endless =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
    let (endless, quick) = (json!({ "query": endless }), json!({ "query": "SELECT 1" }));
    let query_time = Duration::from_millis(200);
    let served = Served::with(Limits { query_time, ..Limits::default() }).await;
    served.client.post("/v1/sql", &endless).await.fails(413, "time limit");

    let served = Served::with(Limits { queries: 1, ..Limits::default() }).await;
    let client = served.client.clone();
    let running =
        tokio::spawn(async move { while client.post("/v1/sql", &endless).await.status == 503 {} });
    until(async || served.client.post("/v1/sql", &quick).await.status == 503).await;
    running.abort();
    until(async || served.client.post("/v1/sql", &quick).await.status == 200).await;
}
