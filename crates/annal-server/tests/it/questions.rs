//! SQL, seals and proofs.

use std::sync::Arc;

use annal::{
    Store,
    proof::{Proof, SigningKey},
};
use annal_server::{Grant, Options, Right};
use serde_json::json;

use crate::support::{Served, any_port};

#[tokio::test]
async fn sql_takes_parameters_only_reads_and_keeps_to_the_tokens_categories() {
    let served = Served::new().await;
    served.fill(&["order-1", "wage-1", "order-2"]).await;
    let query = "SELECT stream, ? AS given FROM events WHERE position > ?";
    let question = json!({ "query": query, "parameters": ["'; --", 1], "system": true });
    let rows = json!([["wage-1", "'; --"], ["order-2", "'; --"]]);
    let table = served.client.post("/v1/sql", &question).await.ok();
    assert_eq!(table, json!({ "columns": ["stream", "given"], "rows": rows }));
    served
        .client
        .post("/v1/sql", json!({ "query": "DELETE FROM events" }))
        .await
        .fails(400, "query");

    let orders = served.token("orders", Grant::of([Right::Read]).within(["order"])).await;
    assert_eq!(orders.post("/v1/sql", &question).await.ok()["rows"], json!([rows[1]]));
    for filter in [
        "stream = 'wage-1'",
        "category = 'wage'",
        "position = 2",
        "tags MATCH 'red' AND version = 1 AND position = 2",
    ] {
        let question = json!({ "query": format!("SELECT count(*) FROM events WHERE {filter}") });
        assert_eq!(orders.post("/v1/sql", question).await.ok()["rows"], json!([[0]]));
    }
}

#[tokio::test]
async fn a_seal_is_made_checked_and_proves_the_events_that_a_token_reaches() {
    let key = Arc::new(SigningKey::generate().unwrap());
    let options = Options { signing_key: Some(key.clone()), ..any_port() };
    let served = Served::start(Store::open("memory:").await.unwrap(), options).await;
    served.fill(&["order-1", "wage-1"]).await;
    let seal = served.client.post("/v1/seal", "").await.ok();
    served.client.post("/v1/verify", json!({ "seal": seal })).await.ok();

    let other = Served::new().await;
    other.fill(&["order-1", "wage-1"]).await;
    other.client.post("/v1/verify", json!({ "seal": seal })).await.fails(400, "not those");
    other.client.post("/v1/seal", "").await.fails(404, "annal seal-key");

    let orders = served.token("orders", Grant::of([Right::Read]).within(["order"])).await;
    let prove = async |position| {
        orders.post("/v1/prove", json!({ "position": position, "seal": seal })).await
    };
    let proof = Proof::from_json(prove(1_u64).await.text.as_bytes()).unwrap();
    assert_eq!(proof.verify(&key.public_key()).unwrap().stream, "order-1");
    assert!(!prove(2).await.fails(403, "limited").to_string().contains("wage"));
    prove(3).await.fails(404, "not among");
}
