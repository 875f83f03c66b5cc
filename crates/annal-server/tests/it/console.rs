//! What the console's pages are given. The pages themselves are tested in a browser.

use annal::{Append, Metadata, NewEvent, Query, Store, Timestamp};
use annal_server::{Grant, Right};
use serde_json::{Value, json};

use crate::{
    live::{Chat, say},
    support::{Served, any_port},
};

const DAY_MICROS: i64 = 86_400_000_000;

fn total(chart: &Value) -> f64 {
    chart["counts"].as_array().unwrap().iter().map(|count| count.as_f64().unwrap()).sum()
}

async fn add_on_day(store: &Store, stream: &str, day: i64, count: usize) {
    let time = Timestamp::from_micros(day * DAY_MICROS);
    let event = |_| NewEvent::new(stream, "Noted", "{}").occurred_at(time);
    store.append(Append::new((0..count).map(event))).await.unwrap();
}

#[tokio::test]
async fn every_file_is_served_under_the_policy() {
    let served = Served::new().await;
    for file in std::fs::read_dir("src/console/assets").unwrap() {
        let (name, path) = file.map(|file| (file.file_name(), file.path())).unwrap();
        let url = format!("/console/assets/{}", name.display());
        let answer = served.client.get(if name == "index.html" { "/" } else { &url }).await;
        assert_eq!(answer.text, std::fs::read_to_string(path).unwrap());
        let policy = answer.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
}

#[tokio::test]
async fn activity_is_counted_on_both_axes_within_the_tokens_categories() {
    let served = Served::new().await;
    assert_eq!(served.client.get("/console/activity?axis=recorded").await.ok(), Value::Null);
    add_on_day(&served.store, "order-1", 0, 300).await;
    add_on_day(&served.store, "secret-1", 900, 7).await;
    add_on_day(&served.store, "order-2", 60, 2).await;
    for filters in ["axis=recorded", "axis=occurred", "axis=recorded&seconds=3600"] {
        let chart = served.client.get(&format!("/console/activity?{filters}")).await.ok();
        assert_eq!((total(&chart), &chart["estimated"]), (309.0, &json!(false)), "{filters}");
    }

    let limited = served.token("orders", Grant::of([Right::Read]).within(["order"])).await;
    assert_eq!(total(&limited.get("/console/activity?axis=recorded").await.ok()), 302.0);
    let chart = limited.get("/console/activity?axis=occurred").await.ok();
    assert_eq!(chart["counts"].as_array().unwrap().len(), 61);
    assert_eq!([&chart["counts"][0], &chart["counts"][60]], [300.0, 2.0]);
    limited.get("/console/activity?axis=recorded&stream=secret-1").await.fails(403, "limited");
}

#[tokio::test]
async fn a_long_log_is_estimated_only_where_it_must_be() {
    let served = Served::new().await;
    add_on_day(&served.store, "order-1", 0, 90_000).await;
    add_on_day(&served.store, "order-2", 60, 30_000).await;
    let recorded = served.client.get("/console/activity?axis=recorded").await.ok();
    assert_eq!((total(&recorded), &recorded["estimated"]), (120_000.0, &json!(false)));
    let occurred = served.client.get("/console/activity?axis=occurred").await.ok();
    assert_eq!(occurred["estimated"], true);
    assert!((occurred["counts"][60].as_f64().unwrap() - 30_000.0).abs() < 300.0, "{occurred}");
}

#[tokio::test]
async fn lineage_follows_causation_as_far_as_the_reach_and_the_token_allow() {
    let served = Served::new().await;
    served.fill(&["order-1"]).await;
    for (stream, cause) in [("order-1", 1), ("secret-1", 2), ("order-2", 1), ("order-1", 3)] {
        let earlier = served.store.read(Query::all()).after(cause - 1).next().await;
        let earlier = earlier.unwrap().unwrap();
        let metadata = Metadata::following(earlier.get(0).unwrap()).to_payload().unwrap();
        served.store.append(NewEvent::new(stream, "Noted", "{}").metadata(metadata)).await.unwrap();
    }
    let outline = |lineage: Value| {
        let positions = |side: &str| {
            Value::from_iter(
                lineage[side].as_array().unwrap().iter().map(|it| it["position"].clone()),
            )
        };
        json!([positions("causes"), positions("effects"), lineage["searched_part"]])
    };
    for (filters, wanted) in [
        ("position=2&reach=9", json!([[1], [3, 5], false])),
        ("position=5&reach=9", json!([[3, 2, 1], [], false])),
        ("position=5&reach=2", json!([[3], [], true])),
        ("position=1&reach=1", json!([[], [2], true])),
    ] {
        let lineage = served.client.get(&format!("/console/lineage?{filters}")).await.ok();
        assert_eq!(outline(lineage), wanted, "{filters}");
    }
    let limited = served.token("orders", Grant::of([Right::Read]).within(["order"])).await;
    let lineage = limited.get("/console/lineage?position=1&reach=9").await.ok();
    assert_eq!(outline(lineage), json!([[], [2, 4], false]));
    for position in [0, 3, 6, u64::MAX] {
        let path = format!("/console/lineage?position={position}&reach=9");
        limited.get(&path).await.fails(404, "no event");
    }
}

#[tokio::test]
async fn a_views_row_is_shown_within_the_tokens_categories_and_not_past_an_erasure() {
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start(Store::open(folder.path()).await.unwrap(), any_port()).await;
    let (store, path) = (&served.store, "/console/rows?stream=chat-1");
    let view = store.view::<Chat>().await.unwrap();
    say(store, "hello").await.unwrap();
    let private = NewEvent::new("chat-1", "Said", r#"{"text":"private"}"#).personal("/text", "ann");
    store.append(private).await.unwrap();
    served.fill(&["order-1"]).await;
    view.catch_up().await.unwrap();
    view.shutdown().await;

    let grant = |category| Grant::of([Right::Read, Right::Personal]).within([category]);
    let (chats, orders) =
        (served.token("chats", grant("chat")).await, served.token("orders", grant("order")).await);
    assert_eq!(chats.get(path).await.ok()[0]["row"], r#"["hello","private"]"#);
    orders.get(path).await.fails(403, "limited");
    assert_eq!(orders.get("/console/rows?stream=order-1").await.ok(), json!([]));

    store.forget("ann").await.unwrap();
    let after = chats.get(path).await.ok();
    assert_eq!(after[0]["row"], Value::Null);
    assert!(after[0]["problem"].as_str().unwrap().contains("has yet to erase"), "{after}");
}
