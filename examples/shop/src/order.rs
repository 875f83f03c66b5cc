//! What a customer asked for, and how it ended.

use std::collections::BTreeMap;

use annal::{Aggregate, Event, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

/// Units by item.
pub type Basket = BTreeMap<String, u32>;

/// What happens to an order.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum OrderEvent {
    OrderPlaced { customer: String, basket: Basket, cents: u64, pay_by: Timestamp },
    CancellationRequested,
    OrderConfirmed { customer: String, cents: u64 },
    OrderCancelled { reason: String },
}

/// How far an order has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Status {
    /// It waits for stock or payment.
    #[default]
    Open,
    /// It is paid for, and its stock is reserved.
    Confirmed,
    /// It was given up, for this reason.
    Cancelled(String),
}

/// An order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// The customer's mail address.
    pub customer: String,
    /// What is in it. Empty until it is placed.
    pub basket: Basket,
    /// Its price.
    pub cents: u64,
    /// When it is cancelled unless it has been paid for.
    pub pay_by: Timestamp,
    /// How far it has got.
    pub status: Status,
}

impl Aggregate for Order {
    type Event = OrderEvent;
    const CATEGORY: &str = "order";

    fn apply(&mut self, event: &OrderEvent) {
        match event.clone() {
            OrderEvent::OrderPlaced { customer, basket, cents, pay_by } => {
                *self = Self { customer, basket, cents, pay_by, status: Status::Open };
            }
            OrderEvent::CancellationRequested => {}
            OrderEvent::OrderConfirmed { .. } => self.status = Status::Confirmed,
            OrderEvent::OrderCancelled { reason } => self.status = Status::Cancelled(reason),
        }
    }
}

type Decision = Result<Vec<OrderEvent>, Refusal>;

impl Order {
    pub(crate) fn place(
        &self,
        customer: &str,
        basket: &Basket,
        cents: u64,
        pay_by: Timestamp,
    ) -> Decision {
        if !self.basket.is_empty() {
            return Err("there is already an order with this id".into());
        }
        if !customer.contains('@') || customer.contains(|c: char| c.is_control() || c == ' ') {
            return Err(format!("{customer:?} is not a mail address").into());
        }
        if basket.is_empty() || basket.values().any(|&units| units == 0) {
            return Err("an order needs an item, and at least one unit of each".into());
        }
        let (customer, basket) = (customer.to_owned(), basket.clone());
        Ok(vec![OrderEvent::OrderPlaced { customer, basket, cents, pay_by }])
    }

    /// Only a request: the checkout may be confirming the order at this moment.
    pub(crate) fn request_cancellation(&self) -> Decision {
        self.require_open().map(|()| vec![OrderEvent::CancellationRequested])
    }

    pub(crate) fn confirm(&self) -> Decision {
        let (customer, cents) = (self.customer.clone(), self.cents);
        self.require_open().map(|()| vec![OrderEvent::OrderConfirmed { customer, cents }])
    }

    pub(crate) fn cancel(&self, reason: &str) -> Decision {
        self.require_open().map(|()| vec![OrderEvent::OrderCancelled { reason: reason.into() }])
    }

    pub(crate) fn require_placed(&self) -> Result<(), Refusal> {
        if self.basket.is_empty() { Err("there is no such order".into()) } else { Ok(()) }
    }

    fn require_open(&self) -> Result<(), Refusal> {
        match self.status {
            Status::Open => self.require_placed(),
            Status::Confirmed => Err("the order is already confirmed".into()),
            Status::Cancelled(_) => Err("the order is already cancelled".into()),
        }
    }
}
