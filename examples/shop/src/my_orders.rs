//! The read model behind a customer's list of orders.

use annal::{Aggregate, Event, KeyedView, Query, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Order, OrderEvent};

/// One order in its customer's list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MyOrder {
    /// When it was placed.
    pub placed_at: Timestamp,
    /// The order as it stands.
    pub order: Order,
}

pub(crate) const CUSTOMER: &str = "order.customer";

impl KeyedView for MyOrder {
    type Event = OrderEvent;
    const NAME: &str = "my-orders";
    const INDEXES: &[&str] = &[CUSTOMER];

    fn query() -> impl Into<Query> {
        Query::category(Order::CATEGORY)
    }

    fn key(_: &OrderEvent, stored: Event<'_>) -> Option<String> {
        stored.stream().split_once('-').map(|(_, id)| id.to_owned())
    }

    fn apply(&mut self, event: &OrderEvent, stored: Event<'_>) {
        if let OrderEvent::OrderPlaced { .. } = event {
            self.placed_at = stored.occurred_at();
        }
        self.order.apply(event);
    }
}
