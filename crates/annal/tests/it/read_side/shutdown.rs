//! Closing a store under running consumers.

use tokio::sync::Notify;

use super::*;

#[tokio::test]
async fn closing_lets_a_handler_write_and_wait_for_a_view_and_then_frees_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    let stock = store.view::<Stock>().await.unwrap();
    let (began, seen) = (Arc::new(Notify::new()), Outbox::default());
    let shared = (store.clone(), stock.clone(), began.clone(), seen.clone());
    let reorder = move |_: StockEvent, _: Delivery| {
        let (store, stock, began, seen) = shared.clone();
        async move {
            began.notify_one();
            // Time enough for a close that did not wait to have its way.
            tokio::time::sleep(Duration::from_millis(200)).await;
            let position = store.append(received("item-2", 1)).await?.position;
            stock.wait_for(position).await?;
            seen.0.lock().unwrap().push(position);
            Ok(())
        }
    };
    let reorders = Reactor::new("reorders", Query::stream("item-1"), Start::Now);
    let _reorders = reorders.start(&store, reorder).await.unwrap();
    receive(&store, "item-1", 1).await;
    began.notified().await;
    store.close().await.unwrap();
    assert_eq!(seen.sent(), [2]);

    let listed = Store::open(folder.path()).await.unwrap().consumers().list().await.unwrap();
    let rows: Vec<_> = listed.iter().map(|it| (it.state, it.position > 0, &it.error)).collect();
    assert_eq!(rows, [(ConsumerState::Stopped, true, &None); 2]);
}

#[tokio::test]
async fn closing_sends_a_groups_workers_home() {
    let store = memory().await;
    let group = reactor("packers", Start::Now).start_group(&store).await.unwrap();
    let (job, closed) = tokio::join!(group.next(), store.close());
    assert!(job.is_none() && closed.is_ok());
}
