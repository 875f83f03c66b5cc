//! Keyed views' rows.

use annal_core::{
    Checkpoint, Mark,
    conformance::check_row_sink,
    sink::{Compare, RowSink, Selection, Sink},
};
use annal_postgres::PostgresSink;
use serde_json::json;

use super::*;

#[tokio::test]
async fn it_keeps_the_sinks_contract_directly_and_through_pgbouncer() {
    let server = Server::start();
    let bouncer = Bouncer::start(&server);
    for url in [server.url(), format!("{}?schema=pooled", bouncer.url())] {
        check_row_sink(&PostgresSink::open(&url).await.unwrap()).await;
    }
}

#[tokio::test]
async fn any_text_is_indexed_and_filtered_in_byte_order() {
    let server = Server::start();
    let sink = PostgresSink::open(&server.url()).await.unwrap();
    let claim = sink.claim("texts", "", 1).await.unwrap();
    sink.promote(&claim).await.unwrap();
    sink.index(&claim, &["it"]).await.unwrap();
    let long: String = std::iter::repeat_with(fastrand::lowercase).take(9000).collect();
    let (first, second) = (format!("z{long}a"), format!("z{long}b"));
    let sorted = ["", "\0", "\0a", "\u{1}", "'", "B", "\\u0000", "a", &first, &second, "é"];
    let row = |(index, text)| (format!("{index:02}\0"), Some(json!({ "it": text }).to_string()));
    let rows = sorted.iter().enumerate().map(row).collect();
    sink.commit(&claim, rows, Checkpoint { position: 1, mark: Mark(1) }).await.unwrap();
    for (index, text) in sorted.into_iter().enumerate() {
        for (compare, count) in
            [(Compare::Less, index), (Compare::Equal, 1), (Compare::AtMost, index + 1)]
        {
            let found = sink.select("texts", &Selection::all().filter("it", compare, text)).await;
            assert_eq!(found.unwrap().unwrap().rows.len(), count, "{compare:?} text {index}");
        }
    }
}
