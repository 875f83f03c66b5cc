//! An instance gets each of its inputs once, in the order of the log.

use super::*;

#[tokio::test]
async fn inputs_from_many_streams_reach_an_instance_in_the_order_of_the_log() {
    let world = World::default();
    let store = world.store();
    // The first server's queue is long, so the reactor gets to the others' events sooner.
    append(store, (0..20).map(|player| removed(1, &format!("other{player}")))).await;
    append(store, [added(1, "7"), removed(2, "7"), added(3, "7"), added(1, "7"), removed(4, "7")])
        .await;
    let presence = running(Start::Beginning, store).await;
    world.run_until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(store, "presence-7").await, ["Arrived", "Left", "Arrived", "Stayed", "Left"]);
}

#[tokio::test]
async fn an_input_that_was_ignored_is_not_reconsidered_when_it_is_delivered_again() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    append(store, [removed(1, "7"), added(1, "7")]).await;
    world.run_until_idle(&[&presence]).await.unwrap();
    world.redeliver(&presence, 0).await.unwrap();
    world.run_until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(store, "presence-7").await, ["Arrived"]);
}

#[tokio::test]
async fn inputs_from_before_the_start_are_left_alone() {
    let world = World::default();
    let store = world.store();
    append(store, [added(1, "7"), added(1, "8")]).await;
    let presence = running(Start::Now, store).await;
    append(store, [added(2, "7")]).await;
    world.run_until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(store, "presence-7").await, ["Arrived"]);
    assert_eq!(types(store, "presence-8").await, [""; 0]);
}

#[tokio::test]
async fn an_input_goes_once_to_each_instance_that_its_stream_or_tags_name() {
    let world = World::default();
    let store = world.store();
    let presence = manager(Start::Now).start(store, async |_, _| Ok(None)).await.unwrap();
    let mut event = added(1, "7");
    event.stream = "player-9".to_owned();
    event.tags.extend(["player:8".to_owned(), "players:6".to_owned()]);
    append(store, [event]).await;
    world.run_until_idle(&[&presence]).await.unwrap();
    for (player, count) in [(6, 0), (7, 1), (8, 1), (9, 1)] {
        assert_eq!(types(store, &format!("presence-{player}")).await.len(), count, "{player}");
    }
}

#[tokio::test]
async fn an_input_for_no_instance_is_parked_and_those_behind_it_keep_their_order() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    let mut stray = added(1, "6");
    stray.tags.clear();
    append(store, [stray, added(1, "7")]).await;
    let message = world.run_until_idle(&[&presence]).await.unwrap_err().to_string();
    assert!(message.contains("no tag player:ID"), "{message}");

    append(store, [removed(2, "7")]).await;
    Consumer::until_idle(&[&presence]).await.unwrap();
    store.consumers().discard_parked("presence", None).await.unwrap();
    world.run_until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(store, "presence-7").await, ["Arrived", "Left"]);
}

#[tokio::test]
async fn an_unreadable_input_stops_the_process_by_its_own_name_until_it_is_skipped() {
    let world = World::default();
    let store = world.store();
    let mut unreadable = added(1, "7");
    unreadable.schema_version = 2;
    append(store, [unreadable, added(2, "7")]).await;
    let manager = manager(Start::Beginning).back_off(MINUTE, MINUTE);
    let presence = manager.start(store, act).await.unwrap();
    let error = state_becomes(store, "presence", ConsumerState::Failed).await.error.unwrap();
    assert!(error.contains("server-1") && error.contains("schema version 2"), "{error}");

    store.consumers().skip("presence", Some(1), "written by mistake").await.unwrap();
    world.run_until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(store, "presence-7").await, ["Arrived"]);
}
