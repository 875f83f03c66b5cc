//! Handlers that fail, builds that are too old, and logs that were restored.

use annal::{SqliteSink, Timestamp};
use annal_core::{CellGuard, CellWrite, Durability, ManualClock, Memory};

use super::*;

async fn seven_events(store: &Store) {
    for units in 1..=7 {
        receive(store, &format!("item-{units}"), units).await;
    }
}

#[tokio::test]
async fn a_panic_stops_or_parks_by_name_and_a_skip_is_honoured_by_rebuilds() {
    let (store, outbox) = (memory().await, Outbox::default());
    let view = store.view::<Total<1, 1, 5>>().await.unwrap();
    let stock = store.view::<Stock>().await.unwrap();
    let panics = |delivery: &Delivery| delivery.event().position() == 5 && panic!("no stamps");
    let mailer = outbox.fill(&store, reactor("mailer", Start::Now), panics).await;
    view.catch_up().await.unwrap();
    seven_events(&store).await;
    Consumer::until_idle(&[&stock, &mailer]).await.unwrap();

    let consumers = store.consumers();
    assert_eq!(outbox.sorted(), [1, 2, 3, 4, 6, 7]);
    let error = consumers.status("mailer").await.unwrap().error.unwrap();
    assert_eq!(error, r#"version 1 of stream "item-5", at position 5: panicked: no stamps"#);
    let status = state_becomes(&store, "total", ConsumerState::Failed).await;
    assert!(
        status
            .error
            .unwrap()
            .starts_with(r#"version 1 of stream "item-5", at position 5: panicked"#)
    );
    assert_eq!((status.position, status.lag, total(&view).await), (4, 3, 10));

    assert!(consumers.skip("stock", None, "it is not stuck").await.is_err());
    assert!(consumers.skip("total", Some(4), "the wrong one").await.is_err());
    consumers.skip("total", Some(5), "a faulty scanner").await.unwrap();
    view.catch_up().await.unwrap();
    consumers.rebuild("total").await.unwrap();
    view.catch_up().await.unwrap();
    assert_eq!((total(&view).await, view.check().await.unwrap().differing), (23, 0));
    let status = consumers.status("total").await.unwrap();
    assert_eq!((status.error, &*status.skips[0].reason), (None, "a faulty scanner"));
}

#[tokio::test]
async fn a_build_too_old_for_an_event_stops_and_hands_over() {
    let (store, outbox) = (memory().await, Outbox::default());
    let old = outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    receive(&store, "item-1", 1).await;
    store.append(NewEvent::new("item-1", "Received", r#"{"units":1,"fee":2}"#)).await.unwrap();
    let status = state_becomes(&store, "mailer", ConsumerState::Failed).await;
    assert!(status.error.unwrap().contains("fee"));
    assert_eq!((status.position, status.parked, outbox.sent()), (1, 0, vec![1]));

    let new = reactor("mailer", Start::Now)
        .start_untyped(&elsewhere(&store), 1, async |_| Ok(()))
        .await
        .unwrap();
    new.timeout(Duration::from_secs(5)).wait_for(2).await.unwrap();
    eventually(async || old.wait_for(2).await.is_ok()).await;
}

#[tokio::test]
async fn an_old_build_leaves_an_event_that_only_the_new_one_reads() {
    let (store, old_outbox, new_outbox) = (memory().await, Outbox::default(), Outbox::default());
    let old = old_outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    old.wait_for(receive(&store, "item-1", 1).await).await.unwrap();
    let wider = Query::category("item").or(Query::category("part"));
    let start_new = async || {
        new_outbox
            .fill(&elsewhere(&store), Reactor::new("mailer", wider.clone(), Start::Now), |_| false)
            .await
    };

    start_new().await.shutdown().await;
    receive(&store, "other-1", 1).await;
    old.wait_for(receive(&store, "item-1", 1).await).await.unwrap();
    let error = old.wait_for(receive(&store, "part-1", 1).await).await.unwrap_err().to_string();
    assert!(error.contains(r#""part-1""#) && error.contains("this build does not"), "{error}");
    old.shutdown().await;
    let start_old =
        async || old_outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    let error = start_old().await.wait_for(4).await.unwrap_err().to_string();
    assert!(error.contains("this build does not"), "{error}");

    let new = start_new().await;
    new.wait_for(4).await.unwrap();
    new.shutdown().await;
    assert_eq!((old_outbox.sent(), new_outbox.sent()), (vec![1, 3], vec![4]));

    // A rollback.
    store.consumers().roll_back("mailer").await.unwrap();
    start_old().await.wait_for(receive(&store, "part-1", 1).await).await.unwrap();
}

#[tokio::test]
async fn another_reactor_cannot_take_a_name_and_the_same_one_keeps_its_checkpoint() {
    let (store, outbox) = (memory().await, Outbox::default());
    let mailer = outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    mailer.wait_for(receive(&store, "item-1", 1).await).await.unwrap();

    let other = || reactor("mailer", Start::Beginning);
    let here = other().start_untyped(&store, 1, async |_| Ok(())).await;
    assert!(here.err().unwrap().to_string().contains("that this process runs"));
    let group = other().start_group(&elsewhere(&store)).await;
    assert!(group.err().unwrap().to_string().contains("already names a reactor"));
    // Its type is from another crate than this one.
    let foreign =
        || -> Box<dyn Fn(_) -> _ + Send + Sync> { Box::new(|_| std::future::ready(Ok(()))) };
    let error = other().start_untyped(&elsewhere(&store), 1, foreign()).await.err().unwrap();
    assert!(error.to_string().contains("of the crate it, which is running"), "{error}");

    mailer.shutdown().await;
    assert_eq!(other().start_untyped(&store, 1, foreign()).await.unwrap().position(), 1);
}

#[tokio::test]
async fn a_lease_expires_by_the_stores_clock_and_its_stale_owner_is_fenced_off() {
    let clock = Arc::new(ManualClock::new(Timestamp::from_micros(0)));
    let store = Store::on(Arc::new(Memory::with_clock(clock.clone())));
    let sink = SqliteSink::memory().await.unwrap();
    // Its tasks run only while it is driven, so that in between it is a paused process.
    let paused =
        Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let (runtime, its_store, its_sink) = (paused.clone(), store.clone(), sink.clone());
    let start = async move {
        let view = its_store.view_in::<Stock>(its_sink).await.unwrap();
        view.catch_up().await.map(|()| view).unwrap()
    };
    let stale = tokio::task::spawn_blocking(move || runtime.block_on(start)).await.unwrap();

    let fresh = store.view_in::<Stock>(sink).await.unwrap();
    receive(&store, "item-1", 1).await;
    assert!(fresh.timeout(Duration::from_millis(50)).wait_for(1).await.is_err());
    clock.set(Timestamp::from_micros(11_000_000));
    fresh.wait_for(receive(&store, "item-1", 1).await).await.unwrap();

    let woken = move || paused.block_on(stale.at_least(2).get("item-1"));
    let row = tokio::task::spawn_blocking(woken).await.unwrap();
    assert_eq!(row.unwrap().unwrap().events, 2);
}

#[tokio::test]
async fn under_a_restored_log_read_models_are_rebuilt_and_reactors_stop() {
    let (newer, outbox, sink) =
        (memory().await, Outbox::default(), SqliteSink::memory().await.unwrap());
    let view = newer.view_in::<Total<1>>(sink.clone()).await.unwrap();
    let mailer = outbox.fill(&newer, reactor("mailer", Start::Now), |_| false).await;
    receive(&newer, "item-1", 100).await;
    Consumer::until_idle(&[&view, &mailer]).await.unwrap();
    tokio::join!(view.shutdown(), mailer.shutdown());

    // The newer cells over the log as it was before that event, which then grows past it.
    let store = memory().await;
    let cells = newer.backend().cells().list(Durability::Durable, "", "", 100).await.unwrap();
    let copies = cells.into_iter().map(|cell| CellWrite::set(cell.key, cell.value, CellGuard::Any));
    store.backend().cells().write(Durability::Durable, copies.collect()).await.unwrap();
    seven_events(&store).await;

    let view = store.view_in::<Total<1>>(sink).await.unwrap();
    assert_eq!(total(&view).await, 28);
    let mailer = outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    let error = mailer.wait_for(1).await.unwrap_err().to_string();
    assert!(error.contains("history changed") && error.contains("consumers reset"), "{error}");
    state_becomes(&store, "mailer", ConsumerState::Failed).await;
    assert_eq!(outbox.sent(), [1]);

    store.consumers().reset("mailer", Start::After(6)).await.unwrap();
    mailer.catch_up().await.unwrap();
    assert_eq!(outbox.sent(), [1, 7]);
}

#[tokio::test]
async fn a_damaged_row_is_reported_until_a_rebuild_mends_it() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    receive(&store, "item-1", 5).await;
    let view = store.view::<Total<1>>().await.unwrap();
    assert_eq!(total(&view).await, 5);
    let file = annal::rusqlite::Connection::open(folder.path().join("views/total.sqlite")).unwrap();
    file.execute("UPDATE annal_rows_1 SET row = '6'", []).unwrap();
    std::assert_matches!(view.get("all").await, Err(annal::Error::Corrupt { .. }));

    receive(&store, "item-1", 5).await;
    store.consumers().rebuild("total").await.unwrap();
    view.catch_up().await.unwrap();
    assert_eq!(total(&view).await, 10);
}

#[tokio::test]
async fn bookkeeping_in_a_newer_format_is_refused_by_name() {
    let store = memory().await;
    let newer = r#"{"format":2,"value":[]}"#;
    let write = CellWrite::set(r#"consumers/registered/"stock"/"#, newer, CellGuard::Any);
    store.backend().cells().write(Durability::Durable, vec![write]).await.unwrap();
    let error = store.view::<Stock>().await.err().unwrap().to_string();
    assert!(error.contains("stock") && error.contains("has format 2"), "{error}");
}

#[tokio::test]
async fn of_two_bad_events_a_view_names_the_first_and_keeps_all_before_it() {
    let store = memory().await;
    let sink = annal::SqliteSink::memory().await.unwrap();
    let view = store.view_in::<Total<1, 1, 13>>(sink.clone()).await.unwrap();
    view.wait_for(receive(&store, "item-1", 1).await).await.unwrap();
    // Afterwards its row must be loaded again, so the event that cannot be read is met first.
    view.shutdown().await;
    receive(&store, "item-1", 2).await;
    receive(&store, "item-1", 13).await;
    store.append(NewEvent::new("item-1", "Unheard", "{}")).await.unwrap();
    let view = store.view_in::<Total<1, 1, 13>>(sink).await.unwrap();
    let error = view.catch_up().await.unwrap_err().to_string();
    assert!(error.contains("at position 3"), "{error}");
    assert_eq!(total(&view).await, 3);
}
