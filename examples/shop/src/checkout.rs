//! The process that takes an order to its end: confirmed, or with all that was done for it undone.

use annal::{Aggregate, Event, HandlerError, Process, Step, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Basket, Order, Payment, StockEvent, stock::shelves};

/// What the checkout needs to know of orders and payments.
#[derive(Debug, Event, Serialize, Deserialize)]
#[event(ignore_unknown_fields)]
pub enum Input {
    OrderPlaced { basket: Basket, pay_by: Timestamp },
    CancellationRequested,
    PaymentReceived {},
}

#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize)]
pub enum CheckoutEvent {
    Started { basket: Basket, pay_by: Timestamp },
    Reserved,
    Paid,
    Completed,
    Abandoned { reason: String },
    ReleaseRequested,
    RefundRequested,
}

use CheckoutEvent::{
    Abandoned, Completed, Paid, RefundRequested, ReleaseRequested, Reserved, Started,
};

pub enum Reservation {
    Made,
    Refused(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    basket: Basket,
    pay_by: Option<Timestamp>,
    is_reserved: bool,
    is_paid: bool,
    has_ended: bool,
}

impl Aggregate for Checkout {
    type Event = CheckoutEvent;
    const CATEGORY: &str = "checkout";

    fn apply(&mut self, event: &CheckoutEvent) {
        match event {
            Started { basket, pay_by } => {
                (self.basket, self.pay_by) = (basket.clone(), Some(*pay_by))
            }
            Reserved => self.is_reserved = true,
            Paid => self.is_paid = true,
            Completed | Abandoned { .. } => self.has_ended = true,
            ReleaseRequested | RefundRequested => {}
        }
    }
}

impl Process for Checkout {
    type Input = Input;
    type Outcome = Reservation;
    const ABOUT: &str = "order";

    fn on_input(&self, input: &Input, _: Timestamp) -> Vec<CheckoutEvent> {
        match input {
            Input::OrderPlaced { basket, pay_by } => {
                vec![Started { basket: basket.clone(), pay_by: *pay_by }]
            }
            Input::CancellationRequested => self.abandon("the customer cancelled it"),
            Input::PaymentReceived {} if self.has_ended => vec![Paid, RefundRequested],
            Input::PaymentReceived {} if self.is_reserved => vec![Paid, Completed],
            Input::PaymentReceived {} => vec![Paid],
        }
    }

    fn on_outcome(&self, reservation: &Reservation) -> Vec<CheckoutEvent> {
        match reservation {
            Reservation::Made if self.has_ended => vec![Reserved, ReleaseRequested],
            Reservation::Made if self.is_paid => vec![Reserved, Completed],
            Reservation::Made => vec![Reserved],
            Reservation::Refused(reason) => self.abandon(reason),
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.pay_by.filter(|_| !self.is_paid && !self.has_ended)
    }

    fn on_deadline(&self, _: Timestamp) -> Vec<CheckoutEvent> {
        self.abandon("it was not paid for in time")
    }
}

impl Checkout {
    /// Ends it, and compensates for what has been done so far.
    fn abandon(&self, reason: &str) -> Vec<CheckoutEvent> {
        if self.has_ended {
            return Vec::new();
        }
        let mut events = vec![Abandoned { reason: reason.to_owned() }];
        events.extend(self.is_reserved.then_some(ReleaseRequested));
        events.extend(self.is_paid.then_some(RefundRequested));
        events
    }
}

/// The command that each of the checkout's events calls for.
pub async fn act(
    event: CheckoutEvent,
    step: Step<Checkout>,
) -> Result<Option<Reservation>, HandlerError> {
    let (store, id) = (step.store().clone(), step.id().to_owned());
    let basket = step.state().basket.clone();
    match event {
        Started { .. } => {
            let reserve = store.decide(shelves(&store, &basket), move |shelves| {
                let lines = shelves.iter().zip(&basket);
                lines.map(|(stock, (item, &units))| stock.reserve(&id, item, units)).collect()
            });
            return Ok(Some(match step.try_send(reserve).await? {
                Ok(_) => Reservation::Made,
                Err(refusal) => Reservation::Refused(refusal.to_string()),
            }));
        }
        ReleaseRequested => {
            let release = store.decide(shelves(&store, &basket), move |_| {
                let released =
                    |&units| vec![StockEvent::StockReleased { order: id.clone(), units }];
                Ok(basket.values().map(released).collect())
            });
            step.send(release).await?;
        }
        RefundRequested => {
            let payments = store.aggregate::<Payment>();
            step.send(payments.decide(id.clone(), move |payment| payment.refund(&id))).await?;
        }
        Completed => {
            step.send(store.aggregate::<Order>().decide(id, Order::confirm)).await?;
        }
        Abandoned { reason } => {
            let orders = store.aggregate::<Order>();
            step.send(orders.decide(id, move |order| order.cancel(&reason))).await?;
        }
        Reserved | Paid => {}
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use annal::testkit::given;

    use super::*;

    fn started() -> CheckoutEvent {
        Started { basket: [("tea".to_owned(), 1)].into(), pay_by: Timestamp::MAX }
    }

    fn abandoned(reason: &str) -> CheckoutEvent {
        Abandoned { reason: reason.to_owned() }
    }

    #[test]
    fn a_reservation_that_is_made_after_the_end_is_released() {
        given::<Checkout>([started(), abandoned("too late")])
            .when(|checkout| Ok(checkout.on_outcome(&Reservation::Made)))
            .then([Reserved, ReleaseRequested]);
    }

    #[test]
    fn a_payment_that_came_before_the_stock_ran_out_is_refunded() {
        given::<Checkout>([started(), Paid])
            .when(|checkout| Ok(checkout.on_outcome(&Reservation::Refused("no tea".into()))))
            .then([abandoned("no tea"), RefundRequested]);
    }

    #[test]
    fn a_completed_checkout_cannot_be_cancelled() {
        given::<Checkout>([started(), Reserved, Paid, Completed])
            .when(|checkout| Ok(checkout.on_input(&Input::CancellationRequested, Timestamp::MAX)))
            .then_nothing();
    }
}
