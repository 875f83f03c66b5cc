//! Side effects.

use std::sync::atomic::{AtomicBool, Ordering};

use annal::{Error, HandlerError, Uuid};
use annal_core::{CellGuard, CellWrite, Durability};
use tokio::sync::{Barrier, Semaphore, mpsc};

use super::*;

#[tokio::test]
async fn a_mailer_that_starts_now_passes_over_last_year_and_rebuilds_send_no_mail() {
    let store = memory().await;
    receive(&store, "item-1", 1).await;
    let stock = store.view::<Stock>().await.unwrap();
    let outbox = Outbox::default();
    let mailer = outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    receive(&store, "item-1", 1).await;
    Consumer::until_idle(&[&stock, &mailer]).await.unwrap();

    for consumer in store.consumers().list().await.unwrap() {
        let asked = store.consumers().rebuild(&consumer.name).await;
        assert_eq!(asked.is_ok(), consumer.name == "stock");
    }
    Consumer::until_idle(&[&stock, &mailer]).await.unwrap();
    assert_eq!(outbox.sent(), [2]);
}

#[tokio::test]
async fn the_start_counts_once_and_a_missing_checkpoint_is_an_error() {
    let (store, outbox) = (memory().await, Outbox::default());
    outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await.shutdown().await;
    receive(&store, "item-1", 1).await;
    let mailer = outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    mailer.catch_up().await.unwrap();
    mailer.shutdown().await;
    assert_eq!(outbox.sent(), [1]);

    let lose = CellWrite::delete(r#"consumers/checkpoint/"mailer"/"#, CellGuard::Any);
    store.backend().cells().write(Durability::Durable, vec![lose]).await.unwrap();
    let started =
        reactor("mailer", Start::Beginning).start_untyped(&store, 1, async |_| Ok(())).await;
    std::assert_matches!(started, Err(Error::Corrupt { message }) if message.contains("is missing"));

    store.consumers().reset("mailer", Start::Beginning).await.unwrap();
    outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await.catch_up().await.unwrap();
    assert_eq!(outbox.sent(), [1, 1]);
}

#[tokio::test]
async fn a_reset_gets_through_while_progress_is_being_saved() {
    let folder = tempfile::tempdir().unwrap();
    let (store, outbox) = (Store::open(folder.path()).await.unwrap(), Outbox::default());
    receive(&store, "item-1", 1).await;
    outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await.shutdown().await;
    let (cells, key) = (store.backend().cells(), r#"consumers/checkpoint/"mailer"/"#);
    let saving = async {
        for _ in 0..50 {
            let cell = cells.get(Durability::Durable, key).await.unwrap().unwrap();
            let same = CellWrite::set(key, cell.value, CellGuard::Revision(cell.revision));
            cells.write(Durability::Durable, vec![same]).await.ok();
        }
    };
    let consumers = store.consumers();
    tokio::join!(consumers.reset("mailer", Start::Beginning), saving).0.unwrap();
    assert_eq!(consumers.status("mailer").await.unwrap().position, 0);
}

#[tokio::test]
async fn streams_are_handled_side_by_side() {
    let store = memory().await;
    for stream in ["item-1", "item-2", "item-3"] {
        receive(&store, stream, 1).await;
    }
    let all_three = Arc::new(Barrier::new(3));
    let meet = move |_| {
        let all_three = all_three.clone();
        async move {
            all_three.wait().await;
            Ok(())
        }
    };
    let mailer = reactor("mailer", Start::Beginning).start_untyped(&store, 1, meet).await.unwrap();
    mailer.wait_for(3).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_stream_is_handled_once_and_in_order_through_failures_parking_and_restarts() {
    let (store, outbox) = (memory().await, Outbox::default());
    let mut random = fastrand::Rng::with_seed(4);
    let streams: Vec<_> = (0..6000).map(|_| random.usize(..12)).collect();
    for (round, streams) in (0..).zip(streams.chunks(1000)) {
        let events = streams.iter().map(|stream| received(&format!("item-{stream}"), 1));
        store.append(Append::new(events)).await.unwrap();
        let fails = move |delivery: &Delivery| {
            let seed =
                delivery.event().position() * 100 + round * 10 + u64::from(delivery.attempt());
            fastrand::Rng::with_seed(seed).u8(..10) == 0
        };
        let before = outbox.sent().len();
        let mailer =
            outbox.fill(&store, reactor("mailer", Start::Beginning).attempts(2), fails).await;
        eventually(async || outbox.sent().len() > before).await;
        mailer.shutdown().await;
        store.consumers().retry_parked("mailer", None).await.unwrap();
    }
    let mailer = outbox.fill(&store, reactor("mailer", Start::Beginning), |_| false).await;
    mailer.catch_up().await.unwrap();

    let mut sent = outbox.sent();
    let mut expected: Vec<u64> = (1..=6000).collect();
    sent.sort_by_key(|position| streams[*position as usize - 1]);
    expected.sort_by_key(|position| streams[*position as usize - 1]);
    assert!(sent == expected, "{} were sent", sent.len());
}

#[tokio::test]
async fn a_parked_event_holds_back_its_own_stream_until_it_is_retried_or_discarded() {
    let (store, outbox) = (memory().await, Outbox::default());
    for stream in ["item-1", "item-2", "item-3", "item-1", "item-2", "item-3"] {
        receive(&store, stream, 1).await;
    }
    let is_down = Arc::new(AtomicBool::new(true));
    let fails = {
        let is_down = is_down.clone();
        move |delivery: &Delivery| {
            delivery.event().position() <= 2 && is_down.load(Ordering::SeqCst)
        }
    };
    let mailer = outbox.fill(&store, reactor("mailer", Start::Beginning).attempts(3), fails).await;
    mailer.catch_up().await.unwrap();
    assert_eq!(outbox.sent(), [3, 6]);
    let consumers = store.consumers();
    let parked = consumers.parked("mailer").await.unwrap();
    let parked: Vec<_> =
        parked.iter().map(|it| (&*it.event.stream, it.attempts, &*it.cause)).collect();
    assert_eq!(parked, [("item-1", 3, "the mail bounced"), ("item-2", 3, "the mail bounced")]);

    consumers.discard_parked("mailer", Some(2)).await.unwrap();
    mailer.catch_up().await.unwrap();
    assert_eq!(outbox.sent(), [3, 6, 5]);

    is_down.store(false, Ordering::SeqCst);
    receive(&store, "item-1", 1).await;
    consumers.retry_parked("mailer", Some(1)).await.unwrap();
    mailer.catch_up().await.unwrap();
    assert_eq!(outbox.sent(), [3, 6, 5, 1, 4, 7]);
    assert_eq!(consumers.status("mailer").await.unwrap().parked, 0);
}

#[tokio::test]
async fn a_failed_batch_is_narrowed_down_to_the_event_at_fault() {
    let store = memory().await;
    store.append(Append::new((0..9).map(|_| received("item-1", 1)))).await.unwrap();
    let (confirmed, mut batches) = mpsc::unbounded_channel();
    let publish = move |batch: Vec<Delivery>| {
        let positions: Vec<_> = batch.iter().map(|delivery| delivery.event().position()).collect();
        std::future::ready(match positions.contains(&6) {
            true => Err(HandlerError::permanent("too large")),
            false => confirmed.send(positions).map_err(Into::into),
        })
    };
    let relay = reactor("relay", Start::Beginning).start_untyped(&store, 4, publish).await.unwrap();
    relay.catch_up().await.unwrap();
    let batches: Vec<_> = std::iter::from_fn(|| batches.try_recv().ok()).collect();
    assert_eq!(batches, [vec![1, 2, 3, 4], vec![5]]);
    let parked = store.consumers().parked("relay").await.unwrap().remove(0);
    assert_eq!((parked.event.position, parked.attempts), (6, 1));
}

#[tokio::test]
async fn a_key_is_the_same_on_each_attempt_and_differs_where_streams_share_an_id() {
    let store = memory().await;
    for stream in ["item-1", "item-2"] {
        store.append(received(stream, 1).id(Uuid::from_u128(7))).await.unwrap();
    }
    let keys = Arc::new(Mutex::new(Vec::new()));
    let noted = keys.clone();
    let fails_once = move |delivery: &Delivery| {
        noted.lock().unwrap().push((delivery.event().position(), delivery.key()));
        delivery.attempt() == 1
    };
    let mailer =
        Outbox::default().fill(&store, reactor("mailer", Start::Beginning), fails_once).await;
    mailer.catch_up().await.unwrap();
    let mut keys = keys.lock().unwrap().clone();
    keys.sort();
    assert!(keys[0] == keys[1] && keys[2] == keys[3] && keys[0].1 != keys[2].1, "{keys:?}");
}

#[tokio::test]
async fn a_shutdown_lets_the_handler_finish_and_repeats_nothing() {
    let store = memory().await;
    receive(&store, "item-1", 1).await;
    receive(&store, "item-1", 1).await;
    let (gate, (began, mut begun)) = (Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let slow = {
        let gate = gate.clone();
        move |_| {
            began.send(()).unwrap();
            let gate = gate.clone();
            async move { gate.acquire().await.map(drop).map_err(Into::into) }
        }
    };
    let mailer = reactor("mailer", Start::Beginning).start_untyped(&store, 1, slow).await.unwrap();
    begun.recv().await;
    let open_gate = async {
        tokio::time::sleep(Duration::from_millis(30)).await;
        gate.add_permits(1);
    };
    tokio::join!(mailer.shutdown(), open_gate);
    let outbox = Outbox::default();
    outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await.catch_up().await.unwrap();
    assert_eq!(outbox.sent(), [2]);
}

#[tokio::test]
async fn a_handler_can_write_and_wait_for_a_projection() {
    let store = memory().await;
    let stock = store.view::<Stock>().await.unwrap();
    let (writer, view) = (store.clone(), stock.clone());
    let top_up = move |_: StockEvent, delivery: Delivery| {
        let (store, stock) = (writer.clone(), view.clone());
        async move {
            let position = delivery.event().position();
            if stock.at_least(position).get("item-1").await?.unwrap().units < 4 {
                let append = Append::from(received("item-1", 1)).key(delivery.key().to_string());
                stock.wait_for(store.append(append).await?.position).await?;
            }
            Ok(())
        }
    };
    let buyer = reactor("buyer", Start::Now).start(&store, top_up).await.unwrap();
    receive(&store, "item-1", 1).await;
    Consumer::until_idle(&[&buyer, &stock]).await.unwrap();
    assert_eq!(stock.get("item-1").await.unwrap().unwrap().units, 4);
}

#[tokio::test]
async fn a_paused_consumer_takes_nothing_until_it_is_resumed() {
    let (store, outbox) = (memory().await, Outbox::default());
    let mailer = outbox.fill(&store, reactor("mailer", Start::Now), |_| false).await;
    store.consumers().pause("mailer").await.unwrap();
    eventually(async || mailer.catch_up().await.is_err_and(|it| it.to_string().contains("paused")))
        .await;
    receive(&store, "item-1", 1).await;
    std::assert_matches!(mailer.wait_for(1).await, Err(Error::Behind { .. }));
    let status = store.consumers().status("mailer").await.unwrap();
    assert_eq!((status.state, status.lag, outbox.sent()), (ConsumerState::Paused, 1, vec![]));
    store.consumers().resume("mailer").await.unwrap();
    mailer.catch_up().await.unwrap();
    assert_eq!(outbox.sent(), [1]);
}

#[tokio::test]
async fn idle_consumers_write_no_synced_cell() {
    let store = memory().await;
    let stock = store.view::<Stock>().await.unwrap();
    let mailer = Outbox::default().fill(&store, reactor("mailer", Start::Now), |_| false).await;
    receive(&store, "item-1", 1).await;
    Consumer::until_idle(&[&stock, &mailer]).await.unwrap();
    let cells =
        async || store.backend().cells().list(Durability::Durable, "", "", 100).await.unwrap();
    let before = cells().await;
    tokio::time::sleep(Duration::from_millis(1200)).await;
    assert_eq!(cells().await, before);
}
