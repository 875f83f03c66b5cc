//! Batches over many streams, and what follows when the other system refuses some or all.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use annal::{
    ConsumerKind, HandlerError,
    relay::{Pace, Refusals},
};

use super::*;

const PACE: Pace = Pace { batch_events: 5, stream_events: 2 };

fn positions(batch: &[Delivery]) -> Vec<u64> {
    batch.iter().map(|delivery| delivery.event().position()).collect()
}

async fn store_with(streams: &[&str]) -> Store {
    let store = memory().await;
    store.append(Append::new(streams.iter().map(|stream| received(stream, 1)))).await.unwrap();
    store
}

#[tokio::test]
async fn a_batch_spans_streams_and_a_refusal_holds_back_only_the_rest_of_its_own() {
    let store = store_with(&["item-1", "item-2", "item-1", "item-2", "item-1", "item-2"]).await;
    let batches = Arc::new(Mutex::new(Vec::new()));
    let seen = batches.clone();
    let send = move |batch: Vec<Delivery>| {
        seen.lock().unwrap().push(positions(&batch));
        let refused = positions(&batch).iter().position(|position| *position == 3);
        async move { Ok(Vec::from_iter(refused.map(|at| (at, HandlerError::permanent("no"))))) }
    };
    let relay = reactor("out", Start::Beginning).concurrency(1).start_relay(&store, PACE, send);
    relay.await.unwrap().catch_up().await.unwrap();

    assert_eq!(*batches.lock().unwrap(), [vec![1, 3, 2, 4], vec![3, 5, 6]]);
    let parked = store.consumers().parked("out").await.unwrap();
    assert_eq!(Vec::from_iter(parked.iter().map(|parked| parked.event.position)), [3]);
    assert_eq!(store.consumers().status("out").await.unwrap().kind, ConsumerKind::Relay);
}

#[tokio::test]
async fn an_outage_or_a_busy_system_uses_up_no_attempts() {
    let (store, calls) = (store_with(&["item-1"]).await, Arc::new(AtomicU32::new(0)));
    let counted = calls.clone();
    let send = move |_| {
        std::future::ready(match counted.fetch_add(1, SeqCst) {
            0..3 => Err("out of reach".into()),
            3..6 => Ok(vec![(0, HandlerError::busy(None, "later"))]),
            _ => Ok(Refusals::new()),
        })
    };
    let relay = reactor("out", Start::Beginning).attempts(1).start_relay(&store, PACE, send);
    relay.await.unwrap().catch_up().await.unwrap();
    assert_eq!(calls.load(SeqCst), 7);
    assert_eq!(store.consumers().status("out").await.unwrap().error, None);
}

#[tokio::test]
async fn a_permanent_failure_of_a_whole_batch_stops_the_relay_where_it_was() {
    let store = store_with(&["item-1"]).await;
    let send = async |_| Err(HandlerError::permanent("gone"));
    let relay = reactor("out", Start::Beginning).start_relay(&store, PACE, send).await.unwrap();
    assert_eq!(relay.failed().await.unwrap().cause, "gone");
    assert_eq!(relay.position(), 0);
}
