//! Back-filling, new versions, rebuilds and checks.

use annal::{Compare, Selection, SqliteSink, Timestamp, sink::Sink};

use super::*;

#[derive(Event, Serialize, Deserialize)]
enum CartEvent {
    ItemAdded {},
    CheckedOut {},
}

#[derive(Default, Serialize, Deserialize)]
struct CartState {
    checked_out: bool,
}

impl KeyedView for CartState {
    type Event = CartEvent;
    const NAME: &str = "carts";

    fn query() -> impl Into<Query> {
        Query::category("cart")
    }

    fn apply(&mut self, event: &CartEvent, _: Event<'_>) {
        self.checked_out |= matches!(event, CartEvent::CheckedOut {});
    }
}

#[derive(Default, Serialize, Deserialize)]
struct OpenCart {
    touched_at: Option<Timestamp>,
}

impl KeyedView for OpenCart {
    type Event = CartEvent;
    const NAME: &str = "open-carts";

    fn query() -> impl Into<Query> {
        Query::category("cart")
    }

    fn apply(&mut self, event: &CartEvent, stored: Event<'_>) {
        self.touched_at = matches!(event, CartEvent::ItemAdded {}).then(|| stored.occurred_at());
    }

    fn is_deleted(&self) -> bool {
        self.touched_at.is_none()
    }
}

async fn record(store: &Store, stream: &str, event: impl annal::DomainEvent, time: &str) {
    let event = annal::encode(stream, &event).unwrap().occurred_at(time.parse().unwrap());
    store.append(event).await.unwrap();
}

#[tokio::test]
async fn a_view_that_is_added_later_back_fills_itself() {
    let store = memory().await;
    let carts = store.view::<CartState>().await.unwrap().at_least(3);
    record(&store, "cart-1", CartEvent::ItemAdded {}, "2018-01-01").await;
    record(&store, "cart-2", CartEvent::ItemAdded {}, "2019-01-01").await;
    record(&store, "cart-2", CartEvent::CheckedOut {}, "2019-01-02").await;
    assert!(!carts.get("cart-1").await.unwrap().unwrap().checked_out);
    assert!(carts.get("cart-2").await.unwrap().unwrap().checked_out);

    let open = store.view::<OpenCart>().await.unwrap();
    let idle = open.list(Selection::all().filter("touched_at", Compare::Less, "2019-01-25")).await;
    assert_eq!(idle.unwrap().iter().map(|(cart, _)| cart).collect::<Vec<_>>(), ["cart-1"]);
}

#[tokio::test]
async fn play_time_is_summed_on_demand_with_nothing_stored() {
    #[derive(Event, Serialize, Deserialize)]
    enum Play {
        Started {},
        Stopped {},
    }
    let store = memory().await;
    record(&store, "player-1", Play::Started {}, "2027-03-01T09:00").await;
    record(&store, "player-1", Play::Stopped {}, "2027-03-01T09:40").await;
    record(&store, "player-1", Play::Started {}, "2027-03-02T20:00").await;
    record(&store, "player-1", Play::Stopped {}, "2027-03-02T21:05").await;
    let played =
        store.read(Query::stream("player-1")).fold(0, |micros, event, stored| match event {
            Play::Started {} => *micros -= stored.occurred_at().micros(),
            Play::Stopped {} => *micros += stored.occurred_at().micros(),
        });
    assert_eq!(played.await.unwrap(), 105 * 60_000_000);
    assert_eq!(store.consumers().list().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_projections_rebuilt_twice_under_writes_never_go_back_and_equal_a_fresh_fold() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let events = (0..5000).map(|index| received(&format!("item-{}", index % 2500), 1));
    let mut head = store.append(Append::new(events)).await.unwrap().position;
    let (view, stock) =
        (store.view::<Total<1>>().await.unwrap(), store.view::<Stock>().await.unwrap());
    let sink = SqliteSink::beside(&store, "total").await.unwrap();
    for _ in 0..2 {
        Consumer::until_idle(&[&view, &stock]).await.unwrap();
        let old = sink.live("total").await.unwrap().unwrap().id;
        for name in ["total", "stock"] {
            store.consumers().rebuild(name).await.unwrap();
        }
        eventually(async || {
            head = receive(&store, "item-0", 1).await;
            assert_eq!(total(&view.at_least(head)).await, head as i64);
            sink.live("total").await.unwrap().unwrap().id != old
        })
        .await;
    }
    Consumer::until_idle(&[&view, &stock]).await.unwrap();
    assert_eq!(total(&view).await, head as i64);
    let rows = stock.list(Selection::all()).await.unwrap();
    assert_eq!(rows.iter().map(|(_, row)| row.events).sum::<u64>(), head);
    let check = stock.check().await.unwrap();
    assert_eq!((check.rows, check.differences), (2500, vec![]));
}

#[tokio::test]
async fn the_old_version_answers_until_the_new_one_is_whole_and_returns_once_that_is_gone() {
    let (store, sink) = (memory().await, SqliteSink::memory().await.unwrap());
    let old = store.view_in::<Total<1>>(sink.clone()).await.unwrap();
    receive(&store, "item-1", 2).await;
    old.wait_for(receive(&store, "item-1", 3).await).await.unwrap();

    let broken = store.view_in::<Total<2, 10, 3>>(sink.clone()).await.unwrap();
    assert!(broken.catch_up().await.unwrap_err().to_string().contains("position 2"));
    assert_eq!(total(&broken.at_least(receive(&store, "item-1", 1).await)).await, 6);
    broken.shutdown().await;

    let new = store.view_in::<Total<3, 10>>(sink.clone()).await.unwrap();
    new.catch_up().await.unwrap();
    let switched = sink.live("total").await.unwrap().unwrap().id;
    assert_eq!(total(&old.at_least(receive(&store, "item-1", 1).await)).await, 70);
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(sink.live("total").await.unwrap().unwrap().id, switched, "the old build gives way");

    new.shutdown().await;
    eventually(async || total(&old).await == 7).await;
}

#[tokio::test]
async fn a_check_lists_the_rows_of_a_fold_that_changed_under_the_same_version() {
    let (store, sink) = (memory().await, SqliteSink::memory().await.unwrap());
    receive(&store, "item-1", 2).await;
    let before = store.view_in::<Total<1>>(sink.clone()).await.unwrap();
    before.catch_up().await.unwrap();
    before.shutdown().await;
    let check = store.view_in::<Total<1, 10>>(sink).await.unwrap().check().await.unwrap();
    let (live, replayed) = (Some("2".to_owned()), Some("20".to_owned()));
    assert_eq!(check.differences, [annal::Difference { key: "all".into(), live, replayed }]);
}

#[tokio::test]
async fn a_rebuild_that_fails_leaves_the_rows_in_service_running() {
    let (store, sink) = (memory().await, SqliteSink::memory().await.unwrap());
    receive(&store, "item-1", 1).await;
    receive(&store, "item-1", 2).await;
    let before = store.view_in::<Total<1>>(sink.clone()).await.unwrap();
    before.catch_up().await.unwrap();
    before.shutdown().await;
    let view = store.view_in::<Total<1, 1, 2>>(sink).await.unwrap();
    store.consumers().rebuild("total").await.unwrap();
    assert!(view.catch_up().await.unwrap_err().to_string().contains("its rebuild has stopped"));
    assert_eq!(total(&view.at_least(receive(&store, "item-1", 4).await)).await, 7);
    let status = state_becomes(&store, "total", ConsumerState::Failed).await;
    assert_eq!(status.rebuilt_to, Some(1));
}

#[tokio::test]
async fn more_keys_than_the_cache_holds_are_folded_right() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let keys: Vec<_> = (0..104_000).chain(0..1000).collect();
    for keys in keys.chunks(1000) {
        let events = keys.iter().map(|key| received(&format!("item-{key}"), 1));
        store.append(Append::new(events)).await.unwrap();
    }
    let stock = store.view::<Stock>().await.unwrap();
    stock.catch_up().await.unwrap();
    let twice = stock.list(Selection::all().filter("units", Compare::Equal, 2)).await.unwrap();
    assert_eq!(twice.len(), 1000);
}

/// Version 1 reads items. Version 2 reads spares instead, and cannot be built.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Shelf<const VERSION: u32> {
    units: i64,
}

impl<const VERSION: u32> KeyedView for Shelf<VERSION> {
    type Event = StockEvent;
    const NAME: &str = "shelf";
    const VERSION: Option<u32> = Some(VERSION);

    fn query() -> impl Into<Query> {
        Query::category(if VERSION == 1 { "item" } else { "spare" })
    }

    fn apply(&mut self, _: &StockEvent, _: Event<'_>) {
        assert_eq!(VERSION, 1, "the switch must not come");
        self.units += 1;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_of_an_earlier_query_answer_neither_for_a_write_nor_past_an_erasure() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let old = store.view::<Shelf<1>>().await.unwrap();
    let named = NewEvent::new("item-1", "Discontinued", r#"{"reason":"Ann left"}"#);
    store.append(named.personal("/reason", "ann")).await.unwrap();
    let written = receive(&store, "spare-1", 1).await;
    old.wait_for(written).await.unwrap();
    old.shutdown().await;

    let new = store.view::<Shelf<2>>().await.unwrap().timeout(Duration::from_millis(300));
    eventually(async || new.get("item-1").await.is_ok_and(|row| row.is_some())).await;
    let unread = new.at_least(written).get("spare-1").await;
    std::assert_matches!(unread, Err(annal::Error::Behind { .. }));

    store.forget("ann").await.unwrap();
    let message = new.get("item-1").await.unwrap_err().to_string();
    assert!(message.contains("has yet to erase"), "{message}");
}
