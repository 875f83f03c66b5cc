//! `annal sql`, `streams` and `stats`.

use annal::{Append, NewEvent, Store};
use serde_json::json;

use crate::sandbox::{Run, Sandbox};

impl Sandbox {
    pub fn sql(&self, query: &str, flags: &[&str]) -> Run {
        self.run_with(&[&["sql", query], flags].concat(), b"")
    }
}

async fn running_store(sandbox: &Sandbox) -> Store {
    let store = Store::open(sandbox.store()).await.unwrap();
    let event = |stream, data| NewEvent::new(stream, "Paid", data);
    let events = [
        event("user-1", r#"{"sum":-2.50,"note":"=1+1"}"#).tag("vip"),
        event("user-1", r#"{"sum":4}"#),
        event("users-1", "{}"),
    ];
    store.append(Append::new(events)).await.unwrap();
    store.backend().append(NewEvent::new("$own", "Noted", "{}").into()).await.unwrap();
    store
}

#[tokio::test]
async fn an_answer_is_json_lines_csv_or_a_table() {
    let sandbox = Sandbox::new();
    let _store = running_store(&sandbox).await;
    let query = "SELECT data ->> 'sum' AS a, data -> 'sum' AS a, data ->> 'note' AS b, NULL AS c
        FROM events WHERE tags MATCH ?";
    let answer = |format| sandbox.sql(query, &["--bind", "vip", "--format", format]).done();
    assert_eq!(answer("jsonl"), "{\"a\":-2.5,\"a_2\":\"-2.50\",\"b\":\"=1+1\",\"c\":null}\n");
    assert_eq!(answer("csv"), "a,a,b,c\n-2.5,-2.50,'=1+1,\n");
    assert!(answer("table").contains("\n-2.5  -2.50  =1+1"));
    let count = |flags| sandbox.sql("-- all\nSELECT count(*) AS n FROM events", flags).lines();
    assert_eq!([count(&[]), count(&["--system"])].concat(), [json!({"n": 3}), json!({"n": 4})]);
}

#[test]
fn a_query_that_cannot_be_answered_says_why() {
    let sandbox = Sandbox::new();
    sandbox.sql("SELECT 1", &[]).assert_fails(1, "annal-data");
    sandbox.run("append a Noted").done();
    sandbox.sql("SELECT sum FROM events", &[]).assert_fails(1, "no such column: sum");
    sandbox.sql("DELETE FROM events", &[]).assert_fails(1, "query");
    let endless =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT sum(i) FROM n";
    sandbox.sql(endless, &["--time-limit", "0.05"]).assert_fails(1, "time limit");
    let large = "SELECT length(randomblob(3000000))";
    sandbox.sql(large, &["--memory-limit", "2"]).assert_fails(1, "more memory");
    sandbox.sql(large, &[]).done();
}

#[tokio::test]
async fn streams_and_stats_give_the_overview() {
    let sandbox = Sandbox::new();
    let _store = running_store(&sandbox).await;
    let user = json!({"stream": "user-1", "version": 2});
    let users = json!({"stream": "users-1", "version": 1});
    assert_eq!(sandbox.run("streams").lines(), [user.clone(), users.clone()]);
    assert_eq!(sandbox.run("streams --category user").lines(), [user]);
    assert_eq!(sandbox.run("streams users").lines(), [users]);
    assert_eq!(sandbox.run("streams --system --limit 1").lines()[0]["stream"], "$own");
    let stats = &sandbox.run("stats").lines()[0];
    assert_eq!(["events", "streams", "categories", "types"].map(|it| &stats[it]), [4, 3, 3, 2]);
    assert_eq!(stats["largest_types"][0], json!({"name": "Paid", "count": 3}));
}
