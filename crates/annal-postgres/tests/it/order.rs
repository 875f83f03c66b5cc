//! Subscribers neither skip nor stall, whatever else the database does.

use std::{process::Command, sync::Arc};

use annal_core::{CellGuard, CellWrite, Durability::Durable, Error, limits};

use super::*;

const START: Checkpoint = Checkpoint::START;

#[tokio::test]
async fn a_large_event_with_the_longest_name_reaches_another_process() {
    let server = Server::start();
    let (writer, reader) = (open(&server.url()).await, open(&server.url()).await);
    let name: String =
        std::iter::repeat_with(fastrand::alphanumeric).take(limits::NAME_BYTES).collect();
    let event = NewEvent::new(&name, "Noted", format!("\"{}\"", name.repeat(20)));
    let (delivered, stored) =
        tokio::join!(deliveries(&reader, START, 1), writer.append(event.into()));
    assert_eq!((delivered, stored.unwrap().position), (vec![name], 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_that_is_slow_to_commit_is_not_passed_by_a_later_one() {
    let server = Server::start();
    let (slow, quick, reader) =
        (open(&server.url()).await, open(&server.url()).await, open(&server.url()).await);
    at_commit(&server, "slow", "PERFORM pg_advisory_xact_lock(1)");
    let brake = session(&server.url()).await;
    brake.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();

    let slow = tokio::spawn(async move { add(&slow, "slow").await });
    until(&server, "SELECT count(*) = 1 FROM pg_locks WHERE NOT granted").await;
    let quick = tokio::spawn(async move { add(&quick, "quick").await });
    until(&server, "SELECT count(*) = 2 FROM pg_locks WHERE NOT granted").await;
    assert_eq!(reader.read(&Read::new(Query::all())).await.unwrap().through, START);

    drop(brake);
    assert_eq!(deliveries(&reader, START, 2).await, ["slow", "quick"]);
    assert_eq!((slow.await.unwrap().position, quick.await.unwrap().position), (1, 2));
}

#[tokio::test]
async fn an_append_that_rolls_back_at_the_tail_leaves_no_gap() {
    let server = Server::start();
    let store = open(&server.url()).await;
    let seen = add(&store, "first").await;
    at_commit(&server, "doomed", "RAISE disk_full");
    let error = store.append(noted("doomed")).await.unwrap_err();
    std::assert_matches!(error, Error::Unavailable { outcome_unknown: false, .. });

    let restarted = open(&server.url()).await;
    assert_eq!(add(&store, "second").await.position, 2);
    assert_eq!(deliveries(&restarted, seen, 1).await, ["second"]);
}

#[tokio::test]
async fn an_unrelated_open_transaction_delays_nothing() {
    let server = Server::start();
    let (writer, reader) = (open(&server.url()).await, open(&server.url()).await);
    let other = session(&server.url()).await;
    let hold =
        "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE other (); SELECT * FROM annal.events";
    other.batch_execute(hold).await.unwrap();
    add(&writer, "a").await;
    assert_eq!(deliveries(&reader, START, 1).await, ["a"]);
}

#[tokio::test]
async fn order_and_checkpoints_survive_a_dump_into_a_fresh_server() {
    let (old, new) = (Server::start(), Server::start());
    let store = open(&old.url()).await;
    let seen = add(&store, "a").await;
    store.append(noted("b").key("once")).await.unwrap();
    let cell = || vec![CellWrite::set("checkpoint", "1", CellGuard::Any)];
    let revision = store.cells().write(Durable, cell()).await.unwrap();

    let dump = tempfile::NamedTempFile::new().unwrap();
    for (program, arguments) in
        [("pg_dump", [&old.url(), "-Fc", "-f"]), ("pg_restore", [&new.url(), "-1", "--"])]
    {
        let mut command = Command::new(Server::program(program));
        assert!(command.arg("-d").args(arguments).arg(dump.path()).status().unwrap().success());
    }
    let store = open(&new.url()).await;
    assert!(store.append(noted("b").key("once")).await.unwrap().duplicate);
    add(&store, "c").await;
    assert_eq!(deliveries(&store, seen, 2).await, ["b", "c"]);
    assert!(store.cells().write(Durable, cell()).await.unwrap() > revision);
    assert!(store.verify().await.unwrap().damage.is_empty());
}

#[tokio::test]
async fn a_query_of_several_common_terms_finds_just_its_events_in_both_directions() {
    let server = Server::start();
    let (store, mut random) = (open(&server.url()).await, fastrand::Rng::with_seed(3));
    let mut events = Vec::new();
    while events.len() < 30_000 {
        let count = if random.u8(..10) == 0 { random.usize(1..900) } else { 1 };
        let batch = Vec::from_iter((0..count).map(|_| {
            let event = NewEvent::new("a", *random.choice(&["X", "Y", "Z"]).unwrap(), "{}");
            let odds = [("most", 2), ("some", 30), ("few", 1500)].into_iter();
            odds.filter(|(_, odds)| random.u32(..odds) == 0).fold(event, |it, (tag, _)| it.tag(tag))
        }));
        events.extend(batch.clone());
        store.append(Append::new(batch)).await.unwrap();
    }
    let queries = [
        Query::tag("most").tag("few").into(),
        Query::tag("most").tag("absent").into(),
        Query::tag("most").types(["X", "Y"]).into(),
        Query::tag("most").tag("some").types(["Z"]).or(Query::tag("few")),
        Query::stream("a").tag("few").or(Query::types(["X"]).tag("some")),
    ];
    for (query, backwards) in queries.iter().flat_map(|query| [(query, false), (query, true)]) {
        let (after, before) = (random.u64(..500), 30_000 - random.u64(..500));
        let matching = (1..).zip(&events).filter(|(_, event)| query.matches(event));
        let mut expected = Vec::from_iter(matching.map(|(position, _)| position));
        expected.retain(|&position| after < position && position < before);
        if backwards {
            expected.reverse();
        }
        for limit in [3, u64::MAX] {
            let mut read = Read { after, before, backwards, limit, ..Read::new(query.clone()) };
            let mut found = Vec::new();
            loop {
                let page = store.read(&read).await.unwrap();
                found.extend(page.events.iter().map(|event| event.position()));
                read.advance(&page);
                if !page.more || read.limit == 0 {
                    break;
                }
            }
            assert_eq!(found, expected[..expected.len().min(limit as usize)], "{query:?}");
        }
    }
}

#[tokio::test]
async fn pages_rise_whatever_the_order_of_the_rows_on_disk() {
    let server = Server::start();
    let store = open(&server.url()).await;
    store.append_chain((0..300).map(|n| noted(&format!("a-{}", n % 3))).collect()).await;
    server.sql(
        "CREATE INDEX shuffled ON annal.log (checksum); CLUSTER annal.log USING shuffled;
         CREATE INDEX reversed ON annal.terms (last DESC); CLUSTER annal.terms USING reversed; ANALYZE",
    );
    assert_ne!(server.sql("SELECT position FROM annal.log LIMIT 3"), "1\n2\n3");
    assert_eq!(deliveries(&store, START, 300).await.len(), 300);
    let page = store.read(&Read::new(Query::stream("a-1").or(Query::stream("a-2")))).await.unwrap();
    assert!(page.events.iter().map(|it| it.position()).eq((1..=300).filter(|at| at % 3 != 1)));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_arrives_with_no_notification_and_after_a_restart() {
    let mut server = Server::start();
    let silent = open(&format!("{}?notifications=off", server.url())).await;
    let reader = Arc::new(open(&server.url()).await);
    let subscriber = tokio::spawn(async move { deliveries(&reader, START, 2).await });
    until(&server, "SELECT count(*) > 0 FROM pg_stat_activity WHERE query LIKE 'SELECT head%'")
        .await;
    add(&silent, "before").await;
    server.stop();
    server.resume();
    add(&silent, "after").await;
    assert_eq!(subscriber.await.unwrap(), ["before", "after"]);
}

#[tokio::test]
async fn a_commit_is_announced_to_listeners() {
    let server = Server::start();
    let store = open(&server.url()).await;
    let (listener, mut driver) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    let heard =
        tokio::spawn(async move { std::future::poll_fn(|it| driver.poll_message(it)).await });
    listener.batch_execute("LISTEN annal").await.unwrap();
    add(&store, "a").await;
    std::assert_matches!(
        heard.await.unwrap(),
        Some(Ok(tokio_postgres::AsyncMessage::Notification(_)))
    );
}
