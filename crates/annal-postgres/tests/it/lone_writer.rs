//! A writer that has been alone for a while, and so sends single events by a shorter statement.

use annal_core::{Conflict, Error};
use annal_test_servers::{Caught, Proxy, deliver};

use super::*;

/// A store whose stream `a` holds all of its 310 events.
async fn settled_in(url: &str) -> Postgres {
    let store = open(url).await;
    let events = vec![NewEvent::new("a", "Filled", "{}"); 300];
    store.append(Append { events, ..Append::default() }).await.unwrap();
    for _ in 0..10 {
        add(&store, "a").await;
    }
    store
}

#[tokio::test]
async fn its_events_are_durable_indexed_and_never_older_than_the_head() {
    let server = Server::start_with(&["synchronous_commit = off"]);
    let store = settled_in(&server.url()).await;
    server
        .sql("CREATE TABLE commits (setting text, is_short boolean); GRANT ALL ON commits TO app");
    let note = "INSERT INTO commits
        SELECT current_setting('synchronous_commit'), query LIKE 'WITH%'
        FROM pg_stat_activity WHERE pid = pg_backend_pid()";
    at_commit(&server, "a", note);
    let future = 4_000_000_000_000_000_i64;
    server.sql(&format!(
        "UPDATE annal.log SET recorded_at = {future}, checksum = checksum # recorded_at # {future}
        WHERE position = 310"
    ));

    let event = NewEvent::new("a", "Tagged", r#"{"n":1}"#).tag("red");
    let receipt = store.append(Append::from(event).expect("a", 310)).await.unwrap();
    assert_eq!((receipt.position, receipt.version("a")), (311, Some(311)));
    assert_eq!(receipt.recorded_at.micros(), future);
    assert_eq!(server.sql("TABLE commits"), "on|t");
    let other = open(&server.url()).await;
    let page = other.read(&Read::new(Query::tag("red"))).await.unwrap();
    assert_eq!(page.events.last().unwrap().checkpoint(), receipt.checkpoint());
    other.append(noted("a").expect("a", 311)).await.unwrap();
    assert_eq!(other.verify().await.unwrap().damage.len(), 0);
}

#[tokio::test]
async fn it_notices_another_writer_and_another_history() {
    for rewinds in [false, true] {
        let server = Server::start();
        let store = settled_in(&server.url()).await;
        if rewinds {
            server.sql("DELETE FROM annal.log WHERE position = 310");
            server.sql("DELETE FROM annal.terms WHERE last = 310");
        }
        add(&open(&server.url()).await, if rewinds { "b" } else { "a" }).await;
        let answer = store.append(noted("a").expect("a", 310)).await;
        let Err(Error::Conflict(Conflict::Version { actual, .. })) = answer else {
            panic!("{answer:?}")
        };
        assert_eq!(actual, if rewinds { 309 } else { 311 });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_waits_for_a_writer_that_is_slow_to_commit() {
    let server = Server::start();
    let (store, other) = (settled_in(&server.url()).await, open(&server.url()).await);
    at_commit(&server, "slow", "PERFORM pg_sleep(1)");
    let slow = tokio::spawn(async move { add(&other, "slow").await });
    until(&server, "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").await;
    assert_eq!((add(&store, "a").await.position, slow.await.unwrap().position), (312, 311));
}

#[tokio::test]
async fn an_event_is_stored_once_whether_its_request_or_its_answer_was_lost() {
    for arrives_late in [false, true] {
        let server = Server::start();
        let proxy = Proxy::start(&server).await;
        let store = settled_in(&proxy.url()).await;
        let caught = proxy.catch("Noted");
        let spoil = async {
            let Caught { mut server, message, .. } = caught.await.unwrap();
            if !arrives_late {
                deliver(&mut server, &message).await;
            }
            (server, message)
        };
        let (answer, (mut session, message)) = tokio::join!(store.append(noted("a")), spoil);
        assert_eq!(answer.unwrap().position, 311);
        assert!(deliver(&mut session, &message).await.contains("SELECT 1"));
        assert_eq!(store.head().await.unwrap().position, 311);
    }
}
