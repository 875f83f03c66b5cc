//! Each way through the checkout, on a fake clock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use annal::{HandlerError, testkit::World};
use shop::{Mail, Mailer, Payment, Shop, Status};

use crate::{CUSTOMER, basket};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
struct Outbox(Arc<Mutex<Vec<Mail>>>);

impl Mailer for Outbox {
    async fn send(&self, mail: Mail) -> Result<(), HandlerError> {
        self.0.lock().unwrap().push(mail);
        Ok(())
    }
}

struct Scene {
    world: World,
    shop: Shop,
    outbox: Outbox,
}

impl Scene {
    /// Five cups and one pot were in stock, and order 1 holds two cups and the pot.
    async fn new() -> Self {
        let (world, outbox) = (World::default(), Outbox::default());
        let shop = Shop::open(world.store(), outbox.clone()).await.unwrap();
        shop.restock("a", "cup", 5, 300).await.unwrap();
        shop.restock("b", "pot", 1, 2005).await.unwrap();
        shop.place_order("1", CUSTOMER, &basket(&[("cup", 2), ("pot", 1)])).await.unwrap();
        let scene = Self { world, shop, outbox };
        assert_eq!(scene.settled("1").await, (Status::Open, Payment::Unpaid, [3, 0]));
        scene
    }

    async fn settled(&self, id: &str) -> (Status, Payment, [i64; 2]) {
        let Self { world, shop, .. } = self;
        world.run_until_idle(&shop.consumers()).await.unwrap();
        let status = shop.orders().get(id).await.unwrap().unwrap().order.status;
        let available = async |item| shop.stock(item).await.unwrap().available;
        (status, shop.payment(id).await.unwrap(), [available("cup").await, available("pot").await])
    }

    fn mail(&self) -> Vec<Mail> {
        self.outbox.0.lock().unwrap().clone()
    }
}

fn cancelled(reason: &str) -> Status {
    Status::Cancelled(reason.to_owned())
}

#[tokio::test]
async fn an_order_that_is_paid_in_time_is_confirmed_and_gets_one_receipt_despite_a_rebuild() {
    let scene = Scene::new().await;
    scene.world.advance(14 * MINUTE);
    scene.shop.pay("1").await.unwrap();
    scene.shop.pay("1").await.unwrap();
    scene.world.advance(60 * MINUTE);
    let confirmed = (Status::Confirmed, Payment::Paid(2605), [3, 0]);
    assert_eq!(scene.settled("1").await, confirmed);

    scene.world.store().consumers().rebuild("my-orders").await.unwrap();
    assert_eq!(scene.settled("1").await, confirmed);
    let mail: Vec<_> = scene.mail().into_iter().map(|mail| (mail.to, mail.text)).collect();
    assert_eq!(mail, [(CUSTOMER.into(), "Thank you for order-1. You paid 26.05.".into())]);
}

#[tokio::test]
async fn an_unpaid_order_gives_its_stock_back_and_a_late_payment_is_refunded() {
    let scene = Scene::new().await;
    let expired = cancelled("it was not paid for in time");
    scene.world.advance(15 * MINUTE);
    assert_eq!(scene.settled("1").await, (expired.clone(), Payment::Unpaid, [5, 1]));
    scene.shop.pay("1").await.unwrap();
    assert_eq!(scene.settled("1").await, (expired, Payment::Refunded, [5, 1]));
    assert_eq!(scene.mail(), []);
}

#[tokio::test]
async fn an_order_with_one_item_out_of_stock_reserves_none_and_is_refunded() {
    let scene = Scene::new().await;
    scene.shop.place_order("2", CUSTOMER, &basket(&[("cup", 1), ("pot", 1)])).await.unwrap();
    scene.shop.pay("2").await.unwrap();
    let expected = (cancelled("pot is out of stock"), Payment::Refunded, [3, 0]);
    assert_eq!(scene.settled("2").await, expected);
}

#[tokio::test]
async fn a_customer_can_cancel_an_open_order() {
    let scene = Scene::new().await;
    scene.shop.cancel("1").await.unwrap();
    let expected = (cancelled("the customer cancelled it"), Payment::Unpaid, [5, 1]);
    assert_eq!(scene.settled("1").await, expected);
}

#[tokio::test]
async fn customers_see_their_own_orders_at_once_and_newest_first() {
    let Scene { world, shop, .. } = Scene::new().await;
    let cup = basket(&[("cup", 1)]);
    world.advance(MINUTE);
    shop.place_order("2", "other@example.com", &cup).await.unwrap();
    let position = shop.place_order("3", CUSTOMER, &cup).await.unwrap();
    let orders = shop.my_orders(CUSTOMER, position).await.unwrap();
    assert_eq!(orders.iter().map(|(id, _)| id).collect::<Vec<_>>(), ["3", "1"]);
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    let Scene { shop, .. } = Scene::new().await;
    let cup = basket(&[("cup", 1)]);
    for (answer, cause) in [
        (shop.place_order("2", CUSTOMER, &basket(&[])).await, "needs an item"),
        (shop.place_order("2", CUSTOMER, &basket(&[("cup", 0)])).await, "at least one unit"),
        (shop.place_order("2", CUSTOMER, &basket(&[("jug", 1)])).await, "not for sale"),
        (shop.place_order("2", "a@example.com\r\nBcc:b", &cup).await, "not a mail address"),
        (shop.place_order("1", CUSTOMER, &cup).await, "already used"),
        (shop.pay("2").await, "no such order"),
        (shop.cancel("2").await, "no such order"),
    ] {
        let message = answer.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
