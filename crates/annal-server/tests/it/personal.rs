//! Personal fields.

use annal::{Query, Store};
use annal_server::{Grant, Right};
use serde_json::json;

use crate::support::{Client, Served, any_port};

/// What each way of reading shows of the log.
async fn seen_by(client: &Client, group: &str) -> [String; 4] {
    let group = format!("/v1/groups/{group}");
    client.ask("PUT", &group, json!({ "query": [{}], "from": "start" }).to_string()).await.ok();
    [
        client.get("/v1/events").await.text,
        client.subscribe("").await.message().await.unwrap().1,
        client.post("/v1/sql", json!({ "query": "SELECT data FROM events" })).await.text,
        client.post(&format!("{group}/receive"), "").await.text,
    ]
}

async fn register_ann(client: &Client) {
    let (data, personal) = (json!({ "name": "Ann Lee" }), json!({ "/name": "customer-41" }));
    let event =
        json!({ "stream": "customer-41", "type": "Named", "data": data, "personal": personal });
    client.append(json!({ "events": [event] })).await.ok();
}

#[tokio::test]
async fn only_the_personal_right_sees_personal_fields() {
    let served = Served::new().await;
    register_ann(&served.token("writer", Grant::of([Right::Append])).await).await;
    let admin = served.token("admin", Grant::of([Right::Admin])).await;
    for text in seen_by(&admin, "without").await {
        assert!(text.contains("$encrypted") && !text.contains("Ann Lee"), "{text}");
    }
    let guess = json!({ "query": "SELECT count(*) FROM events WHERE data ->> 'name' = 'Ann Lee'" });
    assert_eq!(admin.post("/v1/sql", guess).await.ok()["rows"], json!([[0]]));
    let support = served.token("support", Grant::of([Right::Admin, Right::Personal])).await;
    for text in seen_by(&support, "with").await {
        assert!(text.contains("Ann Lee"), "{text}");
    }

    let reader = served.remote("reader", Grant::of([Right::Read])).await;
    assert!(reader.read(Query::all()).collect().await.is_err());
    assert_eq!(reader.read(Query::all()).encrypted().collect().await.unwrap().len(), 1);
    let application = served.remote("application", Grant::of([Right::Application])).await;
    let events = application.read(Query::all()).collect().await.unwrap();
    assert_eq!(events[0].given.data.as_bytes(), br#"{"name":"Ann Lee"}"#);
}

#[tokio::test]
async fn a_forgotten_field_reads_as_forgotten_in_every_way() {
    let served = Served::new().await;
    register_ann(&served.client).await;
    let forget =
        async |subject: &str| served.client.post("/v1/forget", json!({ "subject": subject })).await;
    forget("customer-42").await.fails(404, "no personal data");
    let erasure = json!({ "subject": "customer-41", "position": 2, "behind": [] });
    assert_eq!(forget("customer-41").await.ok(), erasure);
    for text in seen_by(&served.client, "after").await {
        assert!(text.contains("$forgotten") && !text.contains("Ann Lee"), "{text}");
    }
}

#[tokio::test]
async fn forgetting_through_a_remote_store_leaves_the_key_in_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start(Store::open(folder.path()).await.unwrap(), any_port()).await;
    register_ann(&served.client).await;
    let record = json!(served.store.keys().get(&["customer-41"]).await.unwrap());
    let secret = record[0]["keys"][0]["secret"].as_str().unwrap();
    let is_on_disk = || {
        let files = std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|path| path.to_string_lossy().contains("keys.sqlite"));
        // SQLite's locks go when any handle to its file is closed, so another process looks.
        let mut search = std::process::Command::new("grep");
        search.args(["-qaF", "-e", secret]).args(files).status().unwrap().success()
    };
    assert!(is_on_disk());
    Store::open(served.url()).await.unwrap().forget("customer-41").await.unwrap();
    assert!(!is_on_disk());
}
