//! SQL over the log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use annal::{Append, Error, NewEvent, Problem, Store, Timestamp, sql::Sql};
use annal_core::{ManualClock, Memory};

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

async fn answer(query: Sql) -> String {
    let rows = query.run().await.unwrap().collect().await.unwrap();
    let cells = |row: &Vec<_>| row.iter().map(ToString::to_string).collect::<Vec<_>>().join("|");
    rows.iter().map(cells).collect::<Vec<_>>().join(" ")
}

async fn refusal(query: Sql) -> Error {
    async { query.run().await?.collect().await }.await.unwrap_err()
}

/// 240 events, four a minute from 09:00, of which one in eight is Annal's own.
async fn mixed_log() -> Store {
    let start: Timestamp = "2027-03-01T09:00Z".parse().unwrap();
    let clock = Arc::new(ManualClock::new(start));
    let store = Store::on(Arc::new(Memory::with_clock(clock.clone())));
    let streams = ["user-1", "user-v1-54", "users-1", "User-1", "user", "-1", "5", "$own-1"];
    for (number, stream) in (0..240).zip(streams.iter().cycle()) {
        clock.set(start.after(Duration::from_secs(number / 4 * 60)));
        let event =
            NewEvent::new(*stream, format!("T{}", number % 3), format!(r#"{{"n":{number}}}"#));
        let event = event.tag(format!("a:{}", number % 5)).tag(format!("b:{}", number % 7));
        store.backend().append(event.into()).await.unwrap();
    }
    store
}

#[tokio::test]
async fn the_index_never_changes_an_answer() {
    let store = mixed_log().await;
    let conditions = [
        "stream = 'user-1'",
        "stream = 'USER-1' COLLATE NOCASE",
        "stream = 5",
        "stream IN ('user', 5, '', NULL, '$own-1')",
        "stream = 'user' OR type = 'T1'",
        "category = 'user'",
        "category = ''",
        "category IN ('user-v1', 'users')",
        "type IN ('T0', 'T2')",
        "tags MATCH 'a:1' AND tags MATCH 'b:2'",
        "tags MATCH 'a:1' OR tags MATCH 'b:2'",
        "NOT tags MATCH 'a:1'",
        "position BETWEEN 17 AND 90",
        "position > -5 AND position < 40.5",
        "position IN ('7', 9, 0, 9999)",
        "version = 3",
        "version > 2 AND version <= 9",
        "recorded_at >= '2027-03-01 09:20' AND recorded_at < '2027-03-01T10:30+01:00'",
        "recorded_at = '2027-03-01T09:02:00Z'",
        "recorded_at > '2027-03-01T09:5' COLLATE BINARY",
        "recorded_at < 'soon'",
    ];
    for first in conditions {
        for (second, order) in
            ["1", "stream = 'user'", "position > 50"].iter().zip(["", "DESC", ""])
        {
            let ask =
                |test: String| {
                    answer(store.sql(format!(
                        "SELECT position FROM events WHERE {test} ORDER BY 1 {order}"
                    )))
                };
            let both = format!("({first}) AND {second}");
            let unindexed = ask(format!("CASE WHEN {both} THEN 1 END")).await;
            assert!(*second != "1" || !unindexed.is_empty(), "{both}");
            assert_eq!(ask(both.clone()).await, unindexed, "{both}");
        }
    }
}

#[tokio::test]
async fn a_filter_reads_only_its_matches() {
    let store = mixed_log().await;
    for (condition, matches) in [
        ("stream = 'user-1'", 30),
        ("stream = 'user-1' AND version = 4", 1),
        ("category = 'user'", 90),
        ("type = 'T1'", 70),
        ("tags MATCH 'a:0' AND tags MATCH 'b:0'", 6),
        ("position BETWEEN 1 AND 7", 7),
        ("recorded_at = '2027-03-01 10:00+01:00'", 4),
    ] {
        let read = Arc::new(AtomicU64::new(0));
        let counter = read.clone();
        let query = store.sql(format!("SELECT count(*) FROM events WHERE {condition}"));
        let query =
            query.on_progress(move |events| _ = counter.fetch_add(events, Ordering::Relaxed));
        assert_eq!(answer(query).await, matches.to_string(), "{condition}");
        assert_eq!(read.load(Ordering::Relaxed), matches, "{condition}");
    }
}

#[tokio::test]
async fn a_restricted_query_sees_only_its_categories() {
    let store = mixed_log().await;
    let streams =
        |condition| store.sql(format!("SELECT DISTINCT stream FROM events WHERE {condition}"));
    assert_eq!(answer(streams("1").categories(["user"])).await, "user-1 user-v1-54 user");
    for hidden in ["stream = 'users-1'", "category = 'users'", "category = ''", "position = 3"] {
        assert_eq!(answer(streams(hidden).categories(["user"])).await, "");
    }
    assert_eq!(answer(streams("1").categories([""; 0])).await, "");
    assert_eq!(answer(streams("stream = '$own-1'")).await, "");
    assert_eq!(answer(streams("position = 8").with_system()).await, "$own-1");
}

#[tokio::test]
async fn a_query_can_only_read_the_log() {
    let (store, folder) = (mixed_log().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("other.db").display().to_string();
    for query in [
        "DELETE FROM events",
        "CREATE TEMP TABLE t (a)",
        "PRAGMA temp_store",
        "SELECT * FROM pragma_database_list",
        "BEGIN",
        "SELECT 1; SELECT 2",
        "SELECT \"no such column\" FROM events",
        "SELECT ?",
        " -- nothing",
        &format!("ATTACH '{file}' AS other"),
        &format!("VACUUM INTO '{file}'"),
        &format!("SELECT load_extension('{file}')"),
    ] {
        std::assert_matches!(refusal(store.sql(query)).await, Error::Invalid { .. });
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let tags = "SELECT count(DISTINCT value) FROM events, json_each(tags)";
    assert_eq!(answer(store.sql(tags)).await, "12");
}

#[tokio::test]
async fn a_query_stops_at_its_memory_limit_wherever_the_memory_goes() {
    let store = Store::open("memory:").await.unwrap();
    let data = format!("\"{}\"", "x".repeat(1 << 20));
    store.append(NewEvent::new("a", "Big", &*data)).await.unwrap();
    let limited = |query: &str| store.sql(query).memory_limit(16 << 20);
    let many = |part: &str, between: &str| [part; 32].join(between);
    for query in [
        format!(
            "{ENDLESS} SELECT group_concat(printf('%999d', i)) FROM (SELECT i FROM n LIMIT 50000)"
        ),
        format!("SELECT {}", many("randomblob(1000000)", ", ")),
        format!("SELECT {}", many("zeroblob(1000000)", ", ")),
        format!("SELECT count(*) FROM {}", many("events", ", ")),
        "SELECT * FROM events WHERE stream = zeroblob(20000000)".to_owned(),
        "SELECT zeroblob(20000000) MATCH 'a'".to_owned(),
    ] {
        let error = refusal(limited(&query)).await;
        assert!(error.to_string().contains("limit of 16777216 bytes"), "{query}: {error}");
    }
    // What is given back can be used again, and a large sort goes to a file.
    let reused = format!(
        "{ENDLESS} SELECT sum(length(randomblob(i))) FROM (SELECT 100000 + i % 2 AS i FROM n LIMIT 400)"
    );
    assert_eq!(answer(limited(&reused)).await, "40000200");
    let sorted = format!(
        "{ENDLESS} SELECT count(*) FROM (SELECT 1 FROM (SELECT i FROM n LIMIT 1000) GROUP BY printf('%100000d', i))"
    );
    assert_eq!(answer(limited(&sorted).memory_limit(80 << 20)).await, "1000");
}

#[test]
fn a_query_stops_at_its_time_limit_and_when_it_is_dropped() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        let store = Store::open("memory:").await.unwrap();
        let count = || store.sql(format!("{ENDLESS} SELECT count(*) FROM n"));
        let error = refusal(count().time_limit(Duration::from_millis(20))).await;
        std::assert_matches!(error, Error::Invalid { problem: Problem::TooLarge, .. });
        drop(count().run().await.unwrap());
        let mut rows = store.sql(format!("{ENDLESS} SELECT i FROM n")).run().await.unwrap();
        assert!(rows.next().await.unwrap().is_some());
    });
    // This waits for the queries' threads, so it returns only if they have stopped.
    drop(runtime);
}

#[tokio::test]
async fn one_query_finds_the_accounts_charged_a_fee_twice_and_an_event_mends_each() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let entry = |account: u32, kind: &'static str, cents: i64, day: u32| {
        let rule = if kind == "FeeCharged" { r#","rule":"OD-2""# } else { "" };
        NewEvent::new(format!("account-{account}"), kind, format!(r#"{{"cents":{cents}{rule}}}"#))
            .occurred_at(format!("2027-03-{day:02}").parse().unwrap())
    };
    for account in 1..=50 {
        let mut events = vec![
            entry(account, "Deposited", 50_000, 1),
            entry(account, "Deposited", 120_000, 2),
            entry(account, "Withdrawn", -30_000, 3),
            entry(account, "FeeCharged", -1_500, 4),
        ];
        match account {
            7 | 31 => events.push(entry(account, "FeeCharged", -1_500, 5)),
            12 => events.push(entry(account, "FeeCharged", -1_500, 30)),
            _ => {}
        }
        store.append(Append::new(events)).await.unwrap();
    }
    let twice = "
        SELECT substr(stream, 9) FROM (
            SELECT stream, julianday(occurred_at)
                - lag(julianday(occurred_at)) OVER (PARTITION BY stream ORDER BY occurred_at) AS days
            FROM events WHERE type = 'FeeCharged' AND data ->> 'rule' = 'OD-2'
        ) WHERE days <= 7";
    let accounts = answer(store.sql(twice)).await;
    assert_eq!(accounts, "31 7");
    for account in accounts.split(' ') {
        store.append(entry(account.parse().unwrap(), "FeeRefunded", 1_500, 31)).await.unwrap();
    }
    let balances = "
        SELECT cents, count(*) FROM (SELECT sum(data ->> 'cents') AS cents FROM events GROUP BY stream)
        GROUP BY cents";
    assert_eq!(answer(store.sql(balances)).await, "137000|1 138500|49");
    let newest =
        "SELECT type FROM events WHERE stream = 'account-7' ORDER BY position DESC LIMIT 1";
    assert_eq!(answer(store.sql(newest)).await, "FeeRefunded");
}
