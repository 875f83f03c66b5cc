//! Consumers in a store that was copied, restored or transformed.

use annal::transfer::{Backup, Transfer};

use super::*;

/// Runs the mailer, which fails on `item-2` if `bounces`, until it has caught up.
async fn mail(store: &Store, bounces: bool) -> Vec<u64> {
    let (outbox, mailer) = (Outbox::default(), reactor("mailer", Start::Beginning).attempts(1));
    let fails = move |delivery: &Delivery| bounces && delivery.event().stream() == "item-2";
    let running = outbox.fill(store, mailer, fails).await;
    running.catch_up().await.unwrap();
    running.shutdown().await;
    outbox.sorted()
}

/// Four events that the mailer has met, the third of them parked if `bounces`, and one it has not.
async fn mailed(bounces: bool) -> Store {
    let store = memory().await;
    for (stream, units) in [("item-1", 1), ("item-1", 0), ("item-2", 3), ("item-1", 4)] {
        receive(&store, stream, units).await;
    }
    mail(&store, bounces).await;
    receive(&store, "item-1", 5).await;
    store
}

#[tokio::test]
async fn in_a_copy_a_reactor_repeats_nothing_and_no_view_waits_for_the_old_lease() {
    let (source, target) = (mailed(true).await, memory().await);
    let old_view = source.view::<Total<1>>().await.unwrap();
    total(&old_view.at_least(5)).await;
    Transfer::copy(&source).run(&target).await.unwrap();
    let leases =
        target.backend().cells().list(annal_core::Durability::Durable, "consumers/lease/", "", 9);
    assert_eq!(leases.await.unwrap(), []);
    assert_eq!(total(&target.view::<Total<1>>().await.unwrap().at_least(5)).await, 13);
    assert_eq!(mail(&target, false).await, [5]);
    assert_eq!(target.consumers().retry_parked("mailer", None).await.unwrap(), 1);
    assert_eq!(mail(&target, false).await, [3]);
}

#[tokio::test]
async fn after_a_restore_to_an_earlier_position_a_reactor_neither_repeats_nor_skips() {
    let folder = tempfile::tempdir().unwrap();
    let backup = Backup::at(folder.path());
    backup.update(&mailed(true).await).await.unwrap();
    for (until, notices, parked) in [(2, 1, 0), (3, 1, 1), (4, 0, 1)] {
        let (store, restore) =
            (memory().await, Transfer::restore(&backup, Some(until)).await.unwrap());
        assert_eq!(restore.run(&store).await.unwrap().notices.len(), notices);
        assert_eq!(store.consumers().parked("mailer").await.unwrap().len(), parked);
        receive(&store, "item-1", 9).await;
        assert_eq!(mail(&store, false).await, [until + 1]);
    }
}

#[tokio::test]
async fn after_a_transform_a_reactor_goes_on_from_the_same_event_or_stops_and_says_why() {
    for bounces in [false, true] {
        let (source, target) = (mailed(bounces).await, memory().await);
        let transform = Transfer::transform(&source, "drop empty receipts", |event| {
            Ok(Vec::from_iter((event.position != 2).then_some(event.given)))
        });
        let report = transform.run(&target).await.unwrap();
        assert_eq!(report.notices.len(), usize::from(bounces));
        if bounces {
            let outbox = Outbox::default();
            let _mailer =
                outbox.fill(&target, reactor("mailer", Start::Beginning), |_| false).await;
            let status = state_becomes(&target, "mailer", ConsumerState::Failed).await;
            assert!(status.error.unwrap().contains("history changed") && outbox.sent().is_empty());
        } else {
            assert_eq!(mail(&target, false).await, [4]);
        }
    }
}
