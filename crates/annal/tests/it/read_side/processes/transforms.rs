use annal::{Access, transfer::Transfer};

use super::*;

async fn until_player_has(store: &Store, count: usize) {
    let mut marks = store.read(Query::stream("player-ann")).from_match(count as u64).follow();
    let arrived = async { while marks.next().await.unwrap().unwrap().is_empty() {} };
    tokio::time::timeout(MINUTE, arrived).await.expect("the process did not act");
}

#[tokio::test]
async fn an_instance_goes_on_in_a_log_that_a_transform_has_shortened() {
    let world = World::at(Timestamp::from_micros(4_000_000_000_000_000));
    let old = world.store();
    append(old, (0..50).map(|_| NewEvent::new("noise", "Noise", "{}"))).await;
    let process = running(Start::Beginning, old).await;
    append(old, [added(1, "ann"), added(1, "ann"), added(1, "ann"), removed(1, "ann")]).await;
    world.run_until_idle(&[&process]).await.unwrap();
    process.shutdown().await;

    let new = Store::open_for("memory:", Access::Fill).await.unwrap();
    let shorten = Transfer::transform(old, "shorten", |stored| {
        let is_kept = !["Noise", "Stayed"].contains(&&*stored.given.event_type);
        Ok(Vec::from_iter(is_kept.then_some(stored.given)))
    });
    shorten.run(&new).await.unwrap();

    let _process = running(Start::Beginning, &new).await;
    append(&new, [added(2, "ann")]).await;
    until_player_has(&new, 3).await;
    assert_eq!(types(&new, "presence-ann").await, ["Arrived", "Left", "Arrived"]);
    assert_eq!(types(&new, "player-ann").await, ["MarkedOnline", "MarkedOffline", "MarkedOnline"]);
}
