use annal::{Append, Error, Uuid, decode, encode};
use serde_json::value::RawValue;

use super::*;

#[tokio::test]
async fn a_personal_field_is_stored_encrypted_and_read_as_given() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await?;
    store.append(named("ann", NAME)).await?;
    store.aggregate::<Account>().decide("7", |_| Ok(vec![opened(41, NAME)])).await?;
    store.close().await?;
    assert!(files_holding(folder.path(), NAME).is_empty());

    let store = Store::open(folder.path()).await?;
    let stored = texts(store.read(Query::all()).encrypted()).await?;
    assert!(stored[0].starts_with(r#"{"name":{"$encrypted":""#), "{stored:?}");
    assert!(stored[1].starts_with(r#"{"customer":41,"name":{"$encrypted":""#), "{stored:?}");
    assert_eq!(texts(store.read(Query::subject("ann"))).await?, [plain(NAME)]);
    let account = store.aggregate::<Account>().load("7").await?.unwrap().state;
    assert_eq!(account.owner, NAME.into());
    let batch = store.read(Query::subject("customer-41")).next().await?.unwrap();
    assert!(!format!("{batch:?} {account:?}").contains(NAME));
    Ok(())
}

#[tokio::test]
async fn digits_order_and_spacing_survive_encryption() -> Result<()> {
    let data = r#"{ "z" : 12345678901234567890123, "a/b": [0.1234567890123456789, 1.0 ],
        "m": {"sum": 700.00, "t": "\u0000‐'😀"}, "decoy": {"$encrypted":"AAAA"}, "n": 1.0}"#;
    let store = Store::open("memory:").await?;
    let event = NewEvent::new("a", "T", data);
    let parts = event.clone().personal("/m", "x").personal("/z", "y").personal("/a~1b/0", "x");
    store.append(Append::new([parts, event.clone(), event.personal("", "x")])).await?;
    assert_eq!(all_texts(&store).await?, [data; 3]);
    let stored = &texts(store.read(Query::all()).encrypted()).await?[0];
    assert!(!stored.contains("1234567") && !stored.contains("700.00"), "{stored}");

    #[derive(Event, Serialize, Deserialize)]
    struct Paid {
        #[event(personal)]
        sum: Personal<Box<RawValue>>,
        #[event(personal)]
        card: Personal<u128>,
    }
    let sum = RawValue::from_string("700.00".into()).unwrap().into();
    store.append(encode("b", &Paid { sum, card: 12345678901234567890123.into() })?).await?;
    let batch = store.read(Query::subject("b")).next().await?.unwrap();
    let paid: Paid = decode(batch.get(0).unwrap())?.next().unwrap();
    assert_eq!(paid.sum.known().unwrap().get(), "700.00");
    assert_eq!(paid.card, 12345678901234567890123.into());
    Ok(())
}

#[tokio::test]
async fn marks_that_would_leave_a_value_in_the_clear_are_refused() -> Result<()> {
    let store = Store::open("memory:").await?;
    let event = |data: &str, pointer: &str| NewEvent::new("a", "T", data).personal(pointer, "x");
    let large = format!("\"{}\"", "x".repeat(13 << 20));
    for (event, words) in [
        (event(r#"{"name":1}"#, "/nmae"), "is not in the data"),
        (event(r#"{"name":1}"#, "name"), "is not a JSON pointer"),
        (event(r#"{"name":1,"n\u0061me":2}"#, "/name"), "more than once"),
        (event(r#"{"a":{"b":1}}"#, "/a").personal("/a/b", "y"), "already within"),
        (event(r#"{"a":1}"#, "/a").personal("/a", "y"), "already within"),
        (event("1", "").content_type("text/plain"), "only be marked in JSON"),
        (NewEvent::new("a", "T", "1").personal("", ""), "must not be empty"),
        (event(&large, ""), "once encrypted"),
    ] {
        let error = store.append(event).await.unwrap_err();
        assert!(
            matches!(error, Error::Invalid { .. }) && error.to_string().contains(words),
            "{error}"
        );
    }
    assert_eq!(store.head().await?.position, 0);
    assert!(store.keys().list(None, 1).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn typed_fields_are_found_under_their_serde_names() -> Result<()> {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Address {
        street: Personal<String>,
    }
    #[derive(Event, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all_fields = "camelCase")]
    enum Person {
        Moved {
            #[event(personal)]
            home_address: Personal<Address>,
            #[event(personal = "marketing/{id}")]
            #[serde(rename = "e/mail")]
            email: Option<Personal<String>>,
            #[event(personal)]
            phone: Option<Personal<String>>,
            id: u32,
        },
        Unmarked {
            address: Address,
        },
    }
    let address = || Address { street: "Long Lane".into() };
    let moved = Person::Moved {
        home_address: address().into(),
        email: Some("a@b".into()),
        phone: None,
        id: 4,
    };
    let store = Store::open("memory:").await?;
    store.append(encode("person-4", &moved)?).await?;
    let batch = store.read(Query::all()).next().await?.unwrap();
    let marks: Vec<_> = batch.get(0).unwrap().personal().collect();
    assert_eq!(marks, [("/homeAddress", "person-4"), ("/e~1mail", "marketing/4")]);
    assert_eq!(decode::<Person>(batch.get(0).unwrap())?.next(), Some(moved));

    let error = encode("person-4", &Person::Unmarked { address: address() }).unwrap_err();
    assert!(error.to_string().contains("outside any field marked"), "{error}");

    for (home, words) in
        [(r#"{"street":"x","floor":2}"#, "unknown field"), (r#""Long Lane""#, "is no")]
    {
        let data = format!(r#"{{"homeAddress":{home},"e/mail":null,"phone":null,"id":4}}"#);
        store.append(NewEvent::new("a", "Moved", data).personal("/homeAddress", "x")).await?;
        let batch = store.read(Query::all()).backwards().next().await?.unwrap();
        let error = decode::<Person>(batch.get(0).unwrap()).err().unwrap().to_string();
        assert!(error.contains(words) && !error.contains("Long Lane"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_is_recognised_and_its_fingerprint_does_not_depend_on_the_value() -> Result<()> {
    let store = Store::open("memory:").await?;
    let keyed = |name| Append::from(named("ann", name)).key("k");
    assert_eq!(keyed(NAME).key, keyed("Bob").key);
    for append in [keyed(NAME), named("ann", NAME).id(Uuid::max()).into()] {
        assert!(!store.append(append.clone()).await?.duplicate);
        assert!(store.append(append).await?.duplicate);
    }
    Ok(())
}

#[tokio::test]
async fn a_changed_or_unencrypted_field_is_damage() -> Result<()> {
    let store = Store::open("memory:").await?;
    store.append(named("ann", NAME)).await?;
    let mut changed = store.read(Query::all()).encrypted().collect().await?.remove(0).given;
    let mut bytes = changed.data.as_bytes().to_vec();
    bytes[60] = if bytes[60] == b'A' { b'B' } else { b'A' };
    changed.data = bytes.into();
    for event in [changed, named("ann", NAME)] {
        let after = store.backend().append(event.into()).await?.position - 1;
        let error = texts(store.read(Query::all()).after(after)).await.unwrap_err();
        std::assert_matches!(error, Error::Corrupt { .. });
    }
    Ok(())
}

#[cfg(feature = "json-schema")]
#[test]
fn a_personal_fields_schema_allows_the_forgotten_value() {
    let schema = schemars::schema_for!(Personal<bool>).to_value();
    let expected = serde_json::json!([{"type": "boolean"}, {"const": {"$forgotten": true}}]);
    assert_eq!(schema["anyOf"], expected);
}

#[cfg(feature = "export")]
#[tokio::test]
async fn a_full_export_holds_only_the_stored_form() -> Result<()> {
    let store = Store::open("memory:").await?;
    store.append(named("ann", NAME)).await?;
    let mut export = annal::export::Export::full(&store).await?;
    let line = String::from_utf8_lossy(export.next().await?.unwrap());
    assert!(line.contains("$encrypted") && !line.contains(NAME), "{line}");
    Ok(())
}
