//! A step's command takes effect once.

use annal::{Access, ConsumerKind, Metadata};
use tokio::sync::Notify;

use super::*;

#[tokio::test]
async fn a_player_who_is_added_to_a_server_is_marked_online_once_across_kills() {
    if let Some(folder) = folder_if_child() {
        let store = Store::open(&folder).await.unwrap();
        let hang = move |event, step| {
            let folder = folder.clone();
            async move {
                let is_second_life = folder.join("before").exists();
                if is_second_life {
                    act(event, step).await?;
                }
                std::fs::write(folder.join(if is_second_life { "after" } else { "before" }), "")?;
                std::future::pending().await
            }
        };
        let _presence = manager(Start::Now).start(&store, hang).await.unwrap();
        store.append(Append::from(added(1, "7")).key("add")).await.unwrap();
        return std::future::pending().await;
    }
    let folder = tempfile::tempdir().unwrap();
    for (point, marked) in [("before", 0), ("after", 1)] {
        let child = ChildTest::spawn(folder.path());
        eventually(async || folder.path().join(point).exists()).await;
        drop(child);
        let store = Store::open_for(folder.path(), Access::Read).await.unwrap();
        assert_eq!(types(&store, "player-7").await.len(), marked, "killed {point} the command");
    }
    let store = Store::open(folder.path()).await.unwrap();
    let presence = running(Start::Now, &store).await;
    Consumer::until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(&store, "presence-7").await, ["Arrived"]);
    assert_eq!(types(&store, "player-7").await, ["MarkedOnline"]);
    let status = store.consumers().status("presence").await.unwrap();
    assert_eq!((status.kind, status.error), (ConsumerKind::Process, None));
}

#[tokio::test]
async fn any_fault_at_any_append_leaves_the_command_done_once() {
    for fault in [Fault::Conflict, Fault::Unavailable, Fault::LostRequest, Fault::LostReply] {
        // The decision on the input, the command, and the step's record.
        for spared in 0..3 {
            let world = World::default();
            append(world.store(), [added(1, "7")]).await;
            world.faults().inject(vec![Fault::None; spared].into_iter().chain([fault.clone()]));
            let presence = running(Start::Beginning, world.store()).await;
            world.run_until_idle(&[&presence]).await.unwrap();
            assert_eq!(world.faults().pending(), 0);
            assert_eq!(types(world.store(), "presence-7").await, ["Arrived"]);
            assert_eq!(types(world.store(), "player-7").await, ["MarkedOnline"]);
        }
    }
}

fn about_seven(event: &PlayerEvent) -> [NewEvent; 1] {
    [annal::encode("player-7", event).unwrap()]
}

#[tokio::test]
async fn a_refused_command_stays_refused_when_its_step_is_delivered_again() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    append(store, about_seven(&PlayerEvent::Banned)).await;
    append(store, [added(1, "7")]).await;
    world.run_until_idle(&[&presence]).await.unwrap();

    let head = append(store, about_seven(&PlayerEvent::Pardoned)).await;
    world.redeliver(&presence, 0).await.unwrap();
    world.run_until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(store, "presence-7").await, ["Arrived", "TurnedAway"]);
    assert_eq!(store.head().await.unwrap().position, head);
}

#[tokio::test]
async fn an_abandoned_attempt_cannot_take_effect_after_the_step_has_ended_in_a_refusal() {
    let world = World::default();
    let (store, pardoned) = (world.store(), Arc::new(Notify::new()));
    let straggler = Arc::new(Mutex::new(None));
    let (slot, signal) = (straggler.clone(), pardoned.clone());
    let first_lingers = move |event, step| {
        let (slot, signal) = (slot.clone(), signal.clone());
        async move {
            if slot.lock().unwrap().is_some() {
                return act(event, step).await;
            }
            *slot.lock().unwrap() = Some(tokio::spawn(async move {
                signal.notified().await;
                act(event, step).await.map(drop)
            }));
            Err("no answer".into())
        }
    };
    let presence = manager(Start::Now).start(store, first_lingers).await.unwrap();
    append(store, about_seven(&PlayerEvent::Banned)).await;
    append(store, [added(1, "7")]).await;
    world.run_until_idle(&[&presence]).await.unwrap();

    append(store, about_seven(&PlayerEvent::Pardoned)).await;
    pardoned.notify_one();
    let straggler = straggler.lock().unwrap().take().unwrap();
    assert!(straggler.await.unwrap().unwrap_err().to_string().contains("already used"));
    assert_eq!(types(store, "player-7").await, ["Banned", "Pardoned"]);
}

#[tokio::test]
async fn a_step_that_keeps_failing_is_parked_and_holds_back_only_its_own_instance() {
    let world = World::default();
    let (store, is_broken) = (world.store(), Arc::new(Mutex::new(true)));
    let switch = is_broken.clone();
    let fragile = move |event, step: Step<Presence>| {
        let fails = step.id() == "7" && *switch.lock().unwrap();
        async move { if fails { Err("out of order".into()) } else { act(event, step).await } }
    };
    let presence = manager(Start::Now).attempts(2).start(store, fragile).await.unwrap();
    append(store, [added(1, "7"), added(1, "8"), removed(1, "7")]).await;
    let message = world.run_until_idle(&[&presence]).await.unwrap_err().to_string();
    assert!(message.contains("presence-7") && message.contains("out of order"), "{message}");
    assert_eq!(types(store, "player-7").await, [""; 0]);
    assert_eq!(types(store, "player-8").await, ["MarkedOnline"]);

    *is_broken.lock().unwrap() = false;
    store.consumers().retry_parked("presence", None).await.unwrap();
    world.run_until_idle(&[&presence]).await.unwrap();
    assert_eq!(types(store, "player-7").await, ["MarkedOnline", "MarkedOffline"]);
}

#[tokio::test]
async fn the_correlation_id_reaches_commands_and_passes_through_deadlines() {
    let world = World::default();
    let (store, presence) = (world.store(), running(Start::Now, world.store()).await);
    let mut event = added(1, "7");
    event.metadata = Metadata::default().correlated("request-91").to_payload().unwrap();
    append(store, [event]).await;
    world.advance(PATIENCE);
    world.run_until_idle(&[&presence]).await.unwrap();

    let batch = store.read(Query::stream("player-7")).next().await.unwrap().unwrap();
    assert_eq!(batch.len(), 2);
    for metadata in batch.iter().map(Metadata::of) {
        assert_eq!(metadata.correlation_id().unwrap(), "request-91");
        assert_eq!(metadata.get::<String>("process").unwrap(), "presence");
    }
}

#[tokio::test]
async fn a_process_is_never_rebuilt() {
    let store = memory().await;
    let _presence = running(Start::Now, &store).await;
    std::assert_matches!(store.consumers().rebuild("presence").await, Err(Error::Invalid { .. }));
}
