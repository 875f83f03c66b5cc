//! A small shop on Annal. [`Shop`] is all that a user interface needs; start reading at
//! `checkout.rs`.

mod checkout;
mod my_orders;
mod order;
mod payment;
mod receipts;
mod stock;
pub mod web;

use std::time::Duration;

use annal::{Compare, Consumer, ProcessManager, Result, Selection, Start, Store, View};

use self::checkout::Checkout;
pub use self::{
    my_orders::MyOrder,
    order::{Basket, Order, OrderEvent, Status},
    payment::{Payment, PaymentEvent},
    receipts::{Mail, MailFolder, Mailer},
    stock::{Stock, StockEvent},
};

/// A running shop. Clones share it.
///
/// Each command gives its position in the log, for [`Shop::my_orders`] to wait for.
#[derive(Clone)]
pub struct Shop {
    store: Store,
    payment_window: Duration,
    checkout: Consumer,
    receipts: Consumer,
    my_orders: View<MyOrder>,
}

impl Shop {
    /// Starts the shop's consumers, which go on from where they were.
    pub async fn open(store: &Store, mailer: impl Mailer) -> Result<Self> {
        // Before the checkout, which may confirm an order at once.
        let receipts = receipts::start(store, mailer).await?;
        let checkout = ProcessManager::<Checkout>::new("checkout", Start::Now);
        Ok(Self {
            store: store.clone(),
            payment_window: Duration::from_secs(15 * 60),
            checkout: checkout.start(store, checkout::act).await?,
            receipts,
            my_orders: store.view().await?,
        })
    }

    /// A handle whose orders must be paid for within `window`, in place of 15 minutes.
    #[must_use]
    pub fn payment_window(&self, window: Duration) -> Self {
        Self { payment_window: window, ..self.clone() }
    }

    /// Puts `units` more of an item on the shelf, and sets its price. Each delivery counts once.
    pub async fn restock(
        &self,
        delivery: &str,
        item: &str,
        units: u32,
        price_cents: u32,
    ) -> Result<u64> {
        let received = StockEvent::StockReceived { units, price_cents };
        let command =
            self.store.aggregate::<Stock>().decide(item, move |_| Ok(vec![received.clone()]));
        Ok(command.key(format!("restock/{delivery}"), &(units, price_cents)).await?.position)
    }

    /// Places an order at today's prices. The caller chooses `id`, so it is safe to send again.
    pub async fn place_order(&self, id: &str, customer: &str, basket: &Basket) -> Result<u64> {
        let order = self.store.aggregate::<Order>().target(id);
        let boundary = (order, stock::shelves(&self.store, basket));
        let (who, what, window) = (customer.to_owned(), basket.clone(), self.payment_window);
        let command = self.store.decide_with_time(boundary, move |(order, shelves), now| {
            let mut cents = 0_u64;
            for (stock, (item, &units)) in shelves.iter().zip(&what) {
                cents =
                    cents.checked_add(stock.price(item, units)?).ok_or("the order is too big")?;
            }
            let placed = order.place(&who, &what, cents, now.after(window))?;
            Ok((placed, vec![Vec::new(); shelves.len()]))
        });
        Ok(command.key(format!("place/{id}"), &(customer, basket)).await?.position)
    }

    /// Records that the order's price was paid. It is safe to send again.
    pub async fn pay(&self, id: &str) -> Result<u64> {
        let order = self.store.aggregate::<Order>().target(id);
        let payment = self.store.aggregate::<Payment>().target(id);
        let paid_for = id.to_owned();
        let command = self.store.decide((order, payment), move |(order, payment)| {
            order.require_placed()?;
            Ok((Vec::new(), payment.receive(&paid_for, order.cents)?))
        });
        Ok(command.key(format!("pay/{id}"), &()).await?.position)
    }

    /// Asks for an open order to be cancelled. It is safe to send again.
    pub async fn cancel(&self, id: &str) -> Result<u64> {
        let command = self.store.aggregate::<Order>().decide(id, Order::request_cancellation);
        Ok(command.key(format!("cancel/{id}"), &()).await?.position)
    }

    /// A customer's orders with their ids, newest first, as of `position` or later.
    pub async fn my_orders(&self, customer: &str, position: u64) -> Result<Vec<(String, MyOrder)>> {
        let theirs = Selection::all().filter(my_orders::CUSTOMER, Compare::Equal, customer);
        let mut orders = self.my_orders.at_least(position).list(theirs).await?;
        orders.sort_by_key(|(_, row)| std::cmp::Reverse(row.placed_at));
        Ok(orders)
    }

    /// The view of all orders, keyed by id, for watching one as it changes.
    pub fn orders(&self) -> &View<MyOrder> {
        &self.my_orders
    }

    /// An item's price and stock.
    pub async fn stock(&self, item: &str) -> Result<Stock> {
        let loaded = self.store.aggregate::<Stock>().load(item).await?;
        Ok(loaded.map(|loaded| Stock::clone(&loaded.state)).unwrap_or_default())
    }

    /// An order's payment.
    pub async fn payment(&self, id: &str) -> Result<Payment> {
        let loaded = self.store.aggregate::<Payment>().load(id).await?;
        Ok(loaded.map(|loaded| *loaded.state).unwrap_or_default())
    }

    /// The checkout, the receipt mailer and the view.
    pub fn consumers(&self) -> [&Consumer; 3] {
        [&self.checkout, &self.receipts, &self.my_orders]
    }

    /// Lets the consumers finish what they are doing, and stops them.
    pub async fn close(&self) {
        for consumer in self.consumers() {
            consumer.shutdown().await;
        }
    }
}
