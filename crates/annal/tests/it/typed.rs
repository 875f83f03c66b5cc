use annal::{DomainEvent, Error, Event, Metadata, NewEvent, Query, Result, Store};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Placed {
        #[event(tag)]
        customer: u32,
        lines: Vec<Line>,
    },
    #[event(name = "Paid", alias = "Settled", version = 2)]
    Charged(Payment),
    #[event(tags = Self::ending)]
    Cancelled,
    #[event(ignore_unknown_fields)]
    Noted { weight: f64 },
    Moved {
        #[serde(flatten)]
        line: Line,
    },
}

impl Order {
    fn ending(&self) -> [&'static str; 1] {
        ["ended"]
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    #[serde(alias = "article")]
    item: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
struct Payment {
    cents: u128,
}

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
struct Pinged;

fn line() -> Line {
    Line { item: "pen".into(), note: None }
}

async fn read<E: DomainEvent>(event: NewEvent) -> Result<E> {
    let store = Store::open("memory:").await?;
    store.append(event).await?;
    let batch = store.read(Query::all()).next().await?.unwrap();
    Ok(annal::decode(batch.get(0).unwrap())?.next().unwrap())
}

fn raw(name: &'static str, schema_version: u32, data: &str) -> NewEvent {
    NewEvent { schema_version, ..NewEvent::new("order-1", name, data) }
}

async fn is_stored_as<E: DomainEvent + PartialEq + std::fmt::Debug>(event: E, stored: NewEvent) {
    assert_eq!(annal::encode("order-1", &event).unwrap(), stored);
    assert_eq!(read::<E>(stored).await.unwrap(), event);
}

#[tokio::test]
async fn stored_data_is_the_fields_alone_under_a_stable_name() {
    let placed = raw("Placed", 1, r#"{"customer":41,"lines":[{"item":"pen"}]}"#).tag("customer:41");
    is_stored_as(Order::Placed { customer: 41, lines: vec![line()] }, placed).await;
    let paid = raw("Paid", 2, r#"{"cents":12345678901234567890123}"#);
    is_stored_as(Order::Charged(Payment { cents: 12345678901234567890123 }), paid).await;
    is_stored_as(Order::Cancelled, raw("Cancelled", 1, "{}").tag("ended")).await;
    is_stored_as(Order::Moved { line: line() }, raw("Moved", 1, r#"{"item":"pen"}"#)).await;
    is_stored_as(Payment { cents: 5 }, raw("Payment", 1, r#"{"cents":5}"#)).await;
    is_stored_as(Pinged, raw("Pinged", 1, "{}")).await;
    let names: Vec<_> = Order::type_names().collect();
    assert_eq!(names, ["Placed", "Paid", "Settled", "Cancelled", "Noted", "Moved"]);
}

#[tokio::test]
async fn what_the_code_does_not_know_is_an_error_that_names_it() {
    for (event, expected) in [
        (raw("Shipped", 1, "{}"), r#"unknown type "Shipped""#),
        (raw("Paid", 3, r#"{"cents":1}"#), "schema version 3, newer"),
        (raw("Paid", 1, r#"{"cents":1}"#), "schema version 1, older"),
        (raw("Paid", 2, r#"{"cents":"1"}"#), "Paid: "),
        (raw("Paid", 2, r#"{"cents":1,"fee":2}"#), r#"unknown field "fee""#),
        (raw("Cancelled", 1, r#"{"why":null}"#), r#"unknown field "why""#),
        (raw("Moved", 1, r#"{"item":"pen","fee":2}"#), r#"unknown field "fee""#),
        (
            raw("Placed", 1, r#"{"customer":1,"lines":[{"item":"a"},{"item":"b","fee":2}]}"#),
            r#"unknown field "lines.fee""#,
        ),
    ] {
        let Err(Error::Unreadable { stream, version: 1, cause }) = read::<Order>(event).await
        else {
            panic!("{expected} was not reported");
        };
        assert!(stream == "order-1" && cause.contains(expected), "{cause}");
    }
}

#[tokio::test]
async fn aliases_empty_fields_and_declared_ignorance_are_not_unknown() {
    let moved = read(raw("Moved", 1, r#"{"article":"pen","note":null}"#)).await;
    assert_eq!(Order::Moved { line: line() }, moved.unwrap());
    let settled = read(raw("Settled", 2, r#"{"cents":1}"#)).await;
    assert_eq!(Order::Charged(Payment { cents: 1 }), settled.unwrap());
    let noted = read(raw("Noted", 1, r#"{"weight":0.5,"fee":2}"#)).await;
    assert_eq!(Order::Noted { weight: 0.5 }, noted.unwrap());
}

#[test]
fn an_event_that_could_not_be_read_back_is_not_encoded() {
    let error = annal::encode("order-1", &Order::Noted { weight: f64::NAN }).unwrap_err();
    assert!(error.to_string().starts_with("data: could not be read back: Noted"), "{error}");
}

#[tokio::test]
async fn what_follows_an_event_keeps_its_conversation() -> Result<()> {
    let store = Store::open("memory:").await?;
    let metadata = Metadata::default().correlated("request-91").to_payload()?;
    store.append(raw("Pinged", 1, "{}")).await?;
    store.append(raw("Pinged", 1, "{}").metadata(metadata)).await?;
    let batch = store.read(Query::all()).next().await?.unwrap();
    let (plain, correlated) = (batch.get(0).unwrap(), batch.get(1).unwrap());
    assert_eq!(Metadata::following(plain).correlation_id(), Some(plain.id().to_string()));
    let next = Metadata::following(correlated);
    assert_eq!(next.correlation_id().as_deref(), Some("request-91"));
    assert_eq!(next.causation_id(), Some(correlated.id().to_string()));
    Ok(())
}
