//! Keyed views and hand-written commands in Redis.

use annal::{Error, Problem, Projection, sink::Sink};
use annal_connect::redis::{Cmd, RedisSink, RedisView};
use annal_core::conformance::check_row_sink;
use annal_test_servers::{Redis, unused_address};

use super::*;

async fn started() -> (Redis, RedisSink) {
    let server = Redis::start("--rdbcompression no");
    let sink = RedisSink::open(&server.url(), "shop").await.unwrap();
    (server, sink)
}

fn live_prefix(server: &Redis, name: &str) -> String {
    format!("shop:{name}:{}", server.send(&format!("HGET shop:{name} live")))
}

/// Counts each item's units. It has commands that cannot work for 13 units and for 14.
async fn counts_in(sink: &RedisSink) -> (Store, RedisView) {
    let store = Store::open("memory:").await.unwrap();
    let handler = |event, stored: Event<'_>| {
        let item = stored.stream();
        Ok(match event {
            ItemEvent::Received { units: 13, .. } => vec![Cmd::incr(item, 13), Cmd::lpush(item, 1)],
            ItemEvent::Received { units: 14, .. } => vec![Cmd::del(&[item, "another"])],
            ItemEvent::Received { units, .. } => vec![Cmd::incr(item, units)],
            ItemEvent::Reserved { by } => vec![Cmd::set("holder", by.known().map_or("", |it| it))],
            ItemEvent::Discontinued {} => vec![Cmd::pexpire(item, 1)],
        })
    };
    let counts = sink.project(&store, Projection::new("counts", Query::category("item")), handler);
    let counts = counts.await.unwrap().timeout(PATIENCE);
    (store, counts)
}

async fn count(counts: &RedisView, item: &str) -> Option<i64> {
    counts.query(&Cmd::get(item)).await.unwrap()
}

#[tokio::test]
async fn it_keeps_the_sink_contract() {
    let (_server, sink) = started().await;
    check_row_sink(&sink).await;
    a_query_sees_the_write_whose_position_it_carries(sink).await;
}

#[tokio::test]
async fn a_rebuild_is_unseen_and_leaves_no_keys_behind() {
    let (server, sink) = started().await;
    server.send("SET shop:stock-take:1 theirs");
    a_long_list_is_of_one_instant_through_writes_and_a_rebuild(sink).await;
    assert_eq!(server.send("KEYS shop:stock:*").lines().count(), 2);
    assert_eq!(server.send("GET shop:stock-take:1"), "theirs");
}

#[tokio::test]
async fn an_erasure_reaches_views_and_commands() {
    let (server, sink) = started().await;
    let is_kept = |name: &str| server.send("SAVE") == "OK" && holds(server.folder(), name);
    what_is_forgotten_leaves_the_server(sink.clone(), is_kept).await;

    let (store, counts) = counts_in(&sink).await;
    counts.wait_for(append(&store, reserved("item-1", "Ottoline")).await).await.unwrap();
    assert!(is_kept("Ottoline"));
    store.forget("item-1").await.unwrap();
    assert_eq!(counts.query::<String>(&Cmd::get("holder")).await.unwrap(), "");
    assert!(!is_kept("Ottoline"));
}

#[tokio::test]
async fn a_view_that_loses_any_part_is_built_again() {
    let server = Redis::start("");
    for wipe in ["FLUSHALL", "DEL shop:stock", "DEL @:rows", "DEL @:keys", "HDEL @:rows item-2"] {
        server.send("FLUSHALL");
        let sink = RedisSink::open(&server.url(), "shop").await.unwrap();
        let wipe = || _ = server.send(&wipe.replace('@', &live_prefix(&server, "stock")));
        a_wiped_view_comes_back_with_no_event_or_query(sink, wipe).await;
    }
}

#[tokio::test]
async fn processes_from_before_and_after_a_flush_come_to_take_turns() {
    let (server, earlier) = started().await;
    let (store, stock) = stock_in(earlier).await;
    stock.wait_for(append(&store, received("item-1", 1)).await).await.unwrap();
    // The pause lets the later process find Redis empty.
    store.consumers().pause("stock").await.unwrap();
    // Whatever this answers, it does so only once the order has been taken.
    _ = stock.catch_up().await;
    server.send("FLUSHALL");
    let later = RedisSink::open(&server.url(), "shop").await.unwrap();
    let other = Store::on(store.backend().clone()).view_in::<Stock>(later).await.unwrap();
    store.consumers().resume("stock").await.unwrap();

    // Each claim changes the token in the catalog, and an audit finds that out within a second.
    eventually(async || {
        let before = server.send("HGETALL shop:stock");
        tokio::time::sleep(Duration::from_secs(3)).await;
        before.contains("live") && server.send("HGETALL shop:stock") == before
    })
    .await;
    let position = append(&store, received("item-1", 2)).await;
    for view in [stock, other.timeout(PATIENCE)] {
        assert_eq!(units(&view.at_least(position), "item-1").await, Some(3));
    }
}

#[tokio::test]
async fn a_server_that_restarts_from_an_old_snapshot_shows_no_old_rows() {
    let (mut server, sink) = started().await;
    let (store, stock) = stock_in(sink).await;
    let events = Append::new([received("item-1", 100), reserved("item-1", "Ottoline")]);
    stock.wait_for(append(&store, events).await).await.unwrap();
    server.send("SAVE");
    store.forget("item-1").await.unwrap();
    let stock = stock.at_least(append(&store, received("item-1", -95)).await);
    assert_eq!(units(&stock, "item-1").await, Some(5));

    server.kill();
    server.resume();
    // The first query can meet the connection that was lost.
    let row = match stock.get("item-1").await {
        Err(Error::Unavailable { .. }) => stock.get("item-1").await,
        row => row,
    };
    assert_eq!(row.unwrap(), Some(Stock { units: 5, ..Stock::default() }));
}

#[tokio::test]
async fn a_full_server_takes_nothing_and_is_waited_for() {
    let (server, sink) = started().await;
    let (store, stock) = stock_in(sink.clone()).await;
    stock.wait_for(append(&store, received("item-1", 100)).await).await.unwrap();
    let before = sink.live("stock").await.unwrap();
    server.send("CONFIG SET maxmemory 1");
    let position = append(&store, received("item-1", -95)).await;
    assert!(failure_of(&store, "stock").await.cause.contains("maxmemory"));
    assert_eq!(sink.live("stock").await.unwrap(), before);
    assert_eq!(units(&stock, "item-1").await, Some(100));
    server.send("CONFIG SET maxmemory 0");
    assert_eq!(units(&stock.at_least(position), "item-1").await, Some(5));
}

#[tokio::test]
async fn evicted_keys_are_missed_by_a_query_a_commit_and_an_audit_but_expired_ones_are_not() {
    let (server, sink) = started().await;
    let (store, counts) = counts_in(&sink).await;
    let item = || format!("{}:item-1", live_prefix(&server, "counts"));
    let evict = || assert_eq!(server.send(&format!("DEL {}", item())), "1");
    counts.wait_for(append(&store, received("item-1", 100)).await).await.unwrap();
    evict();
    assert_eq!(count(&counts, "item-1").await, Some(100));
    evict();
    let position = append(&store, received("item-1", -95)).await;
    assert_eq!(count(&counts.at_least(position), "item-1").await, Some(5));
    evict();
    eventually(async || server.send(&format!("GET {}", item())) == "5").await;

    let prefix = live_prefix(&server, "counts");
    append(&store, annal::encode("item-1", &ItemEvent::Discontinued {}).unwrap()).await;
    eventually(async || server.send(&format!("EXISTS {prefix}")) == "0").await;
    assert_eq!(count(&counts, "item-1").await, None);
    assert_eq!(live_prefix(&server, "counts"), prefix);
}

#[tokio::test]
async fn keys_that_expire_do_not_pile_up_in_the_list_of_keys() {
    let (server, sink) = started().await;
    let (store, counts) = counts_in(&sink).await;
    for round in 0..20 {
        let items = (0..500).map(|nth| format!("item-{round}-{nth}"));
        let events = items.flat_map(|item| {
            [received(&item, 1), annal::encode(&item, &ItemEvent::Discontinued {}).unwrap()]
        });
        counts.wait_for(append(&store, Append::new(events)).await).await.unwrap();
    }
    let listed = server.send(&format!("HLEN {}", live_prefix(&server, "counts")));
    assert!(listed.parse::<usize>().unwrap() < 3000, "{listed}");
}

#[tokio::test]
async fn a_command_that_fails_names_its_event_and_leaves_none_of_its_changes() {
    let (_server, sink) = started().await;
    let (store, counts) = counts_in(&sink).await;
    counts.wait_for(append(&store, received("item-1", 1)).await).await.unwrap();
    for (units, cause) in [(13, "WRONGTYPE"), (14, "DEL can have only one key")] {
        let position = append(&store, received("item-1", units)).await;
        let error = counts.wait_for(position).await.unwrap_err().to_string();
        assert!(error.contains(&format!("position {position}: ")), "{error}");
        assert!(error.contains(cause), "{error}");
        store.consumers().skip("counts", Some(position), "it cannot work").await.unwrap();
        assert_eq!(count(&counts.at_least(position), "item-1").await, Some(1));
    }
    let scan = Cmd::new().arg("SSCAN").arg("none").cursor_arg(5).take();
    assert!(counts.query::<i64>(&scan).await.unwrap_err().to_string().contains("cursor_arg"));
    for refused in [Cmd::del("item-1"), Cmd::llen("item-1"), Cmd::new()] {
        std::assert_matches!(counts.query::<i64>(&refused).await, Err(Error::Invalid { .. }));
    }
}

#[tokio::test]
async fn a_newer_format_a_wrong_password_and_an_unknown_certificate_are_refused() {
    let made = rcgen::generate_simple_self_signed([unused_address().ip().to_string()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (pem, secure) = (folder.path().join("pem"), unused_address());
    fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let (pem, port) = (pem.display(), secure.port());
    let server = Redis::start(&format!(
        "--tls-port {port} --tls-cert-file {pem} --tls-key-file {pem} --tls-auth-clients no"
    ));
    let refusal = async |url: String| RedisSink::open(&url, "shop").await.err().unwrap();
    let untrusted = refusal(format!("rediss://{secure}")).await.to_string();
    assert!(untrusted.contains("certificate"), "{untrusted}");
    assert!(refusal(format!("rediss://{secure}/#insecure")).await.to_string().contains("always"));

    let plain = server.address();
    let denied = refusal(format!("redis://app:hunter2@{plain}")).await;
    std::assert_matches!(denied, Error::Invalid { problem: Problem::Denied, .. });
    let malformed = refusal(format!("redis://app:hunter2@{plain}/x")).await;
    assert!(!format!("{denied:?} {malformed:?}").contains("hunter2"));
    assert!(RedisSink::open(&server.url(), "shop*").await.is_err());

    server.send("ACL SETUSER app on >hunter2 ~shop:* +@all -@dangerous");
    let sink = RedisSink::open(&format!("redis://app:hunter2@{plain}"), "shop").await.unwrap();
    check_row_sink(&sink).await;
    server.send("HSET shop:stock format 2");
    assert!(sink.live("stock").await.unwrap_err().to_string().contains("has format 2"));
}
