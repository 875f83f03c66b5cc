//! Keyed views in OpenSearch. It is slow to start, so one server does for all of them.

use annal::{Error, sink::Sink};
use annal_connect::search::SearchSink;
use annal_core::conformance::check_row_sink;
use annal_test_servers::{OpenSearch, unused_address};
use serde_json::json;

use super::*;

#[tokio::test]
async fn it_keeps_the_sink_contract_and_outlasts_wipes_and_refusals() {
    let server = OpenSearch::start();
    let sink = async |namespace| SearchSink::open(&server.url(), namespace).await.unwrap();
    let indexes = |namespace| server.send(&format!("GET /_cat/indices/{namespace}.*?h=i"), "");
    check_row_sink(&sink("contract").await).await;
    a_query_sees_the_write_whose_position_it_carries(sink("reads").await).await;
    a_long_list_is_of_one_instant_through_writes_and_a_rebuild(sink("lists").await).await;
    assert_eq!(indexes("lists").lines().count(), 1);
    assert!(server.send("GET /lists.stock/_count", "").contains(r#""count":4500,"#));
    let is_kept = |name: &str| holds(&server.data(), name);
    what_is_forgotten_leaves_the_server(sink("erasure").await, is_kept).await;

    for (namespace, path) in [("whole", ""), ("one", "/_doc/item-2"), ("state", "/_doc/$state")] {
        let delete = || format!("DELETE /{}{path}", indexes(namespace).trim());
        let refresh = if path.is_empty() { "" } else { "?refresh=true" };
        let wipe = || _ = server.send(&(delete() + refresh), "");
        a_wiped_view_comes_back_with_no_event_or_query(sink(namespace).await, wipe).await;
        assert_eq!(indexes(namespace).lines().count(), 1);
    }
    a_partly_applied_commit_is_unseen_and_then_finished(&server, sink("partly").await).await;
    a_blocked_index_is_waited_for(&server, sink("blocked").await).await;
    erased_rows_are_withheld_until_the_switch(&server, sink("withheld").await).await;
    let sharded = json!({ "index": { "number_of_shards": 3, "number_of_replicas": 0 } });
    a_change_of_fields_brings_a_rebuild(sink("fields").await.settings(sharded)).await;
    assert_eq!(server.send("GET /_cat/indices/fields.*?h=pri,rep", ""), "1 0\n");

    server.send("PUT /contract.rows.live/_doc/$state?refresh=true", r#"{"annal":{"format":2}}"#);
    let newer = sink("contract").await.live("rows").await.unwrap_err();
    assert!(newer.to_string().contains("has format 2"));
}

async fn a_partly_applied_commit_is_unseen_and_then_finished(
    server: &OpenSearch,
    sink: SearchSink,
) {
    let sink = sink.fields(json!({ "units": { "type": "long" } }));
    let claim = sink.claim("stock", "first", 1).await.unwrap();
    sink.promote(&claim).await.unwrap();
    // They take several bulk requests.
    let large = json!({ "units": 1, "note": "n".repeat(1 << 20) }).to_string();
    let mut rows = vec![("unfit".to_owned(), Some(r#"{"units":"a secret"}"#.to_owned()))];
    rows.extend((0..7).map(|nth| (format!("${nth}"), Some(large.clone()))));

    let refusal = sink.commit(&claim, rows.clone(), at(8)).await.unwrap_err().to_string();
    assert!(refusal.contains("field row.units") && !refusal.contains("secret"), "{refusal}");
    let all = async || sink.select("stock", &Selection::all()).await.unwrap().map(|it| it.rows);
    assert_eq!(all().await, Some(Vec::new()));
    server.send("POST /partly.stock/_refresh", "");
    assert!(!server.send("GET /partly.stock/_count", "").contains(r#""count":0,"#));
    assert_eq!(all().await, None);
    std::assert_matches!(sink.load(&claim, vec!["$0".into()]).await, Err(Error::Conflict(_)));

    let lenient = r#"{"properties":{"row.units":{"type":"long","ignore_malformed":true}}}"#;
    server.send("PUT /partly.stock.live/_mapping", lenient);
    let claim = sink.claim("stock", "first", 2).await.unwrap();
    assert_eq!(claim.checkpoint, at(8));
    let (keys, texts): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    assert!(sink.load(&claim, keys).await.unwrap() == texts);
    sink.audit(&claim).await.unwrap();

    let too_large = vec![("large".to_owned(), Some(large.repeat(17)))];
    assert!(sink.commit(&claim, too_large, at(9)).await.unwrap_err().to_string().contains("row"));
    assert_eq!(all().await.unwrap().len(), 8);
}

async fn a_blocked_index_is_waited_for(server: &OpenSearch, sink: SearchSink) {
    let (store, stock) = stock_in(sink).await;
    stock.wait_for(append(&store, received("item-1", 100)).await).await.unwrap();
    server.send("PUT /blocked.stock/_settings", r#"{"index.blocks.write":true}"#);
    let position = append(&store, received("item-1", -95)).await;
    assert!(failure_of(&store, "stock").await.cause.contains("cluster_block_exception"));
    assert_eq!(units(&stock, "item-1").await, Some(100));
    server.send("PUT /blocked.stock/_settings", r#"{"index.blocks.write":false}"#);
    assert_eq!(units(&stock.at_least(position), "item-1").await, Some(5));
}

async fn erased_rows_are_withheld_until_the_switch(server: &OpenSearch, sink: SearchSink) {
    let (store, stock) = stock_in(sink).await;
    append(&store, Append::new([received("item-1", 5), reserved("item-1", "Ottoline")])).await;
    stock.catch_up().await.unwrap();
    let shown = || server.send("GET /withheld.stock/_search?ignore_unavailable=true", "");
    assert!(shown().contains("Ottoline"));
    let blocks = json!({ "settings": { "index.blocks.write": true } });
    let stall = json!({ "index_patterns": ["withheld.*"], "template": blocks });
    server.send("PUT /_index_template/stall", &stall.to_string());
    store.forget("item-1").await.unwrap();
    assert!(failure_of(&store, "stock").await.cause.contains("cluster_block_exception"));
    assert!(!shown().contains("item-1"));
    server.send("DELETE /_index_template/stall", "");
    stock.catch_up().await.unwrap();
    assert!(shown().contains("item-1") && !shown().contains("Ottoline"));
}

async fn a_change_of_fields_brings_a_rebuild(sink: SearchSink) {
    let (store, stock) = stock_in(sink.clone()).await;
    append(&store, Append::new([received("item-1", 3), received("item-2", 8)])).await;
    stock.catch_up().await.unwrap();
    let search = json!({
        "query": { "range": { "row.units": { "gt": 5 } } },
        "aggs": { "units": { "sum": { "field": "row.units" } } },
    });
    assert_eq!(sink.search(&stock, &search).await.unwrap().total, 0);
    stock.shutdown().await;

    let sink = sink.fields(json!({ "units": { "type": "long" } }));
    let stock = store.view_in::<Stock>(sink.clone()).await.unwrap().timeout(PATIENCE);
    stock.catch_up().await.unwrap();
    let found = sink.search(&stock, &search).await.unwrap();
    assert_eq!((found.total, &*found.hits[0].key, found.hits[0].row.units), (1, "item-2", 8));
    assert_eq!(found.aggregations["units"]["value"], 8.0);
    let unknown = sink.search(&stock, &json!({ "query": { "guess": {} } })).await.unwrap_err();
    std::assert_matches!(&unknown, Error::Invalid { message, .. } if message.contains("guess"));
}

#[tokio::test]
async fn no_message_shows_the_password() {
    let nobody = unused_address();
    for url in ["http://app:hunter2@HOST", "ftp://app:hunter2@HOST", "http://HOST/hunter2@HOST"] {
        let url = url.replace("HOST", &nobody.to_string());
        let error = SearchSink::open(&url, "shop").await.err().unwrap();
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_proxy_that_finds_nothing_is_not_taken_for_a_wipe() {
    let listener = tokio::net::TcpListener::bind(unused_address()).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let root = axum::routing::get(async || r#"{"cluster_uuid":"a"}"#);
    tokio::spawn(async { axum::serve(listener, axum::Router::new().route("/", root)).await });
    let error = SearchSink::open(&url, "shop").await.unwrap().live("stock").await.unwrap_err();
    std::assert_matches!(error, Error::Unavailable { .. });
}

#[tokio::test]
async fn a_claim_learns_that_the_cluster_was_replaced() {
    let listener = tokio::net::TcpListener::bind(unused_address()).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (replace, cluster) = tokio::sync::watch::channel(r#"{"cluster_uuid":"old"}"#);
    let root = axum::routing::get(move || std::future::ready(*cluster.borrow()));
    tokio::spawn(async { axum::serve(listener, axum::Router::new().route("/", root)).await });
    let earlier = SearchSink::open(&url, "shop").await.unwrap();
    replace.send_replace(r#"{"cluster_uuid":"new"}"#);
    let later = SearchSink::open(&url, "shop").await.unwrap();
    assert_ne!(earlier.identity(), later.identity());
    // This stand-in answers nothing else, so the claim goes no further.
    earlier.claim("stock", "first", 1).await.unwrap_err();
    assert_eq!(earlier.identity(), later.identity());
}
