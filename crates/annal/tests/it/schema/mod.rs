//! Changing events once they are stored, with the history that these tests share.

mod check;
mod codec;
mod json;
#[cfg(feature = "json-schema")]
mod json_schema;
mod renamed_decisions;
mod samples;
mod upcasters;

use annal::{
    Aggregate, Append, DomainEvent, Error, Event, NewEvent, Query, Result, Store, schema::Upcasters,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize)]
#[event(upcasters = earlier_payments)]
enum Payment {
    #[event(name = "PaymentCharged", version = 3)]
    Charged { cents: i64, currency: String, processor: String, processor_txn_id: String },
    #[event(alias = "Reversed")]
    Refunded { cents: i64, reason: Option<String> },
}

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
#[event(name = "PaymentCharged", version = 2, upcasters = first_charges)]
struct ChargedV2 {
    amount: i64,
    currency: String,
    processor: String,
    processor_txn_id: String,
}

#[derive(Event, Serialize, Deserialize)]
struct Corrected {
    wrong: i64,
    right: i64,
}

fn first_charges() -> Upcasters {
    Upcasters::new().json(("PaymentCharged", 1), |data| {
        data.set("/processor", "legacy")?;
        Ok(data.set("/processor_txn_id", "unknown")?)
    })
}

fn earlier_payments() -> Upcasters {
    first_charges()
        .typed(|ChargedV2 { amount, currency, processor, processor_txn_id }| {
            Ok(Payment::Charged { cents: amount * 100, currency, processor, processor_txn_id })
        })
        .rename(("Billed", 1), ("PaymentCharged", 1))
        .split(|old: Corrected| Ok(vec![refund(old.wrong), legacy_charge(old.right)]))
        .discard(("Viewed", 1))
}

fn legacy_charge(cents: i64) -> Payment {
    let (processor, processor_txn_id) = ("legacy".into(), "unknown".into());
    Payment::Charged { cents, currency: "EUR".into(), processor, processor_txn_id }
}

fn refund(cents: i64) -> Payment {
    Payment::Refunded { cents, reason: None }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Payments(Vec<Payment>);

impl Aggregate for Payments {
    type Event = Payment;
    const CATEGORY: &str = "payment";

    fn apply(&mut self, event: &Payment) {
        self.0.push(event.clone());
    }
}

const FIRST_CHARGE: &str = r#"{"amount":7,"currency":"EUR"}"#;

fn raw(name: &'static str, schema_version: u32, data: &str) -> NewEvent {
    NewEvent { schema_version, ..NewEvent::new("payment-1", name, data) }
}

async fn holding(events: impl IntoIterator<Item = NewEvent>) -> Store {
    let store = Store::open("memory:").await.unwrap();
    store.append(Append::new(events)).await.unwrap();
    store
}

async fn read<E: DomainEvent>(store: &Store, query: impl Into<Query>) -> Result<Vec<E>> {
    store.read(query).fold(Vec::new(), |events, event, _| events.push(event)).await
}

async fn read_one<E: DomainEvent>(event: NewEvent) -> Result<Vec<E>> {
    read(&holding([event]).await, Query::all()).await
}

async fn why_unreadable<E: DomainEvent>(event: NewEvent) -> String {
    match read_one::<E>(event).await {
        Err(Error::Unreadable { stream, version: 1, cause }) if stream == "payment-1" => cause,
        other => panic!("it was not refused as unreadable: {:?}", other.err()),
    }
}
