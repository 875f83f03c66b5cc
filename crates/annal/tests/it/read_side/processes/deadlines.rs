//! Deadlines: durable, on time, and once.

use annal_core::{Clock, Durability};

use super::*;

const TICK: Duration = Duration::from_micros(1);

async fn after(duration: Duration, world: &World, presence: &Consumer) -> Vec<String> {
    world.advance(duration);
    world.run_until_idle(&[presence]).await.unwrap();
    types(world.store(), "presence-7").await
}

async fn indexed(store: &Store) -> usize {
    let cells = store.backend().cells();
    cells.list(Durability::Durable, "deadlines/", "", 10_000).await.unwrap().len()
}

#[tokio::test]
async fn a_deadline_passes_at_its_time_and_once() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    append(store, [added(1, "7")]).await;
    assert_eq!(after(PATIENCE - TICK, &world, &presence).await, ["Arrived"]);
    assert_eq!(after(TICK, &world, &presence).await, ["Arrived", "TimedOut"]);
    world.redeliver(&presence, 0).await.unwrap();
    assert_eq!(after(PATIENCE, &world, &presence).await, ["Arrived", "TimedOut"]);
    assert_eq!(types(store, "player-7").await, ["MarkedOnline", "MarkedOffline"]);
    assert_eq!(indexed(store).await, 0);
}

#[tokio::test]
async fn a_deadline_that_is_moved_or_dropped_does_not_pass_and_leaves_nothing_behind() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    append(store, [added(1, "7")]).await;
    after(9 * MINUTE, &world, &presence).await;
    append(store, [added(1, "7")]).await;
    after(Duration::ZERO, &world, &presence).await;
    assert_eq!(indexed(store).await, 1);
    assert_eq!(after(9 * MINUTE, &world, &presence).await, ["Arrived", "Stayed"]);
    append(store, [removed(1, "7")]).await;
    after(Duration::ZERO, &world, &presence).await;
    assert_eq!(indexed(store).await, 0);
    assert_eq!(after(PATIENCE, &world, &presence).await, ["Arrived", "Stayed", "Left"]);
}

#[tokio::test]
async fn an_input_that_came_in_time_wins_however_late_the_process_gets_to_it() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    append(store, [added(1, "7")]).await;
    after(MINUTE, &world, &presence).await;
    presence.shutdown().await;
    append(store, (0..20).map(|player| removed(1, &format!("other{player}")))).await;
    append(store, [removed(1, "7")]).await;
    world.advance(PATIENCE);
    world.run_until_idle(&[]).await.unwrap();
    assert_eq!(types(store, "$due.presence-7").await, ["$DeadlinePassed"]);

    let presence = running(Start::Now, store).await;
    assert_eq!(after(Duration::ZERO, &world, &presence).await, ["Arrived", "Left"]);
}

#[tokio::test]
async fn a_deadline_that_a_new_build_puts_later_passes_at_the_later_time() {
    let world = World::default();
    let (store, old) = (world.store(), running(Start::Now, world.store()).await);
    append(store, [added(1, "7")]).await;
    after(MINUTE, &world, &old).await;
    old.shutdown().await;
    let new = ProcessManager::<Presence<2>>::new("presence", Start::Now);
    let new = new.start(store, act).await.unwrap();
    assert_eq!(after(PATIENCE, &world, &new).await, ["Arrived"]);
    assert_eq!(after(PATIENCE, &world, &new).await, ["Arrived", "TimedOut"]);
}

#[tokio::test]
async fn a_lost_reply_to_a_deadlines_announcement_wakes_the_instance_once() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    append(store, [added(1, "7")]).await;
    after(MINUTE, &world, &presence).await;
    world.faults().inject([Fault::LostReply]);
    assert_eq!(after(PATIENCE, &world, &presence).await, ["Arrived", "TimedOut"]);
    assert_eq!(types(store, "$due.presence-7").await, ["$DeadlinePassed"]);
}

#[tokio::test]
async fn deadlines_outlive_a_restart_and_only_those_that_are_due_are_touched() {
    // More than are announced at a time.
    const EACH: usize = 520;
    let folder = tempfile::tempdir().unwrap();
    let clock = Arc::new(annal_core::ManualClock::new(World::default().now()));
    let open = async || {
        let mut options = annal_embedded::Options::default();
        options.clock = clock.clone();
        Store::on(Arc::new(annal_embedded::Embedded::open(folder.path(), options).await.unwrap()))
    };
    let store = open().await;
    let presence = running(Start::Now, &store).await;
    for wave in ["early", "late"] {
        clock.set(clock.now().after(PATIENCE / 2));
        append(&store, (0..EACH).map(|n| added(n as u32 % 50, &format!("{wave}{n}")))).await;
    }
    Consumer::until_idle(&[&presence]).await.unwrap();
    presence.shutdown().await;
    store.close().await.unwrap();
    clock.set(clock.now().after(PATIENCE / 2));

    let store = open().await;
    let presence = running(Start::Now, &store).await;
    let count = async |kind| {
        store.read(Query::from(Query::types([kind])).with_system()).collect().await.unwrap().len()
    };
    eventually(async || indexed(&store).await == EACH).await;
    Consumer::until_idle(&[&presence]).await.unwrap();
    assert_eq!(count("MarkedOffline").await, EACH);
    assert_eq!(count("$DeadlinePassed").await, EACH);
}
