//! The money for one order, whose id it shares.

use annal::{Aggregate, Event, Refusal};
use serde::{Deserialize, Serialize};

/// What happens to a payment. The tag is what takes it to its order's checkout.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum PaymentEvent {
    PaymentReceived {
        #[event(tag)]
        order: String,
        cents: u64,
    },
    PaymentRefunded {
        #[event(tag)]
        order: String,
        cents: u64,
    },
}

/// An order's payment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Payment {
    /// Nothing has come.
    #[default]
    Unpaid,
    /// The shop holds this many cents.
    Paid(u64),
    /// The shop has given it back.
    Refunded,
}

impl Aggregate for Payment {
    type Event = PaymentEvent;
    const CATEGORY: &str = "payment";

    fn apply(&mut self, event: &PaymentEvent) {
        *self = match *event {
            PaymentEvent::PaymentReceived { cents, .. } => Self::Paid(cents),
            PaymentEvent::PaymentRefunded { .. } => Self::Refunded,
        };
    }
}

impl Payment {
    /// Money that comes too late is recorded all the same, so that it gets refunded.
    pub(crate) fn receive(&self, order: &str, cents: u64) -> Result<Vec<PaymentEvent>, Refusal> {
        let Self::Unpaid = self else { return Err("the order has already been paid for".into()) };
        Ok(vec![PaymentEvent::PaymentReceived { order: order.to_owned(), cents }])
    }

    pub(crate) fn refund(&self, order: &str) -> Result<Vec<PaymentEvent>, Refusal> {
        let Self::Paid(cents) = *self else { return Err("there is nothing to refund".into()) };
        Ok(vec![PaymentEvent::PaymentRefunded { order: order.to_owned(), cents }])
    }
}
