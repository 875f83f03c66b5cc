//! Limits, costs, races and crashes over gRPC. KurrentDB's own clients test the rest, in `clients/`.

use std::sync::atomic::Ordering::SeqCst;

use annal::{Append, NewEvent, Query, Reactor, Start, Store};
use annal_server::{Grant, Limits, Right, Tokens};

use crate::{
    support::{Answer, Client, Served, any_port, soon, until},
    watched::Watched,
};

async fn call(served: &Served, method: &str, declared_bytes: u32, sent_bytes: usize) -> Answer {
    let body = [&[0][..], &declared_bytes.to_be_bytes(), &vec![0; sent_bytes]].concat();
    served.client.ask("POST", &format!("/event_store.client.streams.Streams/{method}"), body).await
}

#[track_caller]
fn assert_fails(answer: &Answer, code: &str, words: &str) {
    assert_eq!(answer.headers["grpc-status"], code, "{answer:?}");
    assert!(answer.headers["grpc-message"].to_str().unwrap().contains(words), "{answer:?}");
}

#[tokio::test]
async fn memory_is_counted_as_bytes_arrive_and_not_as_they_are_declared() {
    let served = Served::with(Limits { buffered_bytes: 1000, ..Limits::default() }).await;
    assert_fails(&call(&served, "Append", 100 << 20, 10).await, "3", "cut short");
    assert_fails(&call(&served, "Append", u32::MAX, 10).await, "3", "over the limit");
    assert_fails(&call(&served, "Append", 100 << 20, 66_600).await, "14", "bytes of requests");
}

#[tokio::test]
async fn a_call_that_stays_open_counts_as_a_subscription() {
    let served = Served::with(Limits { subscriptions: 1, ..Limits::default() }).await;
    let _taken = served.client.subscribe("").await;
    assert_fails(&call(&served, "BatchAppend", 0, 0).await, "14", "1 subscriptions");
}

/// A field that holds text or a message, of under 128 bytes.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&[number << 3 | 2, i8::try_from(content.len()).unwrap().cast_unsigned()], content].concat()
}

fn stream_name(name: &str) -> Vec<u8> {
    field(1, field(3, name))
}

async fn send(client: &Client, method: &str, messages: &[Vec<u8>]) -> Answer {
    let frame = |it: &Vec<u8>| [&[0, 0, 0, 0, u8::try_from(it.len()).unwrap()][..], it].concat();
    let body = Vec::from_iter(messages.iter().flat_map(frame));
    client.ask("POST", &format!("/event_store.client.{method}"), body).await
}

/// A failure has its status among its headers.
fn has_succeeded(answer: &Answer) -> bool {
    !answer.headers.contains_key("grpc-status")
}

/// The streams in `$streams`, whose names are four bytes long.
async fn listed_streams(client: &Client, is_backwards: bool) -> Vec<String> {
    let origin = field(if is_backwards { 4 } else { 3 }, "");
    let direction_and_count = vec![3 << 3, is_backwards.into(), 5 << 3, 100];
    let stream = field(1, [stream_name("$streams"), origin].concat());
    let options = [stream, direction_and_count, field(9, field(2, ""))].concat();
    let answer = send(client, "streams.Streams/Read", &[field(1, options)]).await;
    answer.text.split("0@s-").skip(1).map(|rest| format!("s-{}", &rest[..2])).collect()
}

#[tokio::test]
async fn the_list_of_streams_costs_by_the_streams_and_not_by_their_events() {
    let (store, watched) = Watched::over(&Store::open("memory:").await.unwrap());
    let served = Served::start(store, any_port()).await;
    let (mut expected, mut numbers) = (Vec::new(), (10..99).rev());
    // Long streams are looked up, short ones are found in the log, and then both again.
    for lengths in [&[5000, 1, 1, 5000, 2][..], &[1, 3, 1], &[1, 20_000, 5000]] {
        for length in lengths {
            let stream = format!("s-{}", numbers.next().unwrap());
            let events = vec![NewEvent::new(&stream, "Noted", "{}"); *length];
            served.store.append(Append::new(events)).await.unwrap();
            expected.push(stream);
        }
        watched.events_read.store(0, SeqCst);
        assert_eq!(listed_streams(&served.client, false).await, expected);
        assert!(listed_streams(&served.client, true).await.iter().eq(expected.iter().rev()));
        let events_read = watched.events_read.load(SeqCst);
        assert!(events_read <= 6 * expected.len(), "{events_read}");
    }
}

async fn keep_for_admins(client: &Client, stream: &str) -> Answer {
    let target = [stream_name(&format!("$${stream}")), field(4, "")].concat();
    let property = |key: &str, value: &str| field(2, [field(1, key), field(2, value)].concat());
    let event = [
        field(1, field(1, "")),
        property("type", "$metadata"),
        property("content-type", "application/json"),
        field(4, r#"{"$acl":{"$r":"$admins"}}"#),
    ];
    send(client, "streams.Streams/Append", &[field(1, target), field(2, event.concat())]).await
}

#[tokio::test]
async fn a_token_and_an_acl_that_come_at_the_same_moment_do_not_miss_each_other() {
    let store = Store::open("memory:").await.unwrap();
    let ((of_server, server), (of_command, command)) =
        (Watched::over(&store), Watched::over(&store));
    let served = Served::start(of_server, any_port()).await;
    let (admin, tokens) =
        (served.token("root", Grant::of([Right::Admin])).await, Tokens::of(&of_command));
    let reader_of = |category: &str| Grant::of([Right::Read]).within([category]);

    // The ACL has found no token, and is not in the log yet.
    let closed = server.gate.write().await;
    let (answer, made) = tokio::join!(keep_for_admins(&admin, "wage-1"), async {
        until(async || server.waiting.load(SeqCst) > 0).await;
        (tokens.create("early", reader_of("wage")).await, drop(closed)).0
    });
    assert!(has_succeeded(&answer) && made.unwrap_err().to_string().contains("wage-1"));

    // The token has found no ACL, and is not in its cell yet.
    let closed = command.gate.write().await;
    let (made, answer) = tokio::join!(tokens.create("late", reader_of("bonus")), async {
        until(async || command.waiting.load(SeqCst) > 0).await;
        (keep_for_admins(&admin, "bonus-1").await, drop(closed)).0
    });
    assert!(has_succeeded(&answer) && made.unwrap_err().to_string().contains("bonus-1"));
    assert_eq!(tokens.list().await.unwrap().len(), 1);

    // An ACL that was refused holds against no later token.
    tokens.create("shop", reader_of("order")).await.unwrap();
    assert_fails(&keep_for_admins(&admin, "order-1").await, "3", "shop");
    tokens.create("till", reader_of("order")).await.unwrap();
}

async fn about_group(client: &Client, method: &str) -> Answer {
    let rest = match method {
        "Create" => [field(2, "workers"), field(3, "")].concat(),
        "Delete" => field(2, "workers"),
        _ => field(3, "workers"),
    };
    let method = format!("persistent_subscriptions.PersistentSubscriptions/{method}");
    send(client, &method, &[field(1, [stream_name("a"), rest].concat())]).await
}

#[tokio::test]
async fn a_crash_while_a_group_is_deleted_leaves_its_name_free() {
    let store = Store::open("memory:").await.unwrap();
    for next in ["Create", "Delete"] {
        let doomed = tokio::runtime::Runtime::new().unwrap();
        let served =
            doomed.spawn(Served::start(Watched::over(&store).0, any_port())).await.unwrap();
        let client = served.client.clone();
        about_group(&client, "Create").await;
        // While it runs elsewhere, its deletion waits half-way.
        let elsewhere = Reactor::new("a::workers", Query::stream("a"), Start::Now);
        let elsewhere = elsewhere.start_group(&store).await.unwrap();
        soon(elsewhere.catch_up()).await.unwrap();
        tokio::select! {
            answer = about_group(&client, "Delete") => panic!("{answer:?}"),
            () = until(async || !has_succeeded(&about_group(&client, "GetInfo").await)) => {}
        }
        tokio::task::spawn_blocking(|| drop(doomed)).await.unwrap();
        elsewhere.shutdown().await;
        store.consumers().status("a::workers").await.unwrap();

        let restarted = Served::start(Watched::over(&store).0, any_port()).await;
        let answer = about_group(&restarted.client, next).await;
        assert!(has_succeeded(&answer), "{answer:?}");
        let exists = has_succeeded(&about_group(&restarted.client, "GetInfo").await);
        assert_eq!(exists, next == "Create");
        assert_eq!(store.consumers().list().await.unwrap().len(), usize::from(exists));
    }
}
