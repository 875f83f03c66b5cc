//! The tests that every [`RowSink`] must pass.

use serde_json::{Value, json};

use crate::{
    Checkpoint, Conflict, Error, Mark, Result,
    sink::{Claim, Compare, RowSink, Selection},
};

/// Holds an empty sink to its contract, and panics where it falls short.
pub async fn check_row_sink(sink: &dyn RowSink) {
    rows_commit_with_their_checkpoint(sink).await;
    a_claim_that_is_out_of_date_changes_nothing(sink).await;
    a_switch_is_whole_and_never_goes_back(sink).await;
    selections_compare_like_with_like(sink).await;
}

fn at(position: u64) -> Checkpoint {
    Checkpoint { position, mark: Mark(u64::MAX - position) }
}

async fn commit(
    sink: &dyn RowSink,
    claim: &mut Claim,
    rows: &[(&str, Option<&str>)],
) -> Result<()> {
    let rows = rows.iter().map(|(key, row)| ((*key).to_owned(), row.map(str::to_owned)));
    let next = at(claim.checkpoint.position + 1);
    sink.commit(claim, rows.collect(), next).await?;
    claim.checkpoint = next;
    Ok(())
}

async fn live_claim(sink: &dyn RowSink, projection: &str) -> Claim {
    let claim = sink.claim(projection, "first", u64::MAX).await.unwrap();
    assert_eq!(claim.checkpoint, Checkpoint::START);
    assert_eq!(sink.select(projection, &Selection::all()).await.unwrap(), None);
    assert!(sink.promote(&claim).await.unwrap());
    claim
}

async fn keys(sink: &dyn RowSink, projection: &str, selection: Selection) -> Vec<String> {
    let found = sink.select(projection, &selection).await.unwrap().unwrap();
    found.rows.into_iter().map(|(key, _)| key).collect()
}

#[track_caller]
fn assert_fenced<T: std::fmt::Debug>(answer: Result<T>) {
    std::assert_matches!(answer, Err(Error::Conflict(Conflict::Fenced { .. })));
}

async fn rows_commit_with_their_checkpoint(sink: &dyn RowSink) {
    let mut claim = live_claim(sink, "rows").await;
    let exact = r#"{"z":700.00,"a":12345678901234567890123,"text":"\u0000'é"}"#;
    let rows = ["é", "b'\"", "B", "", "gone"].map(|key| (key, Some(exact)));
    commit(sink, &mut claim, &rows).await.unwrap();
    commit(sink, &mut claim, &[("gone", None), ("never", None)]).await.unwrap();

    let loaded = sink.load(&claim, vec!["gone".into(), "B".into()]).await.unwrap();
    assert_eq!(loaded, [None, Some(exact.to_owned())]);
    assert_eq!(keys(sink, "rows", Selection::all()).await, ["", "B", "b'\"", "é"]);
    assert_eq!(keys(sink, "rows", Selection::all().after("").limit(2)).await, ["B", "b'\""]);
    assert_eq!(keys(sink, "rows", Selection::key("é")).await, ["é"]);
    assert_eq!(sink.live("rows").await.unwrap().unwrap().checkpoint, at(2));
}

async fn a_claim_that_is_out_of_date_changes_nothing(sink: &dyn RowSink) {
    let mut first = live_claim(sink, "fences").await;
    let mut repeated = first.clone();
    commit(sink, &mut first, &[("once", Some("1"))]).await.unwrap();
    assert_fenced(commit(sink, &mut repeated, &[("twice", Some("1"))]).await);

    // A token need not be higher than the last: a restored store's would not be.
    let mut second = sink.claim("fences", "first", 1).await.unwrap();
    assert_eq!((second.generation, second.checkpoint), (first.generation, at(1)));
    assert_fenced(commit(sink, &mut first, &[("stale", Some("1"))]).await);
    assert_fenced(sink.promote(&first).await);
    assert_eq!(keys(sink, "fences", Selection::all()).await, ["once"]);

    sink.discard("fences", second.generation).await.unwrap();
    assert_fenced(commit(sink, &mut second, &[]).await);
    assert_ne!(live_claim(sink, "fences").await.generation, second.generation);
    assert!(keys(sink, "fences", Selection::all()).await.is_empty());
}

async fn a_switch_is_whole_and_never_goes_back(sink: &dyn RowSink) {
    let mut old = live_claim(sink, "switch").await;
    commit(sink, &mut old, &[("old", Some("1"))]).await.unwrap();
    let mut new = sink.claim("switch", "second", 2).await.unwrap();
    assert!(!sink.promote(&new).await.unwrap());
    commit(sink, &mut new, &[("new", Some("1"))]).await.unwrap();
    assert_eq!(keys(sink, "switch", Selection::all()).await, ["old"]);

    assert!(sink.promote(&new).await.unwrap());
    assert_eq!(keys(sink, "switch", Selection::all()).await, ["new"]);
    assert_eq!(sink.live("switch").await.unwrap().unwrap().edition, "second");
    assert_fenced(commit(sink, &mut old, &[]).await);

    let mut withdrawn = sink.claim("switch", "third", 3).await.unwrap();
    assert!(sink.promote(&new).await.unwrap());
    assert_fenced(commit(sink, &mut withdrawn, &[]).await);
    commit(sink, &mut new, &[("newer", Some("1"))]).await.unwrap();
    assert_eq!(keys(sink, "switch", Selection::all()).await, ["new", "newer"]);
}

async fn selections_compare_like_with_like(sink: &dyn RowSink) {
    let mut claim = live_claim(sink, "filters").await;
    sink.index(&claim, &["in.it"]).await.unwrap();
    let rows = [
        ("absent", "{}"),
        ("big", r#"{"in":{"it":9007199254740993}}"#),
        ("half", r#"{"in":{"it":1.5}}"#),
        ("null", r#"{"in":{"it":null}}"#),
        ("one", r#"{"in":{"it":1}}"#),
        ("text", r#"{"in":{"it":"1"}}"#),
        ("true", r#"{"in":{"it":true}}"#),
    ];
    commit(sink, &mut claim, &rows.map(|(key, row)| (key, Some(row)))).await.unwrap();
    let cases: [(Compare, Value, &[&str]); 9] = [
        (Compare::Equal, json!(1), &["one"]),
        (Compare::Equal, json!("1"), &["text"]),
        (Compare::Equal, json!(true), &["true"]),
        (Compare::Equal, json!(null), &["absent", "null"]),
        (Compare::NotEqual, json!(1), &["absent", "big", "half", "null", "text", "true"]),
        (Compare::Greater, json!(1), &["big", "half"]),
        (Compare::AtLeast, json!(9_007_199_254_740_993_u64), &["big"]),
        (Compare::AtMost, json!(1.5), &["half", "one"]),
        (Compare::Less, json!("2"), &["text"]),
    ];
    for (compare, value, expected) in cases {
        let selection = Selection::all().filter("in.it", compare, value.clone());
        assert_eq!(keys(sink, "filters", selection).await, expected, "{compare:?} {value}");
    }
}
