//! The primary is killed, and its standby promoted.

use std::collections::{BTreeMap, HashMap};

use annal::{Delivery, Error, NewEvent, Reactor, Start};

use super::*;

const ACCOUNTS: u32 = 12;
const OPENING_CENTS: i64 = 1000;

fn url_of_both(primary: &Server, standby: &Server) -> String {
    format!("postgres://app@{},{}/app", primary.address(), standby.address())
}

/// With no keys and no retries of its own, so that only the store can keep a transfer single.
async fn transfer_for_ever(url: String) {
    let store = Store::open(url).await.unwrap();
    let _balances = store.view::<Balance>().await.unwrap();
    let teller = async |teller: u32| {
        let (accounts, mut random) =
            (store.aggregate::<Account>(), fastrand::Rng::with_seed(teller.into()));
        for number in 0_u64.. {
            let (from, cents) = (random.u32(..ACCOUNTS), random.i64(1..400));
            let to = (from + random.u32(1..ACCOUNTS)) % ACCOUNTS;
            let reference = format!("{}/{teller}/{number}", std::process::id());
            let text = reference.clone();
            let transfer =
                store.decide((accounts.target(from), accounts.target(to)), move |(from, _)| {
                    if from.cents < cents {
                        return Err("the balance does not cover it".into());
                    }
                    Ok((moved(-cents, &text), moved(cents, &text)))
                });
            match transfer.await {
                Ok(done) => println!("said: {reference} {}", done.position),
                Err(Error::Refused(_) | Error::Conflict(_)) => {}
                Err(error) => panic!("{error}"),
            }
        }
    };
    futures_util::future::join_all((0..3).map(teller)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_processes_carry_on_through_a_failover_and_lose_or_double_nothing() {
    if let Some(url) = url_if_child() {
        return transfer_for_ever(url).await;
    }
    let mut primary = Server::start_with(&["synchronous_commit = off"]);
    let standby = primary.start_standby();
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = standby");
    primary.sql("SELECT pg_reload_conf()");
    let state = "SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'";
    eventually("it is synchronous", async || primary.sql(state) == "sync").await;
    let url = format!("{}?reconnect_timeout=90", url_of_both(&primary, &standby));
    let store = Store::open(&url).await.unwrap();
    for account in 0..ACCOUNTS {
        deposit(&store, account, OPENING_CENTS).await;
    }

    let applications: Vec<_> = (0..3).map(|_| Application::start(&url)).collect();
    let each_does_more = async || {
        let before: Vec<_> = applications.iter().map(|it| it.said().len()).collect();
        let has_more = |(it, before): (&Application, &usize)| it.said().len() >= before + 40;
        eventually("each transfers", async || applications.iter().zip(&before).all(has_more)).await;
    };
    each_does_more().await;
    primary.kill();
    standby.promote();
    each_does_more().await;
    // One of them has the view, and it is this process that must read it.
    let balances = store.view::<Balance>().await.unwrap().timeout(LONG);
    balances.catch_up().await.unwrap();
    let acknowledged: Vec<_> = applications.iter().flat_map(Application::said).collect();
    drop(applications);
    store.append(annal::Append::default()).await.unwrap();

    let (mut replayed, mut positions) = (BTreeMap::<_, i64>::new(), HashMap::<_, Vec<_>>::new());
    let fold = |(): &mut (), event: Moved, stored: Event<'_>| {
        let cents = replayed.entry(stored.stream().to_owned()).or_default();
        *cents += event.cents;
        assert!(*cents >= 0, "{} was overdrawn", stored.stream());
        positions.entry(event.reference).or_default().push(stored.position());
    };
    store.read(Query::all()).fold((), fold).await.unwrap();
    assert_eq!(replayed.values().sum::<i64>(), OPENING_CENTS * i64::from(ACCOUNTS));
    assert!(positions.iter().all(|(reference, at)| reference == "deposit" || at.len() == 2));
    for (reference, position) in acknowledged.iter().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(positions[reference][1].to_string(), position, "{reference}");
    }

    // Its owner is dead now, so it has to move here.
    let (position, _) = deposit(&store, 0, 1).await;
    *replayed.get_mut("account-0").unwrap() += 1;
    let rows = balances.at_least(position).list(Selection::all()).await.unwrap();
    assert!(rows.into_iter().map(|(key, row)| (key, row.0)).eq(replayed));
    assert!(store.verify().await.unwrap().damage.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn caches_and_consumers_notice_the_tail_that_an_asynchronous_standby_lost() {
    let mut primary = Server::start();
    let mut standby = primary.start_standby();
    let url = url_of_both(&primary, &standby);
    let (store, other) = (Store::open(&url).await.unwrap(), Store::open(&url).await.unwrap());
    // In a database of its own, so that its rows outlast the events.
    let balances =
        store.view_in::<Balance>(annal::SqliteSink::memory().await.unwrap()).await.unwrap();
    let mailer = Reactor::new("mailer", Query::category("account"), Start::Beginning);
    let mailed = Arc::new(Mutex::new(Vec::new()));
    let outgoing = mailed.clone();
    let mail = move |event: Moved, _: Delivery| {
        outgoing.lock().unwrap().push(event.cents);
        std::future::ready(Ok(()))
    };
    let mailer = mailer.start(&store, mail).await.unwrap();
    deposit(&store, 1, 100).await;
    mailer.catch_up().await.unwrap();
    let sent = primary.sql("SELECT pg_current_wal_flush_lsn()");
    let has_all = format!("SELECT pg_last_wal_replay_lsn() >= '{sent}'");
    eventually("it is up to date", async || standby.sql(&has_all) == "t").await;

    standby.stop();
    for _ in 0..12 {
        deposit(&store, 1, 5).await;
    }
    assert_eq!(balances.timeout(LONG).at_least(13).get("account-1").await.unwrap().unwrap().0, 160);
    mailer.catch_up().await.unwrap();
    primary.kill();
    standby.resume();
    standby.promote();

    // With nothing written since.
    let shows =
        async |cents| matches!(balances.get("account-1").await, Ok(Some(row)) if row.0 == cents);
    eventually("the view is built again", async || shows(100).await).await;
    // The same version and position again, so that only the mark tells the histories apart.
    for _ in 0..12 {
        deposit(&other, 1, 1).await;
    }
    assert_eq!(deposit(&store, 1, 1).await, (14, 113));
    eventually("the view follows the new history", async || shows(113).await).await;

    // Its checkpoint went back with the log, so it skips none of the positions that were used again.
    let new_mails = || mailed.lock().unwrap().iter().filter(|cents| **cents == 1).count();
    eventually("the reactor follows the new history", async || new_mails() >= 13).await;
    assert_eq!(mailed.lock().unwrap().iter().filter(|cents| **cents == 5).count(), 12);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_was_lost_with_the_tail_encrypts_nothing_more() {
    let mut primary = Server::start();
    drop(Store::open(primary.url()).await.unwrap());
    let mut standby = primary.start_standby();
    standby.stop();
    let store = Store::open(url_of_both(&primary, &standby)).await.unwrap();
    let named = || NewEvent::new("a", "Named", r#"{"name":"Annabel"}"#).personal("/name", "ann");
    store.append(named()).await.unwrap();
    primary.kill();
    standby.resume();
    standby.promote();

    assert_eq!(store.append(named()).await.unwrap().position, 1);
    let other = Store::open(standby.url()).await.unwrap();
    let mut reader = other.read(Query::stream("a"));
    let batch = reader.next().await.unwrap().unwrap();
    assert_eq!(batch.last().unwrap().data(), br#"{"name":"Annabel"}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_under_way_in_a_failover_is_not_stored_under_a_lost_key() {
    let mut primary = Server::start();
    drop(Store::open(primary.url()).await.unwrap());
    let mut standby = primary.start_standby();
    standby.stop();
    let url = format!("{}?reconnect_timeout=90", url_of_both(&primary, &standby));
    let store = Store::open(url).await.unwrap();
    let named = || NewEvent::new("a", "Named", r#"{"name":"Annabel"}"#).personal("/name", "ann");
    let blocker = session(&primary.url()).await;
    blocker.batch_execute("BEGIN; LOCK annal.log IN EXCLUSIVE MODE").await.unwrap();
    let writer = store.clone();
    let append = tokio::spawn(async move { writer.append(named()).await });
    let waits = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    eventually("it has its key and is under way", async || primary.sql(waits) == "1").await;
    primary.kill();
    standby.resume();
    standby.promote();

    let error = append.await.unwrap().unwrap_err();
    std::assert_matches!(error, Error::Unavailable { outcome_unknown: false, .. });
    assert_eq!(store.append(named()).await.unwrap().position, 1);
    let events = Store::open(standby.url()).await.unwrap().read(Query::all()).collect().await;
    assert_eq!(events.unwrap()[0].given.data.as_bytes(), br#"{"name":"Annabel"}"#);
}
