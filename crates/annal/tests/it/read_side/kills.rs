//! Consumers in processes that are killed.

use annal::{Access, Selection, Sqlite, sink::Sink};

use super::*;

async fn run_stock_for_ever(folder: &Path) {
    let store = Store::open_for(folder, Access::Read).await.unwrap();
    let _stock = store.view::<Stock>().await.unwrap();
    std::future::pending::<()>().await;
}

#[tokio::test]
async fn a_hundred_in_and_ninety_five_out_show_five_however_often_the_projector_is_killed() {
    if let Some(folder) = folder_if_child() {
        return run_stock_for_ever(&folder).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let sink = Sqlite::beside(&store, "stock").await.unwrap();
    let mut events = (0..195).map(|index| match index < 100 {
        true => received("item-1", 1),
        false => annal::encode("item-1", &StockEvent::Shipped { units: 1 }).unwrap(),
    });
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..7 {
        let _projector = ChildTest::spawn(folder.path());
        let first = store.append(events.next().unwrap()).await.unwrap().position;
        let reached =
            async || sink.live("stock").await.unwrap().map(|live| live.checkpoint.position);
        eventually(async || reached().await == Some(first)).await;
        for event in events.by_ref().take(random.usize(5..25)) {
            store.append(event).await.unwrap();
            std::thread::sleep(Duration::from_micros(random.u64(..1500)));
        }
    }
    store.append(Append::new(events)).await.unwrap();

    // The last lease has most of its ten seconds left.
    let stock = store.view::<Stock>().await.unwrap().timeout(Duration::from_secs(5));
    let rows = stock.at_least(195).list(Selection::all()).await.unwrap();
    assert_eq!(rows, [("item-1".to_owned(), Stock { units: 5, events: 195, gone: false })]);
    assert_eq!(store.head().await.unwrap().position, 195, "consumers add no events");
}
