//! Idempotency keys and supplied ids.

use super::{about, across, assert_invalid, conflict, event};
use crate::{
    Append, Fingerprint, IdempotencyKey, NewEvent, Problem, Query, Receipt, Timestamp, Uuid,
    conformance::Subject,
};

const X: Uuid = Uuid::from_u128(10);
const Y: Uuid = Uuid::from_u128(11);

fn duplicate(first: &Receipt) -> Receipt {
    Receipt { duplicate: true, ..first.clone() }
}

pub async fn a_retry_under_its_key_gets_the_first_receipt(mut store: Subject) {
    store.add(event("b")).await;
    let request = || across(&["a", "b", "a"]).key("request-1");
    let first = store.add(request().expect("a", 0)).await;
    store.add(event("a")).await;
    for _ in 0..2 {
        for retry in [request(), request().expect("a", 0), request().unless(Query::all(), 0)] {
            assert_eq!(store.add(retry).await, duplicate(&first));
        }
        store.restart().await;
    }
    let keys: Vec<_> =
        store.events(Query::all()).await.into_iter().map(|event| event.key).collect();
    assert_eq!(keys, [None, None, None, request().key, None]);
}

pub async fn a_key_with_another_request_is_an_error(store: Subject) {
    store.add(across(&["a"]).key("request-1")).await;
    let others = [
        across(&["b"]),
        across(&["a", "a"]),
        Append::default(),
        NewEvent::new("a", "Noted", "{ }").into(),
        NewEvent::new("a", "Other", "{}").into(),
        event("a").tag("red").into(),
        event("a").metadata("{}").into(),
        event("a").occurred_at(Timestamp::MIN).into(),
    ];
    for other in others {
        assert_invalid(store.append(other.key("request-1")).await, Problem::Reused, "request-1");
    }
    assert_eq!(store.add(across(&["a"]).key("Request-1")).await.position, 2);
}

pub async fn a_refusal_does_not_use_up_a_key_or_an_id(store: Subject) {
    let request = || Append::from(event("a").id(X)).key("request-1");
    conflict(store.append(request().expect("a", 1)).await);
    assert!(!store.add(request()).await.duplicate);
}

pub async fn the_fingerprint_alone_says_whether_a_request_is_the_same(store: Subject) {
    let fingerprint = Fingerprint::of_parts(&[b"withdraw", b"70"]);
    let key = || Some(IdempotencyKey { key: "command-1".into(), fingerprint });
    let first = store.add(Append { key: key(), ..across(&["a"]) }).await;
    store.add(event("a")).await;
    for retry in [across(&["a", "b"]), Append::default().expect("a", 0)] {
        assert_eq!(store.add(Append { key: key(), ..retry }).await, duplicate(&first));
    }
}

pub async fn a_retry_may_differ_in_its_personal_values(store: Subject) {
    let named = |name| about("ann", NewEvent::new("a", "Named", format!(r#"{{"name":{name}}}"#)));
    let keyed = store.add(Append::from(named(1)).key("request-1")).await;
    assert_eq!(store.add(Append::from(named(2)).key("request-1")).await, duplicate(&keyed));
    let with_id = store.add(named(1).id(X)).await;
    assert_eq!(store.add(named(2).id(X)).await, duplicate(&with_id));
}

pub async fn an_id_is_stored_once_in_each_stream(mut store: Subject) {
    let request = |stream| Append::from(event(stream).id(X));
    let first = store.add(request("a").expect("a", 0)).await;
    for _ in 0..2 {
        for retry in [request("a"), request("a").expect("a", 0), request("a").expect("a", 1)] {
            assert_eq!(store.add(retry).await, duplicate(&first));
        }
        store.restart().await;
    }
    let other = store.add(request("b")).await;
    assert_eq!((other.position, other.duplicate), (2, false));
    assert_eq!(store.add(request("b")).await, duplicate(&other));
    assert!(store.events(Query::all()).await.iter().all(|event| event.id() == X));
}

pub async fn an_id_with_another_request_is_an_error_that_names_it(store: Subject) {
    let with = |data| NewEvent::new("a", "Noted", data).id(X);
    store.add(Append::new([with(r#"{"a":1}"#), event("b")])).await;
    let others = [
        Append::new([with(r#"{"a":2}"#), event("b")]),
        Append::new([with(r#"{"a":1}"#)]),
        Append::new([event("a").id(Y), with(r#"{"a":1}"#)]),
    ];
    for other in others {
        assert_invalid(store.append(other).await, Problem::Reused, &X.to_string());
    }
    let twice = Append::new([event("a").id(Y), event("a").id(Y)]);
    assert_invalid(store.append(twice).await, Problem::Malformed, &Y.to_string());
    assert_eq!(store.add(event("a").id(Y)).await.position, 3);
}

pub async fn ids_repeat_when_the_append_allows_it(store: Subject) {
    let first = store.add(event("a").id(X)).await;
    let twice = Append { allow_repeated_ids: true, ..super::repeated(event("a").id(X), 2) };
    assert_eq!(store.add(twice.clone()).await.position, 3);
    let keyed = store.add(twice.clone().key("request-1")).await;
    assert_eq!(store.add(twice.key("request-1")).await, duplicate(&keyed));
    assert_eq!(store.add(event("a").id(X)).await, duplicate(&first));

    let allowed = store.add(Append { allow_repeated_ids: true, ..event("a").id(Y).into() }).await;
    assert_eq!(store.add(event("a").id(Y)).await, duplicate(&allowed));
}

pub async fn the_key_is_looked_at_before_the_ids(store: Subject) {
    store.add(across(&["a"]).key("used")).await;
    let first = store.add(event("a").id(X)).await;
    let retry = |key| Append::from(event("a").id(X)).key(key);
    assert_invalid(store.append(retry("used")).await, Problem::Reused, "used");
    assert_eq!(store.add(retry("unused")).await, duplicate(&first));
    assert_eq!(store.add(across(&["a"]).key("unused")).await.position, 3);
}

pub async fn generated_ids_are_distinct_and_lasting(mut store: Subject) {
    store.add(across(&["a", "a"])).await;
    let ids = async |store: &Subject| -> Vec<_> {
        store.events(Query::all()).await.iter().map(|event| event.id()).collect()
    };
    let before = ids(&store).await;
    assert_ne!(before[0], before[1]);
    assert_eq!(before[0].get_version_num(), 7);
    store.restart().await;
    assert_eq!(ids(&store).await, before);
}
