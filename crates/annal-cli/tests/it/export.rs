//! `annal export`, in each of its formats.

use std::fs;

use annal::{Append, NewEvent, Store};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const DATA: &str = r#"{"$type":"x","sum":700.00,"big":12345678901234567890123}"#;

/// Two events in one append, and one of Annal's own, in a store that is still being written.
async fn running_store(sandbox: &Sandbox) -> Store {
    let store = Store::open(sandbox.store()).await.unwrap();
    let paid = NewEvent::new("account-7", "Paid", DATA).tag("a:1").tag("b:é");
    let scan = NewEvent::new("=SUM(A1:A9)", "+Scanned", vec![0xff, 0]);
    let paid = paid.metadata("{\n\"by\":1}").occurred_at("1993-01-01".parse().unwrap());
    store.append(Append::new([paid, scan.content_type("image/png")])).await.unwrap();
    store.backend().append(NewEvent::new("$own", "Noted", "{}").into()).await.unwrap();
    store
}

#[tokio::test]
async fn only_an_export_with_no_filter_is_a_full_one() {
    let sandbox = Sandbox::new();
    let _store = running_store(&sandbox).await;
    let full = sandbox.run("export").lines();
    let ends: Vec<_> = full.iter().map(|line| &line["export"]["ends_append"]).collect();
    assert_eq!(ends, [false, true, true]);
    assert_eq!(sandbox.run("export --after 0").done(), sandbox.run("read").done());
    assert_eq!(sandbox.run("export --tag a:1").positions(), [1]);
}

#[tokio::test]
async fn a_spreadsheet_finds_no_formula_in_csv() {
    let sandbox = Sandbox::new();
    let _store = running_store(&sandbox).await;
    sandbox.run("export --output log.CSV").done();
    let mut file = csv::Reader::from_path(sandbox.0.path().join("log.CSV")).unwrap();
    let rows: Vec<_> = file.records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 2);
    assert_eq!([&rows[0][1], &rows[0][6], &rows[0][11]], ["account-7", r#"["a:1","b:é"]"#, DATA]);
    assert_eq!([&rows[1][1], &rows[1][4], &rows[1][13]], ["'=SUM(A1:A9)", "'+Scanned", "/wA="]);
    assert!(sandbox.run("export none --format csv").done().starts_with("position,stream,"));
}

#[tokio::test]
async fn cloud_events_have_only_attributes_that_the_standard_allows() {
    let sandbox = Sandbox::new();
    let _store = running_store(&sandbox).await;
    let text = sandbox.run("export --format cloudevents").done();
    assert!(text.contains(&format!("\"data\":{DATA}}}\n")), "{text}");
    let events = sandbox.run("export --format cloudevents").lines();
    let stored = sandbox.run("read").lines();
    for (event, stored) in events.iter().zip(&stored) {
        assert_eq!(event["specversion"], "1.0");
        for (attribute, field) in [("id", "id"), ("subject", "stream"), ("time", "occurred_at")] {
            assert_eq!(event[attribute], stored[field]);
        }
        for (name, value) in event.as_object().unwrap() {
            let is_name = name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
            let is_text = value.as_str().is_some_and(|text| !text.contains(char::is_control));
            let is_data = ["data", "data_base64"].contains(&name.as_str());
            assert!(is_data || (is_name && name.len() <= 20 && is_text), "{name}");
        }
    }
    assert_eq!(events[1]["data_base64"], "/wA=");
}

/// The rows of a Parquet file as pyarrow reads them, with times and bytes as Python prints them.
#[cfg(feature = "parquet")]
fn pyarrow_rows(sandbox: &Sandbox, filters: &str) -> Vec<Value> {
    sandbox.run(&format!("export --output log.parquet {filters}")).done();
    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/pyarrow/bin/python");
    let script = "import json, pyarrow.parquet as pq; table = pq.read_table('log.parquet'); \
        table.validate(full=True); print(json.dumps(table.to_pylist(), default=str))";
    let run =
        std::process::Command::new(python).args(["-c", script]).current_dir(&sandbox.0).output();
    let run = run.expect("scripts/test installs pyarrow");
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    serde_json::from_slice(&run.stdout).unwrap()
}

#[cfg(feature = "parquet")]
#[tokio::test]
async fn pyarrow_reads_parquet_with_its_types_and_across_row_groups() {
    let sandbox = Sandbox::new();
    let store = running_store(&sandbox).await;
    let large = format!("\"{}\"", "x".repeat(12 << 20));
    store.append(Append::new(vec![NewEvent::new("large", "Big", &*large); 4])).await.unwrap();
    let rows = pyarrow_rows(&sandbox, "");
    let stored = &sandbox.run("read --limit 1").lines()[0];
    let recorded_at = rows[0]["recorded_at"].as_str().unwrap().parse::<annal::Timestamp>();
    assert_eq!(recorded_at.unwrap().to_string(), stored["recorded_at"]);
    let first = json!({
        "position": 1, "stream": "account-7", "version": 1, "id": stored["id"], "type": "Paid",
        "schema_version": 1, "tags": ["a:1", "b:é"], "recorded_at": rows[0]["recorded_at"],
        "occurred_at": "1993-01-01 00:00:00+00:00", "content_type": "application/json",
        "metadata": "{\n\"by\":1}", "data": DATA,
        "metadata_bytes": null, "data_bytes": null, "personal": null,
    });
    assert_eq!(rows[0], first);
    let scan = ["tags", "data", "data_bytes"].map(|column| rows[1][column].clone());
    assert_eq!(scan, [json!([]), Value::Null, json!(r"b'\xff\x00'")]);
    assert_eq!(rows.iter().map(|row| &row["position"]).collect::<Vec<_>>(), [1, 2, 4, 5, 6, 7]);
    assert!(rows[2..].iter().all(|row| row["data"] == large));
    assert_eq!(pyarrow_rows(&sandbox, "none").len(), 0);
}

#[test]
fn an_export_that_fails_leaves_the_earlier_file() {
    let sandbox = Sandbox::new();
    let file = sandbox.0.path().join("log.jsonl");
    fs::write(&file, "earlier").unwrap();
    sandbox.run("export --output log.jsonl").assert_fails(1, "annal-data");
    sandbox.run("append a Noted").done();
    sandbox.run("export --category a-b --output log.jsonl").assert_fails(1, "category");
    sandbox.run("export --output missing/log.jsonl").assert_fails(1, "cannot write missing/log");
    assert_eq!(fs::read_to_string(&file).unwrap(), "earlier");
    assert_eq!(sandbox.0.path().read_dir().unwrap().count(), 2);
}

#[test]
fn an_export_cannot_replace_a_file_of_the_store() {
    let sandbox = Sandbox::new();
    sandbox.run("append a Noted").done();
    std::os::unix::fs::symlink(sandbox.store().join("head"), sandbox.0.path().join("link"))
        .unwrap();
    for place in ["--output annal-data/keys.sqlite", "--keys annal-data/log/x", "--output link"] {
        sandbox.run(&format!("export {place}")).assert_fails(1, "inside the store's folder");
    }
    assert_eq!(sandbox.run("read").positions(), [1]);
}

#[test]
fn a_name_that_ends_in_gz_is_gzipped_in_the_format_before_that() {
    let sandbox = Sandbox::new();
    sandbox.run("append a Noted").done();
    sandbox.run("export --output log.csv.gz").done();
    let file = fs::File::open(sandbox.0.path().join("log.csv.gz")).unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
    assert_eq!(text, sandbox.run("export --format csv").done());
}
