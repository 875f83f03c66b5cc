//! Keyed views and their queries.

use annal::{Compare, Error, Problem, Selection, SqliteSink, View};

use super::*;

#[derive(Event, Serialize, Deserialize)]
struct Placed {
    customer: String,
}

#[derive(Default, Serialize, Deserialize)]
struct MyOrders(Vec<String>);

impl KeyedView for MyOrders {
    type Event = Placed;
    const NAME: &str = "my-orders";

    fn query() -> impl Into<Query> {
        Query::category("order")
    }

    fn key(event: &Placed, _: Event<'_>) -> Option<String> {
        Some(event.customer.clone())
    }

    fn apply(&mut self, _: &Placed, stored: Event<'_>) {
        self.0.push(stored.stream().to_owned());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_carries_the_writes_position_always_shows_the_new_order() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let view = store.view::<MyOrders>().await.unwrap();
    let shoppers = ["ann", "bo", "cy"].map(|customer| {
        let (store, view) = (store.clone(), view.clone());
        tokio::spawn(async move {
            for count in 1..=50 {
                let order = format!("order-{customer}{count}");
                let placed = annal::encode(&order, &Placed { customer: customer.into() }).unwrap();
                let receipt = store.append(placed).await.unwrap();
                let mine = view.at_least(receipt.position).get(customer).await.unwrap().unwrap();
                assert_eq!((mine.0.len(), mine.0.last()), (count, Some(&order)));
            }
        })
    });
    for shopper in shoppers {
        shopper.await.unwrap();
    }
    assert!(folder.path().join("views/my-orders.sqlite").exists());
}

async fn keys(view: &View<Stock>, selection: Selection) -> Vec<String> {
    view.list(selection).await.unwrap().into_iter().map(|(key, _)| key).collect()
}

#[tokio::test]
async fn rows_are_listed_filtered_paged_and_deleted() {
    let store = memory().await;
    for (item, units) in [("item-a", 5), ("item-b", 0), ("item-c", 12), ("item-d", 7)] {
        receive(&store, item, units).await;
    }
    let stock = store.view::<Stock>().await.unwrap();
    assert_eq!(keys(&stock, Selection::all().after("item-a").limit(2)).await, ["item-b", "item-c"]);
    let plenty = Selection::all().filter("units", Compare::Greater, 5);
    assert_eq!(keys(&stock, plenty.clone()).await, ["item-c", "item-d"]);

    let gone = annal::encode("item-c", &StockEvent::Discontinued { reason: "old".into() });
    stock.wait_for(store.append(gone.unwrap()).await.unwrap().position).await.unwrap();
    assert_eq!(keys(&stock, plenty).await, ["item-d"]);
    let again = stock.at_least(receive(&store, "item-c", 1).await).get("item-c").await;
    assert_eq!(again.unwrap(), Some(Stock { units: 1, events: 1, gone: false }));

    let odd = stock.list(Selection::all().filter("units') OR ('", Compare::Equal, 1)).await;
    std::assert_matches!(odd, Err(Error::Invalid { field, .. }) if field == "field");
}

#[tokio::test]
async fn a_wait_passes_events_that_the_view_does_not_read() {
    let store = memory().await;
    let stock = store.view::<Stock>().await.unwrap();
    stock.wait_for(receive(&store, "other-1", 1).await).await.unwrap();
    let error = stock.timeout(Duration::from_millis(20)).wait_for(2).await.unwrap_err();
    std::assert_matches!(error, Error::Invalid { problem: Problem::NotFound, .. });
}

#[tokio::test]
async fn waiting_for_a_failed_view_says_that_the_write_was_committed_and_where() {
    let store = memory().await;
    let stock = store.view::<Stock>().await.unwrap();
    stock.catch_up().await.unwrap();
    receive(&store, "item-1", 4).await;
    let unreadable = NewEvent::new("item-1", "Received", r#"{"units":"Ann Smith"}"#);
    let receipt = store.append(Append::new([received("item-1", 1), unreadable])).await.unwrap();

    let error = stock.wait_for(receipt.position).await.unwrap_err();
    std::assert_matches!(error, Error::Behind { position: 3, .. });
    let message = error.to_string();
    assert!(message.starts_with("the write at position 3 was committed"), "{message}");
    assert!(message.contains(r#"version 3 of stream "item-1""#), "{message}");
    assert!(!message.contains("Ann"), "{message}");
    let shown = stock.get("item-1").await.unwrap().unwrap();
    assert_eq!(shown.units, 4, "no part of the failing append shows");
}

#[tokio::test]
async fn a_watch_gives_the_current_row_and_then_each_change() {
    let store = memory().await;
    let stock = store.view::<Stock>().await.unwrap();
    let mut watch = stock.watch("item-1");
    assert_eq!(watch.next().await.unwrap(), None);
    for total in 1..=3 {
        stock.wait_for(receive(&store, "item-2", 9).await).await.unwrap();
        let (row, _) = tokio::join!(watch.next(), receive(&store, "item-1", 1));
        assert_eq!(row.unwrap().unwrap().units, total);
    }
    assert_eq!(stock.watch_list(Selection::all()).next().await.unwrap().len(), 2);
    stock.shutdown().await;
    assert!(watch.next().await.unwrap_err().to_string().contains("shut down"));
}

#[tokio::test]
async fn a_watch_on_a_failed_view_gives_its_last_change_and_then_the_cause() {
    let store = memory().await;
    let stock = store.view::<Stock>().await.unwrap();
    let mut watch = stock.watch("item-1");
    assert_eq!(watch.next().await.unwrap(), None);
    receive(&store, "item-1", 4).await;
    store.append(NewEvent::new("item-1", "Unheard", "{}")).await.unwrap();
    receive(&store, "item-1", 1).await;
    assert_eq!(watch.next().await.unwrap().unwrap().units, 4);
    let error = watch.next().await.unwrap_err().to_string();
    assert!(error.contains("has stopped") && error.contains("at position 2"), "{error}");

    store.consumers().skip("stock", Some(2), "test data").await.unwrap();
    assert_eq!(watch.next().await.unwrap().unwrap().units, 5);
}

#[tokio::test]
async fn a_query_just_after_a_resume_waits_instead_of_blaming_the_pause() {
    let store = memory().await;
    let stock = store.view::<Stock>().await.unwrap();
    store.consumers().pause("stock").await.unwrap();
    eventually(async || stock.wait_for(receive(&store, "item-2", 1).await).await.is_err()).await;
    let position = receive(&store, "item-1", 4).await;
    store.consumers().resume("stock").await.unwrap();
    assert_eq!(stock.at_least(position).get("item-1").await.unwrap().unwrap().units, 4);
}

#[tokio::test]
async fn a_second_process_answers_while_it_stands_by_and_then_takes_over() {
    let (store, sink) = (memory().await, SqliteSink::memory().await.unwrap());
    let first = store.view_in::<Stock>(sink.clone()).await.unwrap();
    first.catch_up().await.unwrap();
    let second = store.view_in::<Stock>(sink).await.unwrap();
    for events in 1..=4 {
        if events == 3 {
            first.shutdown().await;
        }
        let row = second.at_least(receive(&store, "item-1", 1).await).get("item-1").await;
        assert_eq!(row.unwrap().unwrap().events, events);
    }
}

#[tokio::test]
async fn processes_with_a_database_each_all_keep_theirs_up_to_date() {
    let store = memory().await;
    let views = [store.view::<Stock>().await.unwrap(), store.view::<Stock>().await.unwrap()];
    let position = receive(&store, "item-1", 3).await;
    for view in views {
        assert_eq!(view.at_least(position).get("item-1").await.unwrap().unwrap().units, 3);
    }
}

#[tokio::test]
async fn sqlite_keeps_the_sink_contract_in_a_file_and_in_memory() {
    let folder = tempfile::tempdir().unwrap();
    for sink in [SqliteSink::open(folder.path().join("views")).await, SqliteSink::memory().await] {
        annal_core::conformance::check_row_sink(&sink.unwrap()).await;
    }
}
