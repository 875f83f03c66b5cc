//! Several writers on one log, and writers whose connections fail.

use std::sync::Arc;

use annal_core::{
    Conflict, Error, Expected,
    conformance::{Model, Workload},
};
use annal_test_servers::{Caught, Proxy, deliver};
use tokio::task::JoinSet;

use super::*;

#[tokio::test]
async fn writers_that_take_turns_agree_with_the_model_whatever_each_remembers() {
    let server = Server::start();
    let stores = [open(&server.url()).await, open(&server.url()).await];
    let (mut model, mut workload) = (Model::default(), Workload::new(11));
    for (turn, steps) in [20, 1, 1, 30, 2, 15, 25, 1, 3, 20].into_iter().enumerate() {
        model.check_steps(&stores[turn % 2], &mut workload, steps).await;
    }
    assert!(stores[0].verify().await.unwrap().damage.is_empty());
}

#[tokio::test]
async fn chains_that_are_committed_as_one_group_agree_with_the_model() {
    let server = Server::start();
    let store = open(&server.url()).await;
    let (mut model, mut workload) = (Model::default(), Workload::new(12));
    for _ in 0..25 {
        // On one thread, they are all queued in this order before the writer runs.
        let chains: Vec<_> = (0..12).map(|_| workload.chain(&model)).collect();
        let sent = chains.iter().map(|chain| store.append_chain(chain.clone()));
        for (chain, answers) in chains.iter().zip(futures_util::future::join_all(sent).await) {
            model.check_chain(chain, &answers);
        }
    }
    model.check_reads(&store, &mut workload, 30).await;
    let commits = server.sql("SELECT count(DISTINCT xmin::text) FROM annal.log");
    // A crowd goes as one group, or as two halves.
    assert!(commits.parse::<u32>().unwrap() <= 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn four_writers_that_fight_over_a_stream_a_tag_and_keys_all_get_on() {
    let server = Server::start();
    let mut tasks = JoinSet::new();
    for _ in 0..4 {
        let store = Arc::new(open(&server.url()).await);
        for _ in 0..3 {
            let store = store.clone();
            tasks.spawn(async move {
                for round in 0..15 {
                    add(&store, "hot").await;
                    store.append(noted("keyed").key(round.to_string())).await.unwrap();
                    let seat = format!("seat:{round}");
                    let claim = Append::from(NewEvent::new("seats", "Taken", "{}").tag(&seat));
                    let answer = store.append(claim.unless(Query::tag(seat), 0)).await;
                    std::assert_matches!(
                        answer,
                        Ok(_) | Err(Error::Conflict(Conflict::Query { .. }))
                    );
                }
            });
        }
    }
    tasks.join_all().await;
    let counts = "SELECT stream, count(*), max(version) FROM annal.log GROUP BY 1 ORDER BY 1";
    assert_eq!(server.sql(counts), "hot|180|180\nkeyed|15|15\nseats|15|15");
    assert!(open(&server.url()).await.verify().await.unwrap().damage.is_empty());
}

#[tokio::test]
async fn an_append_whose_answer_is_lost_gets_its_receipt_and_is_stored_once() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let (store, other) = (open(&proxy.url()).await, open(&server.url()).await);
    let first = add(&other, "other").await;
    let caught = proxy.catch("Noted");
    let spoil = async {
        let mut caught = caught.await.unwrap();
        assert!(deliver(&mut caught.server, &caught.message).await.contains("applied"));
        add(&other, "a").await;
    };
    let (answers, ()) =
        tokio::join!(store.append_chain(vec![Append::default(), noted("a")]), spoil);
    let [Ok(checked), Ok(stored)] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!((checked.checkpoint(), stored.position, stored.version("a")), (first, 2, Some(1)));
    assert_eq!(deliveries(&store, stored.checkpoint(), 1).await, ["a"]);
    assert_eq!(store.head().await.unwrap().position, 3);
}

#[tokio::test]
async fn an_append_that_gets_anothers_answer_is_settled_and_stored_once() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let store = open(&proxy.url()).await;
    let caught = proxy.catch("Noted");
    let spoil = async {
        let mut caught = caught.await.unwrap();
        assert!(deliver(&mut caught.server, &caught.message).await.contains("applied"));
        let stray = b"C\0\0\0\x0aRESET\0Z\0\0\0\x05I";
        tokio::io::AsyncWriteExt::write_all(&mut caught.client, stray).await.unwrap();
        caught
    };
    let (answer, _open) = tokio::join!(store.append(noted("a")), spoil);
    assert_eq!((answer.unwrap().position, store.head().await.unwrap().position), (1, 1));
}

#[tokio::test]
async fn a_follower_listens_on_a_session_of_its_own_and_never_on_a_pooled_one() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let (direct, listened) = (open(&proxy.url()).await, proxy.catch("LISTEN"));
    let patience = std::time::Duration::from_secs(60);
    tokio::select! {
        caught = tokio::time::timeout(patience, listened) => drop(caught.unwrap().unwrap()),
        woken = direct.wait(0) => panic!("{woken:?}"),
    }

    let bouncer = annal_test_servers::Bouncer::start(&server);
    let pooled = open(&bouncer.url()).await;
    let (woken, _) = tokio::join!(pooled.wait(0), add(&direct, "a"));
    woken.unwrap();
    let (client, driver) =
        tokio_postgres::connect(&bouncer.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(driver);
    // The pooler deals its sessions out in turn.
    for _ in 0..12 {
        let channels = client.query_typed("SELECT pg_listening_channels()", &[]).await.unwrap();
        assert_eq!(channels.len(), 0);
    }
}

#[tokio::test]
async fn a_request_that_arrives_after_its_sender_gave_it_up_is_refused() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let store = open(&proxy.url()).await;
    let caught = proxy.catch("Noted");
    let hold = async {
        let Caught { server, message, .. } = caught.await.unwrap();
        (server, message)
    };
    let (answer, (mut late, message)) = tokio::join!(store.append(noted("a").expect("a", 1)), hold);
    std::assert_matches!(answer, Err(Error::Conflict(_)));
    // Now its condition holds.
    add(&store, "a").await;
    assert!(deliver(&mut late, &message).await.contains("has given this request up"));
    assert_eq!(store.head().await.unwrap().position, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outcome_that_cannot_be_learned_is_said_to_be_unknown() {
    let mut server = Server::start();
    let proxy = Proxy::start(&server).await;
    let store = open(&format!("{}?reconnect_timeout=0", proxy.url())).await;
    let caught = proxy.catch("Noted");
    let spoil = async {
        let mut caught = caught.await.unwrap();
        deliver(&mut caught.server, &caught.message).await;
        server.stop();
    };
    let (answer, ()) = tokio::join!(store.append(noted("a").key("once")), spoil);
    std::assert_matches!(answer, Err(Error::Unavailable { outcome_unknown: true, .. }));
    let answer = store.append(noted("b")).await;
    std::assert_matches!(answer, Err(Error::Unavailable { outcome_unknown: false, .. }));

    server.resume();
    let retried = store.append(noted("a").key("once")).await.unwrap();
    assert_eq!((retried.position, retried.duplicate), (1, true));
}

#[tokio::test]
async fn a_writer_that_is_paused_while_it_has_the_turn_loses_it() {
    // This default makes the writer commit in a round trip of its own.
    let server = Server::start_with(&["default_transaction_isolation = 'repeatable read'"]);
    let proxy = Proxy::start(&server).await;
    let (paused, other) = (open(&proxy.url()).await, open(&server.url()).await);
    let caught = proxy.catch("COMMIT\0");
    let overtake = async {
        let Caught { client, server: connection, .. } = caught.await.unwrap();
        assert_eq!(server.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), "1");
        let overtaking = add(&other, "other").await;
        drop((client, connection));
        overtaking
    };
    let (resumed, overtaking) = tokio::join!(add(&paused, "paused"), overtake);
    assert_eq!((overtaking.position, resumed.position), (1, 2));
}

#[tokio::test]
async fn a_writer_that_is_paused_half_way_through_a_request_loses_the_turn() {
    let server = Server::start();
    let proxy = Proxy::start(&server).await;
    let (paused, other) = (open(&proxy.url()).await, open(&server.url()).await);
    // Each of these shows the writer wrong once more, so that it keeps its turn.
    let mut chain = Vec::new();
    for stream in ["a", "b", "c", "d"] {
        add(&other, stream).await;
        add(&other, stream).await;
        chain.push(noted(stream).expect(stream, Expected::Exists).expect(stream, 2));
    }
    let long = format!("\"{}{}\"", "x".repeat(200_000), "the end".repeat(3));
    chain.push(NewEvent::new("long", "Noted", long).into());
    let caught = proxy.catch("the end");
    let overtake = async {
        let _held = caught.await.unwrap();
        let overtaking = tokio::time::timeout(Duration::from_secs(60), add(&other, "other")).await;
        overtaking.expect("the paused writer kept its turn")
    };
    let (resumed, overtaking) = tokio::join!(paused.append_chain(chain), overtake);
    assert_eq!((overtaking.position, resumed[4].as_ref().unwrap().position), (9, 14));
}

#[tokio::test]
async fn a_commit_is_made_durable_and_a_stronger_setting_is_kept() {
    let server = Server::start();
    drop(open(&server.url()).await);
    server.sql("CREATE TABLE settings (setting text); GRANT ALL ON settings TO app");
    at_commit(&server, "a", "INSERT INTO settings VALUES (current_setting('synchronous_commit'))");
    for setting in ["off", "local", "remote_write", "on", "remote_apply"] {
        server.sql(&format!("ALTER DATABASE app SET synchronous_commit = {setting}"));
        add(&open(&server.url()).await, "a").await;
    }
    assert_eq!(server.sql("TABLE settings"), "on\non\non\non\nremote_apply");
}
