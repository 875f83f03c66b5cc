//! Bytes and names come back as they were given.

use super::{about, across, event};
use crate::{Append, NewEvent, Query, Read, Timestamp, Uuid, conformance::Subject};

/// Stores each event under a key, and checks that it is read back and its retry recognised.
async fn assert_round_trip(store: &mut Subject, given: &[NewEvent]) {
    let chain =
        || given.iter().zip(0..).map(|(event, n)| Append::from(event.clone()).key(format!("{n}")));
    store.append_chain(chain().collect()).await;
    for _ in 0..2 {
        let stored = store.events(Query::all()).await;
        assert_eq!(stored.into_iter().map(|event| event.given).collect::<Vec<_>>(), given);
        store.restart().await;
    }
    for retry in chain() {
        assert!(store.add(retry).await.duplicate);
    }
}

fn as_data_and_metadata(json: &str) -> NewEvent {
    let event = NewEvent::new("a", "Noted", json).metadata(json);
    assert!(event.data.is_json());
    event
}

pub async fn every_field_comes_back(mut store: Subject) {
    let full = about("bob", about("ann", event("a").tag("z").tag("a").tag("z")))
        .id(Uuid::nil())
        .metadata(r#"{"user":"ann"}"#)
        .content_type("application/cloudevents+json; charset=utf-8");
    let given = [
        NewEvent { schema_version: u32::MAX, ..full },
        event("a").occurred_at(Timestamp::MIN),
        event("a").occurred_at(Timestamp::MAX),
        event("a").occurred_at(Timestamp::from_micros(-1)),
    ];
    assert_round_trip(&mut store, &given).await;
}

pub async fn numbers_keep_their_digits(mut store: Subject) {
    let numbers = ["[12345678901234567890123,0.1234567890123456789]", "1.0", "700.00", "1E400"];
    assert_round_trip(&mut store, &numbers.map(as_data_and_metadata)).await;
}

pub async fn any_text_survives_in_values_and_keys(mut store: Subject) {
    let text = [r#"{"\u0000":"\u0000"}"#, "{\"\u{2010}'😀\":\"\u{2010}'😀\"}", r#""\ud83d\ude00""#];
    assert_round_trip(&mut store, &text.map(as_data_and_metadata)).await;
}

pub async fn key_order_and_spacing_survive(mut store: Subject) {
    let objects = [r#"{"$type":"x","a":1}"#, r#"{"b":1,"a":2,"b":3}"#, " {\r\n\t\"a\" : 1 }\n"];
    assert_round_trip(&mut store, &objects.map(as_data_and_metadata)).await;
}

pub async fn any_bytes_are_stored_with_whether_they_are_json(mut store: Subject) {
    let every_byte: Vec<u8> = (0..=255).collect();
    let given = [
        NewEvent::new("a", "Noted", "{}").metadata("{}"),
        NewEvent::new("a", "Noted", "{}").content_type("text/plain"),
        NewEvent::new("a", "Noted", "{broken").metadata("{broken"),
        NewEvent::new("a", "Noted", ""),
        NewEvent::new("a", "Noted", every_byte.clone()).metadata(every_byte),
        NewEvent::new("a", "Noted", "[".repeat(129) + &"]".repeat(129)),
    ];
    assert_round_trip(&mut store, &given).await;
    let page = store.read(&Read::new(Query::all())).await.unwrap();
    for event in page.events.iter() {
        let is_json = event.position() == 1;
        assert_eq!((event.data_is_json(), event.metadata_is_json()), (is_json, is_json));
    }
}

pub async fn names_are_compared_byte_for_byte(mut store: Subject) {
    let names = [
        "basket/1",
        "#football",
        "a b",
        "a b ",
        "Acct-1",
        "acct-1",
        "..",
        "\u{e9}",
        "e\u{301}",
        "a%",
        "a_",
        "ab",
        "a\\",
        "'\"",
        "-",
    ];
    for name in names {
        let event = about(name, NewEvent::new(name, name, "{}").tag(name));
        assert!(!store.add(Append::from(event).expect(name, 0).key(name)).await.duplicate);
    }
    store.restart().await;
    for (name, position) in names.into_iter().zip(1..) {
        for term in
            [Query::stream(name), Query::types([name]), Query::tag(name), Query::subject(name)]
        {
            assert_eq!(store.matching(term).await, [position], "{name:?}");
        }
    }
}

pub async fn a_category_is_not_a_prefix_or_a_pattern(store: Subject) {
    store.add(across(&["user-1", "user-v1-54", "users-1", "user_x-1", "user"])).await;
    assert_eq!(store.matching(Query::category("user")).await, [1, 2, 5]);
    assert_eq!(store.matching(Query::stream("user")).await, [5]);
    for pattern in ["use", "user_", "user%", "user*", "User"] {
        assert_eq!(store.matching(Query::category(pattern)).await, super::NONE);
    }
}
