//! Streams with many events behind one that fails.

use annal::HandlerError;

use super::*;

/// Gives the last position. Each append is short, so that a page can end after it.
async fn pile_up(store: &Store, streams: usize, events: usize) -> u64 {
    for _ in 0..events / 100 {
        let events = (0..100).map(|index| received(&format!("item-{}", index % streams), 1));
        store.append(Append::new(events)).await.unwrap();
    }
    store.head().await.unwrap().position
}

#[tokio::test]
async fn retrying_streams_hold_up_no_other_and_lose_none_of_their_own_events() {
    for streams in [1, 50] {
        let (store, outbox) = (memory().await, Outbox::default());
        let last = pile_up(&store, streams, 12_000).await;
        let sent = outbox.0.clone();
        let handler = move |_: StockEvent, delivery: Delivery| {
            std::future::ready(if delivery.event().stream() == "item-other" {
                sent.lock().unwrap().push(delivery.event().position());
                Ok(())
            } else {
                Err(HandlerError::retry_after(Duration::from_secs(3600), "come back later"))
            })
        };
        let mailer = reactor("mailer", Start::Beginning).start(&store, handler).await.unwrap();
        receive(&store, "item-other", 1).await;
        eventually(async || outbox.sent() == [last + 1]).await;
        mailer.shutdown().await;
        let status = store.consumers().status("mailer").await.unwrap();
        assert_eq!((status.position, status.parked), (0, 0));

        let rest = Outbox::default();
        let mailer = rest.fill(&store, reactor("mailer", Start::Now), |_| false).await;
        mailer.catch_up().await.unwrap();
        let (mut sent, mut expected) = (rest.sent(), Vec::from_iter(1..=last));
        for positions in [&mut sent, &mut expected] {
            positions.sort_by_key(|position| position % streams as u64);
        }
        assert!(sent == expected, "{} were sent", sent.len());
    }
}

#[tokio::test]
async fn the_position_moves_as_a_stream_works_off_what_waited() {
    let store = memory().await;
    pile_up(&store, 1, 1000).await;
    let group = reactor("pickers", Start::Beginning).start_group(&store).await.unwrap();
    group.next().await.unwrap().park("no such shelf");
    group.catch_up().await.unwrap();
    store.consumers().retry_parked("pickers", None).await.unwrap();
    for position in 1..=300 {
        let job = group.next().await.unwrap();
        assert_eq!((job.event().position(), job.ack()), (position, true));
    }
    eventually(async || group.position() == 300).await;
}
