//! Events that commit with the application's own rows.

use std::sync::Arc;

use annal::{
    Append, Error, NewEvent, Outbox, Query, Store,
    rusqlite::Connection,
    testkit::{Fault, Faulty},
};

fn placed(order: u32, step: u32) -> NewEvent {
    NewEvent::new(format!("order-{order}"), "Placed", format!("{step}.00")).tag("shop")
}

async fn published(store: &Store) -> Vec<String> {
    let (mut reader, mut found) = (store.read(Query::tag("shop")), Vec::new());
    while let Some(batch) = reader.next().await.unwrap() {
        found
            .extend(batch.iter().map(|it| format!("{} {}", it.stream(), it.data().escape_ascii())));
    }
    found
}

fn faulty() -> (Arc<Faulty>, Store) {
    let log = Arc::new(Faulty::default());
    (log.clone(), Store::on(log))
}

async fn shop() -> (tempfile::TempDir, Connection, Outbox<annal::SqliteOutbox>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.sqlite");
    let sql = Connection::open(&path).unwrap();
    sql.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE orders (id INTEGER)").unwrap();
    (folder, sql, Outbox::sqlite(path).await.unwrap())
}

#[tokio::test]
async fn in_sqlite_a_rollback_publishes_nothing_and_a_commit_outlasts_the_log_being_down() {
    let ((log, store), (_folder, mut sql, outbox)) = (faulty(), shop().await);
    for (order, commits) in [(1, true), (2, false), (3, true)] {
        let transaction = sql.transaction().unwrap();
        transaction.execute("INSERT INTO orders VALUES (?1)", [order]).unwrap();
        outbox.add(&transaction, placed(order, 1)).unwrap();
        if commits {
            transaction.commit().unwrap();
        }
    }
    log.inject([Fault::Unavailable, Fault::LostReply]);
    tokio::select! {
        error = outbox.relay(&store) => panic!("{error}"),
        stored = store.backend().wait(1) => stored.unwrap(),
    }
    outbox.flush(&store).await.unwrap();
    assert_eq!(published(&store).await, ["order-1 1.00", "order-3 1.00"]);
    assert_eq!(sql.query_row("SELECT count(*) FROM annal_outbox", [], |row| row.get(0)), Ok(0));
}

#[tokio::test]
async fn in_sqlite_an_open_transaction_holds_no_committed_event_back() {
    let (store, (folder, mut sql, outbox)) = (Store::open("memory:").await.unwrap(), shop().await);
    let second_relay = Outbox::sqlite(folder.path().join("shop.sqlite")).await.unwrap();
    let transaction = sql.transaction().unwrap();
    (0..600).for_each(|step| outbox.add(&transaction, placed(1, step)).unwrap());
    transaction.commit().unwrap();

    let long = sql.transaction().unwrap();
    outbox.add(&long, placed(1, 600)).unwrap();
    assert_eq!(outbox.flush(&store).await.unwrap(), 600);
    long.commit().unwrap();
    // The first could delete nothing, so this one is like a relay that starts after a kill.
    assert_eq!(second_relay.flush(&store).await.unwrap(), 1);
    assert_eq!(outbox.flush(&store).await.unwrap(), 0);
    assert!(
        published(&store).await.into_iter().eq((0..=600).map(|step| format!("order-1 {step}.00")))
    );
}

#[tokio::test]
async fn a_flush_ends_although_the_application_goes_on_committing() {
    let (store, (_folder, sql, outbox)) = (Store::open("memory:").await.unwrap(), shop().await);
    outbox.add(&sql, placed(1, 1)).unwrap();
    let refill = "CREATE TRIGGER refill AFTER DELETE ON annal_outbox
        BEGIN INSERT INTO annal_outbox (append) VALUES (OLD.append); END";
    sql.execute_batch(refill).unwrap();
    assert_eq!(outbox.flush(&store).await.unwrap(), 1);
}

#[tokio::test]
async fn what_the_log_would_refuse_is_refused_at_once_and_damage_stops_the_relay() {
    let (store, (_folder, sql, outbox)) = (Store::open("memory:").await.unwrap(), shop().await);
    let append = || Append::from(placed(1, 1));
    for wrong in
        [append().expect("a", 0), append().key("k"), NewEvent::new("a", "Broken", "{").into()]
    {
        std::assert_matches!(outbox.add(&sql, wrong), Err(Error::Invalid { .. }));
    }
    (1..=3).for_each(|step| outbox.add(&sql, placed(1, step)).unwrap());
    sql.execute_batch("UPDATE annal_outbox SET append = substr(append, 2) WHERE turn = 2").unwrap();
    assert!(
        outbox.relay(&store).await.to_string().contains("entry 2 of the outbox fails its checksum")
    );
    assert_eq!(published(&store).await, ["order-1 1.00"]);
}

#[tokio::test]
async fn personal_fields_are_never_plain_in_an_outbox_and_an_erasure_reaches_them_there() {
    let (store, (folder, sql, outbox)) = (Store::open("memory:").await.unwrap(), shop().await);
    let named = |subject: &str| {
        NewEvent::new(subject, "Named", r#""Annabel""#).tag("shop").personal("", subject)
    };
    assert!(outbox.add(&sql, named("ann")).unwrap_err().to_string().contains("Outbox::encrypt"));
    for subject in ["ann", "bob"] {
        outbox.add(&sql, outbox.encrypt(&store, named(subject)).await.unwrap()).unwrap();
    }
    for file in std::fs::read_dir(&folder).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("Annabel"));
    }
    let error = outbox.flush(&Store::open("memory:").await.unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("entry 1 of the outbox cannot be published"), "{error}");

    store.forget("ann").await.unwrap();
    assert_eq!(outbox.flush(&store).await.unwrap(), 2);
    assert_eq!(published(&store).await, [r#"ann {\"$forgotten\":true}"#, r#"bob \"Annabel\""#]);
}

#[cfg(feature = "postgres")]
mod in_postgres {
    use annal_test_servers::{Bouncer, Server};

    use super::*;
    use crate::postgres::session;

    #[tokio::test]
    async fn a_rollback_publishes_nothing_and_a_commit_outlasts_the_log_being_down() {
        let (shop, mut log) = (Server::start(), Server::start());
        let store = Store::open(format!("{}?reconnect_timeout=0", log.url())).await.unwrap();
        let (outbox, mut sql) =
            (Outbox::postgres(&shop.url()).await.unwrap(), session(&shop.url()).await);
        sql.batch_execute("CREATE TABLE orders (id integer)").await.unwrap();
        log.stop();
        for (order, commits) in [(1, true), (2, false), (3, true)] {
            let transaction = sql.transaction().await.unwrap();
            transaction
                .batch_execute(&format!("INSERT INTO orders VALUES ({order})"))
                .await
                .unwrap();
            outbox.add(&transaction, placed(order, 1)).await.unwrap();
            if commits {
                transaction.commit().await.unwrap();
            }
        }
        std::assert_matches!(outbox.flush(&store).await, Err(Error::Unavailable { .. }));
        log.resume();
        assert_eq!(outbox.flush(&store).await.unwrap(), 2);
        assert_eq!(published(&store).await, ["order-1 1.00", "order-3 1.00"]);
        assert_eq!(
            shop.sql("SELECT (SELECT count(*) FROM orders), count(*) FROM annal.outbox"),
            "2|0"
        );
    }

    #[tokio::test]
    async fn a_long_transaction_blocks_nobody_and_the_order_is_that_of_the_commits() {
        let shop = Server::start_with(&["default_transaction_isolation = serializable"]);
        let (store, outbox) =
            (Store::open(shop.url()).await.unwrap(), Outbox::postgres(&shop.url()).await.unwrap());
        let (mut slow, quick) = (session(&shop.url()).await, session(&shop.url()).await);
        let long = slow.transaction().await.unwrap();
        outbox.add(&long, placed(1, 3)).await.unwrap();
        outbox.add(&long, placed(1, 4)).await.unwrap();
        outbox.add(&quick, placed(1, 1)).await.unwrap();
        assert_eq!(outbox.flush(&store).await.unwrap(), 1);
        outbox.add(&quick, placed(1, 2)).await.unwrap();
        long.commit().await.unwrap();
        assert_eq!(outbox.flush(&store).await.unwrap(), 3);
        assert!(
            published(&store)
                .await
                .into_iter()
                .eq((1..=4).map(|step| format!("order-1 {step}.00")))
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn three_relays_at_once_publish_each_event_once_and_in_order() {
        let shop = Server::start();
        let bouncer = Bouncer::start(&shop);
        let mut relays = tokio::task::JoinSet::new();
        for _ in 0..3 {
            let (store, outbox) = (
                Store::open(bouncer.url()).await.unwrap(),
                Outbox::postgres(&bouncer.url()).await.unwrap(),
            );
            relays.spawn(async move { outbox.relay(&store).await });
        }
        let (outbox, sql) =
            (Outbox::postgres(&bouncer.url()).await.unwrap(), session(&bouncer.url()).await);
        for step in 0..200 {
            outbox.add(&sql, placed(1, step)).await.unwrap();
        }
        let store = Store::open(shop.url()).await.unwrap();
        store.backend().wait(199).await.unwrap();
        outbox.flush(&store).await.unwrap();
        assert!(relays.try_join_next().is_none());
        assert!(
            published(&store)
                .await
                .into_iter()
                .eq((0..200).map(|step| format!("order-1 {step}.00")))
        );
    }
}
