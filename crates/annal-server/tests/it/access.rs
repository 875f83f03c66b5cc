//! Tokens, the limit to categories, and browsers.

use annal::{Append, Error, NewEvent, Problem, Query, Store, TermKind, TermList};
use annal_core::{CellGuard, CellWrite, Durability::Durable, Fingerprint, IdempotencyKey};
use annal_server::{Grant, Options, Right, Server, Tokens};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{Served, any_port, escaped, event};

fn shop() -> Grant {
    Grant::of([Right::Read, Right::Append]).within(["order", "cart"])
}

#[track_caller]
fn assert_denied<T>(answer: annal::Result<T>) {
    let error = answer.err();
    std::assert_matches!(error, Some(Error::Invalid { problem: Problem::Denied, .. }));
}

#[tokio::test]
async fn without_tokens_only_loopback_is_listened_on() {
    let store = Store::open("memory:").await.unwrap();
    let refused = Server::bind(store, Options { listen: "0.0.0.0:0".into(), ..any_port() }).await;
    assert!(refused.err().unwrap().to_string().contains("annal token create"));
}

#[tokio::test]
async fn other_sites_pages_are_refused_with_and_without_tokens() {
    let served = Served::new().await;
    let body = json!({ "events": [event("a")] });
    for host in ["pages.example", "localhost.pages.example", "127.0.0.1.pages.example:2113"] {
        let rebound = served.client.with("host", host).with("sec-fetch-site", "same-origin");
        rebound.append(&body).await.fails(403, "localhost");
        rebound.get("/healthz").await.fails(403, "localhost");
    }
    for host in ["localhost:2113", "[::1]:2113", "127.0.0.1"] {
        served.client.with("host", host).get("/healthz").await.ok();
    }
    for has_token in [false, true] {
        let client = match has_token {
            true => served.token("a", Grant::of([Right::Admin])).await,
            false => served.client.clone(),
        };
        for origin in ["https://pages.example", "null", "http://127.0.0.1:1"] {
            client.with("origin", origin).append(&body).await.fails(403, "other sites");
        }
        for site in ["cross-site", "same-site"] {
            let page = client.with("sec-fetch-site", site);
            page.get("/v1/events").await.fails(403, "other sites");
            page.with("sec-fetch-dest", "document").append(&body).await.fails(403, "other sites");
            page.with("sec-fetch-dest", "document").get("/v1/events").await.ok();
        }
        client.with("origin", &served.url()).append(&body).await.ok();
        assert_eq!(
            client.with("host", "ledger.example").get("/v1/events").await.status == 200,
            has_token
        );
    }
    assert_eq!(served.store.head().await.unwrap().position, 2);
}

#[tokio::test]
async fn tokens_take_effect_while_it_runs_and_revoking_the_last_does_not_open_it() {
    let served = Served::new().await;
    let mut anonymous = served.client.subscribe("").await;
    let secret = served.secret("support", Grant::of([Right::Read])).await;
    let refusal = served.client.get("/v1/events").await;
    assert!(refusal.headers.contains_key("www-authenticate"));
    refusal.fails(401, "needs a token");
    for (user, status) in [("support", 200), ("", 200), ("admin", 401)] {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}")));
        assert_eq!(
            served.client.with("authorization", &basic).get("/v1/events").await.status,
            status
        );
    }
    let client = served.client.bearing(&secret);
    let mut subscription = client.subscribe("").await;

    Tokens::of(&served.store).revoke("support").await.unwrap();
    served.fill(&["a"]).await;
    client.get("/v1/events").await.fails(401, "revoked");
    served.client.get("/v1/events").await.fails(401, "needs a token");
    for ended in [&mut subscription, &mut anonymous] {
        assert_eq!(ended.message().await.unwrap().0, "event: problem");
        assert_eq!(ended.message().await, None);
    }
    let restarted = Served::start(served.stop().await, any_port()).await;
    restarted.client.get("/v1/events").await.fails(401, "needs a token");
}

#[tokio::test]
async fn credentials_are_hashed_and_never_served() {
    let served = Served::new().await;
    let secret = served.secret("reader", Grant::of([Right::Read])).await;
    let remote = served.remote("application", Grant::of([Right::Application])).await;
    let stored = served.store.backend().cells().list(Durable, "", "", 9).await.unwrap().remove(0);
    assert!(!String::from_utf8(stored.value).unwrap().contains(&secret["annal_".len()..]));

    let cells = remote.backend().cells();
    cells.write(Durable, vec![CellWrite::set("later", "1", CellGuard::Any)]).await.unwrap();
    assert_eq!(cells.list(Durable, "", "", 1).await.unwrap()[0].key, "later");
    assert_denied(cells.get(Durable, &stored.key).await);
    assert_denied(cells.write(Durable, vec![CellWrite::delete(&stored.key, CellGuard::Any)]).await);
    assert_denied(Tokens::of(&remote).create("more", Grant::of([Right::Read])).await);
}

#[tokio::test]
async fn a_token_that_could_not_work_is_not_made() {
    let tokens = Tokens::of(&Store::open("memory:").await.unwrap());
    tokens.create("taken", shop()).await.unwrap();
    let cases = [
        ("taken", shop(), "already"),
        ("a:b", shop(), "letters"),
        ("a", Grant::of([]), "at least one"),
        ("a", Grant::of([Right::Personal]), "needs read"),
        ("a", Grant::of([Right::Application]).within(["order"]), "cannot be limited"),
        ("a", shop().within(["order-1"]), "'-'"),
        ("a", shop().within(["$own"]), "Annal's own"),
    ];
    for (name, grant, words) in cases {
        let error = tokens.create(name, grant).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(tokens.list().await.unwrap().len(), 1);
}

#[tokio::test]
async fn the_limit_to_categories_holds_in_reads_subscriptions_and_lists() {
    let served = Served::new().await;
    served.fill(&["wage-1", "order-1", "orders-1", "cart", "order!", "order-2"]).await;
    let own = NewEvent::new("$own", "Noted", "{}").tag("$mark");
    served.store.backend().append(own.into()).await.unwrap();
    let (client, remote) = (served.token("a", shop()).await, served.remote("b", shop()).await);
    for filters in ["", "tag=red", "type=Noted", "system=true"] {
        assert_eq!(client.positions(filters).await, [2, 4, 6]);
        assert_eq!(client.subscribe(filters).await.position().await, Some(2));
    }
    assert_eq!(client.positions("tag=%24mark").await, [0; 0]);
    assert_eq!(client.positions("stream=order-1&category=wage").await, [0; 0]);
    let either =
        format!("query={}", escaped(json!([{ "stream": "order-1" }, { "stream": "wage-1" }])));
    for filters in [
        "stream=wage-1",
        "category=orders",
        "stream=%24own",
        "stream=wage-1&category=order",
        &either,
    ] {
        client.get(&format!("/v1/events?{filters}")).await.fails(403, "limited");
        client.get(&format!("/v1/subscribe?{filters}")).await.fails(403, "limited");
    }
    assert_eq!(remote.read(Query::all().with_system()).collect().await.unwrap().len(), 3);
    assert_denied(remote.read(Query::stream("wage-1")).collect().await);

    let lists = [
        (TermKind::Stream, "", None, 9, "cart order-1 order-2"),
        (TermKind::Stream, "", Some("cart"), 1, "order-1"),
        (TermKind::Stream, "order-2", None, 9, "order-2"),
        (TermKind::Stream, "orders", None, 9, ""),
        (TermKind::Stream, "w", None, 9, ""),
        (TermKind::Category, "", None, 9, "cart order"),
    ];
    for (kind, prefix, after, limit, wanted) in lists {
        let list = TermList { kind, prefix: prefix.into(), after: after.map(Into::into), limit };
        let names: Vec<_> =
            remote.terms(&list).await.unwrap().into_iter().map(|term| term.name).collect();
        assert_eq!(names.join(" "), wanted);
    }
}

#[tokio::test]
async fn the_limit_to_categories_holds_in_appends_and_their_conditions() {
    let served = Served::new().await;
    let (client, remote) = (served.token("a", shop()).await, served.remote("b", shop()).await);
    let unless =
        |item| json!({ "events": [event("order-1")], "conditions": [{ "query": [item] }] });
    for body in [
        json!({ "events": [event("order-1"), event("wage-1")] }),
        json!({ "events": [], "expect": { "wage-1": 0 } }),
        unless(json!({ "tags": ["red"] })),
        unless(json!({ "category": "wage" })),
    ] {
        client.append(body).await.fails(403, "limited");
    }
    assert_denied(remote.append(NewEvent::new("wage-1", "Paid", "{}")).await);
    assert_denied(remote.append(Append::default().unless(Query::tag("red"), 0)).await);
    let inside = unless(json!({ "category": "cart", "tags": ["red"] }));
    assert_eq!(client.append(inside).await.ok()["position"], 1);
}

#[tokio::test]
async fn a_duplicates_receipt_goes_only_to_a_caller_that_reaches_its_streams() {
    let served = Served::new().await;
    let keyed = |stream: &str| Append {
        key: Some(IdempotencyKey { key: "k".into(), fingerprint: Fingerprint::of_parts(&[]) }),
        ..NewEvent::new(stream, "Noted", "{}").into()
    };
    served.store.append(keyed("wage-1")).await.unwrap();
    let remote = served.remote("shop", shop()).await;
    for append in [keyed("order-1"), keyed("order-1").key("k")] {
        let error = remote.append(append).await.unwrap_err();
        assert_eq!(error.to_string(), "key: was already used for another request");
    }
    let payroll = served.remote("payroll", shop().within(["wage"])).await;
    assert!(payroll.append(keyed("wage-1")).await.unwrap().duplicate);
}

#[tokio::test]
async fn only_an_application_writes_verbatim() {
    let served = Served::new().await;
    let remote = served.remote("admin", Grant::of([Right::Admin, Right::Personal])).await;
    let plain = NewEvent::new("a", "T", r#"{"name":"Ann"}"#);
    let personal =
        vec![annal_core::PersonalField { pointer: "/name".into(), subject: "ann".into() }];
    let verbatim = [
        NewEvent::new("$own", "T", "{}").into(),
        plain.clone().tag("$own").into(),
        NewEvent::new("a", "T", "not JSON").into(),
        NewEvent { personal, ..plain.clone() }.into(),
        Append { allow_repeated_ids: true, ..plain.into() },
    ];
    for append in verbatim {
        assert!(remote.backend().append(append).await.is_err());
    }
    assert_eq!(served.store.head().await.unwrap().position, 0);
}

#[tokio::test]
async fn the_first_token_lets_a_health_check_use_any_name() {
    let served = Served::new().await;
    let proxied = served.client.with("host", "ledger.example");
    proxied.get("/healthz").await.fails(403, "until its store has a token");
    served.secret("first", Grant::of([Right::Read])).await;
    proxied.get("/healthz").await.ok();
}
