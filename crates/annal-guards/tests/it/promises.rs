//! What the conformance suite asks of backends, asked of the `annal` command, HTTP and gRPC.

use std::{io::Write, net::TcpStream, sync::Arc, time::Duration};

use annal::{Append, NewEvent, Query, Store, Timestamp};
use annal_core::{ManualClock, Memory};
use annal_guards::{
    client::{PATIENCE, Request},
    served::Served,
};
use annal_test_servers::Server as Database;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{
    doors::{Door, numbered, numbers_in, posting},
    program::{annal, events_in, run, serve},
};

fn others(count: usize) -> Append {
    Append::new(vec![NewEvent::new("b", "Other", "1"); count])
}

async fn in_memory() -> (Store, Served) {
    let store = Store::open("memory:").await.unwrap();
    let served = Served::start(&store).await;
    (store, served)
}

#[tokio::test]
async fn an_id_is_stored_once_in_each_stream_even_after_a_kill_and_refused_with_other_data() {
    for index in 0..3 {
        let (folder, mut receipts) = (tempdir().unwrap(), Vec::new());
        for _ in 0..2 {
            let (_server, address) = serve(folder.path(), &[]);
            let door = &Door::all(address)[index];
            for version in [None, Some(0), Some(1)] {
                let receipt = door.append(numbered("a", 1), version).await.unwrap();
                receipts.push(receipt.replace("true", "false"));
            }
            door.append(numbered("b", 1), None).await.unwrap();
            let other = NewEvent { data: "2".into(), ..numbered("a", 1) };
            let id = other.id.unwrap().to_string();
            assert!(door.append(other, None).await.unwrap_err().contains(&id), "{door:?}");
            let in_part = posting(&[numbered("a", 1), numbered("a", 2)], json!({}));
            assert!(in_part.send(address).await.outcome().unwrap_err().contains(&id));
            assert_eq!(events_in(folder.path()).await, 2, "{door:?}");
        }
        assert!(receipts.iter().all(|receipt| *receipt == receipts[0]), "{receipts:?}");
    }
}

#[tokio::test]
async fn twenty_writers_all_succeed_unless_they_expect_the_same_version() {
    let folder = tempdir().unwrap();
    let (_server, address) = serve(folder.path(), &[]);
    for (index, door) in Door::all(address).iter().enumerate() {
        let rounds = [("a", None, 20), ("a", None, 20), ("a", Some(40), 1), ("b", Some(0), 1)];
        for ((category, version, winners), round) in rounds.into_iter().zip(0..) {
            let stream = format!("{category}-{index}");
            let append = |number: u64| door.append(numbered(&stream, 20 * round + number), version);
            let outcomes = join_all((0..20).map(append)).await;
            assert_eq!(outcomes.iter().flatten().count(), winners, "{door:?}: {outcomes:?}");
        }
        assert_eq!(numbers_in(&door.read(&format!("a-{index}")).await).len(), 41);
    }
}

#[tokio::test]
async fn a_condition_over_http_sees_an_append_through_any_interface_and_one_that_races_it() {
    let (store, served) = in_memory().await;
    let unless_noted = |number, after: u64| {
        let conditions =
            json!({ "conditions": [{ "query": [{ "types": ["Noted"] }], "after": after }] });
        posting(&[numbered("a", number)], conditions).send(served.address)
    };
    for (door, head) in Door::all(served.address).iter().zip(0..) {
        door.append(numbered("b", head), None).await.unwrap();
        assert_eq!(unless_noted(0, head).await.status, 409);
    }
    join_all((0..20).map(|number| unless_noted(number, 3))).await;
    assert_eq!(store.head().await.unwrap().position, 4);
}

#[tokio::test]
async fn an_http_append_that_is_cut_off_stores_nothing_and_a_long_one_is_whole_and_in_order() {
    let (store, served) = in_memory().await;
    for count in [1000, 1001, 70_000] {
        let stream = format!("a-{count}");
        let events = Vec::from_iter((0..count).map(|number| numbered(&stream, number)));
        let request = posting(&events, json!({ "expect": { (stream.clone()): 0 } }));
        if count == 1000 {
            // All of its JSON arrives, and yet a byte is missing.
            let head = "POST /v1/append HTTP/1.1\r\nhost: localhost\r\ncontent-length";
            let cut = posting(&events[..3], json!({})).body;
            let mut socket = TcpStream::connect(served.address).unwrap();
            write!(socket, "{head}: {}\r\n\r\n", cut.len() + 1).unwrap();
            socket.write_all(&cut).unwrap();
            socket.shutdown(std::net::Shutdown::Write).unwrap();
            let ended = move || std::io::copy(&mut socket, &mut std::io::sink());
            _ = tokio::task::spawn_blocking(ended).await.unwrap();
            assert_eq!(store.head().await.unwrap().position, 0);
        }
        request.send(served.address).await.outcome().unwrap();
        let stored = store.read(Query::stream(stream)).collect().await.unwrap();
        assert!(stored.iter().map(|event| &event.given).eq(&events));
    }
}

#[tokio::test]
async fn a_follower_on_postgres_gets_a_large_event_with_the_longest_name_and_outlasts_a_restart() {
    let mut database = Database::start();
    let (_server, address) = serve(database.url(), &[]);
    let doors = [Door::Command(database.url()), Door::Http(address), Door::Grpc(address)];
    let mut followers = join_all(doors.iter().map(|door| door.follow(0))).await;
    for number in 0..6 {
        if number == 3 {
            database.stop();
            database.resume();
        }
        let data = json!({ "number": number, "text": "x".repeat(20_000) }).to_string();
        let event = NewEvent { data: data.into(), ..numbered(&"n".repeat(1024), number) };
        doors[number as usize % 3].append(event, Some(number)).await.unwrap();
        for follower in &mut followers {
            assert_eq!(follower.take().await, number);
        }
    }
}

#[tokio::test]
async fn order_and_what_was_known_stay_right_when_the_clock_goes_back() {
    let time = |text: &str| text.parse::<Timestamp>().unwrap();
    let clock = Arc::new(ManualClock::new(time("2027-03-01T09:00Z")));
    let served = Served::start(&Store::on(Arc::new(Memory::with_clock(clock.clone())))).await;
    let doors = Door::all(served.address);
    for (hour, number) in ["09", "08", "07", "06", "11"].into_iter().zip(0..) {
        clock.set(time(&format!("2027-03-01T{hour}:00Z")));
        doors[number as usize % 3].append(numbered("a", number), Some(number)).await.unwrap();
    }
    for door in &doors {
        assert_eq!(numbers_in(&door.read("a").await), [0, 1, 2, 3, 4]);
    }
    for (bound, known) in [("2027-03-01T08:30Z", 0), ("2027-03-01T09:00Z", 4)] {
        let page = Request::get(&format!("/v1/events?recorded_by={bound}")).send(served.address);
        assert_eq!(numbers_in(&page.await.outcome().unwrap()), Vec::from_iter(0..known));
        let mut read = annal(format!("http://{}", served.address), &[]);
        let read = move || run(read.args(["read", "--recorded-by", bound]), b"");
        let lines = tokio::task::spawn_blocking(read).await.unwrap().unwrap();
        assert_eq!(numbers_in(&lines), Vec::from_iter(0..known));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_resumes_from_every_position_beside_a_writer() {
    for index in 0..3 {
        let (store, served) = in_memory().await;
        let door = &Door::all(served.address)[index];
        store.append(numbered("a", 1)).await.unwrap();
        let writer = tokio::spawn(async move {
            for number in 2..=30 {
                store.append(numbered("a", number)).await.unwrap();
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
        for after in 0..30 {
            assert_eq!(door.follow(after).await.take().await, after + 1, "{door:?}");
        }
        writer.await.unwrap();
    }
}

#[tokio::test]
async fn a_paused_follower_holds_no_writer_up_and_finds_a_match_among_many_others() {
    let folder = tempdir().unwrap();
    let (_server, address) = serve(folder.path(), &[]);
    let store = Store::open(format!("http://{address}")).await.unwrap();
    let in_folder = Door::Command(folder.path().display().to_string());
    let doors = [in_folder, Door::Http(address), Door::Grpc(address)];
    let mut followers = join_all(doors.iter().map(|door| door.follow(0))).await;
    let padding = "x".repeat(100_000);
    for number in 0..200 {
        let data = format!(r#"{{"text":"{padding}","number":{number}}}"#);
        store.append(NewEvent::new("a", "Noted", data)).await.unwrap();
    }
    for append in [others(10_000), numbered("a", 200).into(), others(5)] {
        store.append(append).await.unwrap();
    }
    for follower in &mut followers {
        for number in 0..=200 {
            assert_eq!(follower.take().await, number);
        }
    }
}

#[tokio::test]
async fn old_fields_stay_forgotten_and_new_ones_are_read_through_every_interface() {
    let (store, served) = in_memory().await;
    let named = |name| {
        NewEvent::new("a", "Named", json!({ "name": name }).to_string()).personal("/name", "ann")
    };
    store.append(named("Ann Old")).await.unwrap();
    let forget = Request::new("POST /v1/forget", r#"{"subject":"ann"}"#);
    forget.send(served.address).await.outcome().unwrap();
    store.append(named("Ann New")).await.unwrap();
    for door in Door::all(served.address) {
        let text = door.read("a").await;
        let is_right = text.contains("$forgotten") && text.contains("Ann New");
        assert!(is_right && !text.contains("Ann Old"), "{door:?}: {text}");
    }
}

#[tokio::test]
async fn a_full_disk_is_an_error_and_every_acknowledged_event_is_there_afterwards() {
    const FULL: &[&str] = &["--fsize=400000"];
    let large = |number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        let text = String::from_iter((0..50_000).map(|_| random.alphanumeric()));
        let data = json!({ "number": number, "text": text }).to_string();
        NewEvent { data: data.into(), ..numbered("a", number) }
    };
    for index in 0..3 {
        let (folder, mut acknowledged) = (tempdir().unwrap(), 0);
        if index == 0 {
            let mut append = annal(folder.path(), FULL);
            append.args(["append", "a", "Noted", "-"]);
            while run(&mut append, large(acknowledged).data.as_bytes()).is_ok() {
                acknowledged += 1;
            }
        } else {
            let (_server, address) = serve(folder.path(), FULL);
            while Door::all(address)[index].append(large(acknowledged), None).await.is_ok() {
                acknowledged += 1;
            }
        }
        assert!(acknowledged > 0, "the disk was full from the start");
        let door = Door::Command(folder.path().display().to_string());
        door.append(large(acknowledged), Some(acknowledged)).await.unwrap();
        assert_eq!(numbers_in(&door.read("a").await), Vec::from_iter(0..=acknowledged));
        run(annal(folder.path(), &[]).arg("verify"), b"").unwrap();
    }
}

#[tokio::test]
async fn a_long_append_is_one_append_after_an_export_and_an_import() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let store = Store::open(from.path()).await.unwrap();
    for count in [1000, 1001, 70_000] {
        store.append(others(count)).await.unwrap();
    }
    let export = run(annal(from.path(), &[]).arg("export"), b"").unwrap();
    run(annal(to.path(), &[]).args(["import", "-"]), export.as_bytes()).unwrap();
    let copy = Store::open(to.path()).await.unwrap();
    let copied = copy.read(Query::all()).collect().await.unwrap();
    assert!(copied == store.read(Query::all()).collect().await.unwrap());
}

#[tokio::test]
async fn a_groups_lag_reaches_nothing_past_events_that_do_not_match() {
    let (store, served) = in_memory().await;
    let ask = async |line: &str, body: Value| -> Value {
        let answer = Request::new(line, body.to_string()).send(served.address).await;
        serde_json::from_str(&answer.outcome().unwrap()).unwrap_or_default()
    };
    ask("PUT /v1/groups/g", json!({ "query": [{ "types": ["Noted"] }], "from": "start" })).await;
    for append in [others(10_000), numbered("a", 1).into(), others(5)] {
        store.append(append).await.unwrap();
    }
    let delivery = ask("POST /v1/groups/g/receive", json!({})).await["deliveries"][0].take();
    assert_eq!(delivery["event"]["position"], 10_001);
    ask("POST /v1/groups/g/ack", json!({ "ids": [delivery["id"]] })).await;
    let caught_up = async {
        while ask("GET /v1/consumers/g", json!({})).await["lag"] != 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, caught_up).await.unwrap();
}
