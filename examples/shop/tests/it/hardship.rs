//! A day's trade through kills and faults, after which the books must add up.

use std::{
    env, fs,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use annal::{Access, Consumer, Error, Query, Store, testkit::World};
use shop::{MailFolder, Payment, Shop, Status};

use crate::{CUSTOMER, basket};

const CUPS: u32 = 1000;
const CHILD_FOLDER: &str = "SHOP_TEST_CHILD_FOLDER";

/// What is done with each order, in turn.
#[derive(Clone, Copy)]
enum Plan {
    Pay,
    Cancel,
    LetExpire,
    PayForTooMany,
}

fn plans(orders: usize) -> impl Iterator<Item = (String, Plan)> {
    let plans = [Plan::Pay, Plan::Cancel, Plan::LetExpire, Plan::PayForTooMany];
    (0..orders).map(|id| id.to_string()).zip(plans.into_iter().cycle())
}

/// Every command is keyed, so this can be run again from the top.
async fn trade(shop: &Shop, orders: usize) {
    persist(async || shop.restock("a", "cup", CUPS, 100).await).await;
    persist(async || shop.restock("b", "pot", CUPS, 1000).await).await;
    for (id, plan) in plans(orders) {
        let pots = if let Plan::PayForTooMany = plan { CUPS + 1 } else { 1 };
        let window = if let Plan::LetExpire = plan { 30 } else { 3_600_000 };
        let shop = shop.payment_window(Duration::from_millis(window));
        let basket = basket(&[("cup", 2), ("pot", pots)]);
        persist(async || shop.place_order(&id, CUSTOMER, &basket).await).await;
        match plan {
            Plan::Pay | Plan::PayForTooMany => persist(async || shop.pay(&id).await).await,
            Plan::Cancel => persist(async || shop.cancel(&id).await).await,
            Plan::LetExpire => {}
        }
    }
}

async fn persist(send: impl AsyncFn() -> annal::Result<u64>) {
    while let Err(error) = send().await {
        std::assert_matches!(error, Error::Unavailable { .. });
    }
}

async fn check_the_books(store: &Store, shop: &Shop, mail: &Path, orders: usize) {
    let cancelled = |reason: &str| Status::Cancelled(reason.to_owned());
    for (id, plan) in plans(orders) {
        let expected = match plan {
            Plan::Pay => (Status::Confirmed, Payment::Paid(1200)),
            Plan::Cancel => (cancelled("the customer cancelled it"), Payment::Unpaid),
            Plan::LetExpire => (cancelled("it was not paid for in time"), Payment::Unpaid),
            Plan::PayForTooMany => (cancelled("pot is out of stock"), Payment::Refunded),
        };
        let status = shop.orders().get(&id).await.unwrap().unwrap().order.status;
        assert_eq!((status, shop.payment(&id).await.unwrap()), expected, "order {id}");
    }
    let each = orders / 4;
    assert_eq!(shop.stock("cup").await.unwrap().available, i64::from(CUPS) - 2 * each as i64);
    for (kind, expected) in [
        ("StockReserved", 6 * each),
        ("StockReleased", 4 * each),
        ("OrderConfirmed", each),
        ("OrderCancelled", 3 * each),
        ("PaymentRefunded", each),
    ] {
        assert_eq!(count(store, Query::types([kind])).await, expected, "{kind}");
    }
    let files = fs::read_dir(mail).unwrap().map(|file| file.unwrap().path());
    assert_eq!(files.filter(|path| path.extension().is_some_and(|it| it == "eml")).count(), each);
    for consumer in store.consumers().list().await.unwrap() {
        assert_eq!((consumer.parked, consumer.error), (0, None), "{}", consumer.name);
    }
}

async fn count(store: &Store, query: impl Into<Query>) -> usize {
    store.read(query).collect().await.unwrap().len()
}

async fn eventually(holds: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came true");
        tokio::time::sleep(Duration::from_micros(200)).await;
    }
}

#[tokio::test]
async fn the_books_add_up_through_conflicts_lost_replies_and_redeliveries() {
    const ORDERS: usize = 24;
    let (world, mail) = (World::default(), tempfile::tempdir().unwrap());
    let shop = Shop::open(world.store(), MailFolder(mail.path().into())).await.unwrap();
    world.faults().inject_at_random(7, 0.1);
    trade(&shop, ORDERS).await;
    world.advance(Duration::from_secs(1));
    world.run_until_idle(&shop.consumers()).await.unwrap();
    check_the_books(world.store(), &shop, mail.path(), ORDERS).await;

    let [checkout, receipts, _] = shop.consumers();
    world.redeliver(checkout, 0).await.unwrap();
    world.redeliver(receipts, 0).await.unwrap();
    world.run_until_idle(&shop.consumers()).await.unwrap();
    check_the_books(world.store(), &shop, mail.path(), ORDERS).await;
}

/// Sends SIGKILL when it is dropped.
struct Doomed(Child);

impl Drop for Doomed {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

async fn open(folder: &Path) -> (Store, Shop) {
    let store = Store::open(folder.join("store")).await.unwrap();
    let shop = Shop::open(&store, MailFolder(folder.join("mail"))).await.unwrap();
    (store, shop)
}

#[tokio::test]
async fn the_books_add_up_after_kills_at_random_points() {
    const ORDERS: usize = 80;
    if let Some(folder) = env::var_os(CHILD_FOLDER) {
        let (_store, shop) = open(folder.as_ref()).await;
        trade(&shop, ORDERS).await;
        return std::future::pending().await;
    }
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().join("store");
    Store::open(&location).await.unwrap().close().await.unwrap();
    // Every checkout comes to at least three events.
    let all_steps = ORDERS * 3;
    let steps = async || {
        let reader = Store::open_for(&location, Access::Read).await.unwrap();
        count(&reader, Query::category("checkout")).await
    };

    let (mut random, mut kills) = (fastrand::Rng::with_seed(15), 0);
    while steps().await < all_steps {
        let goal = all_steps.min(steps().await + random.usize(1..25));
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]).stdout(Stdio::null());
        let _child = Doomed(command.env(CHILD_FOLDER, folder.path()).spawn().unwrap());
        eventually(async || steps().await >= goal).await;
        std::thread::sleep(Duration::from_micros(random.u64(..2000)));
        kills += 1;
    }
    println!("killed {kills} times");

    let (store, shop) = open(folder.path()).await;
    trade(&shop, ORDERS).await;
    let ends = || Query::types(["OrderConfirmed", "OrderCancelled"]);
    eventually(async || count(&store, ends()).await >= ORDERS).await;
    Consumer::until_idle(&shop.consumers()).await.unwrap();
    check_the_books(&store, &shop, &folder.path().join("mail"), ORDERS).await;
}
