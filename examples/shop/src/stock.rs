//! An item's price, and how many are on the shelf.

use annal::{Aggregate, Event, Refusal, Store, Target};
use serde::{Deserialize, Serialize};

use crate::Basket;

/// What happens to an item's stock.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum StockEvent {
    StockReceived { units: u32, price_cents: u32 },
    StockReserved { order: String, units: u32 },
    StockReleased { order: String, units: u32 },
}

/// One item's stock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stock {
    /// The price of a unit, once the item is for sale.
    pub price_cents: Option<u32>,
    /// The units that no order holds.
    pub available: i64,
}

impl Aggregate for Stock {
    type Event = StockEvent;
    const CATEGORY: &str = "stock";

    fn apply(&mut self, event: &StockEvent) {
        match *event {
            StockEvent::StockReceived { units, price_cents } => {
                self.price_cents = Some(price_cents);
                self.available += i64::from(units);
            }
            StockEvent::StockReserved { units, .. } => self.available -= i64::from(units),
            StockEvent::StockReleased { units, .. } => self.available += i64::from(units),
        }
    }
}

impl Stock {
    pub(crate) fn price(&self, item: &str, units: u32) -> Result<u64, Refusal> {
        let price = self.price_cents.ok_or_else(|| format!("{item:?} is not for sale"))?;
        Ok(u64::from(price) * u64::from(units))
    }

    pub(crate) fn reserve(
        &self,
        order: &str,
        item: &str,
        units: u32,
    ) -> Result<Vec<StockEvent>, Refusal> {
        if self.available < units.into() {
            return Err(format!("{item} is out of stock").into());
        }
        Ok(vec![StockEvent::StockReserved { order: order.to_owned(), units }])
    }
}

/// The stock of each item in `basket`, in the basket's order.
pub(crate) fn shelves(store: &Store, basket: &Basket) -> Vec<Target<Stock>> {
    let stock = store.aggregate::<Stock>();
    basket.keys().map(|item| stock.target(item)).collect()
}
