//! Adding stored appends verbatim.

use std::time::Duration;

use super::{across, assert_invalid, conflict, event};
use crate::{
    Append, Backend, Checkpoint, Conflict, Mark, Memory, Problem, Query, Read, Replica,
    StoredEvent, Timestamp, Uuid,
    conformance::{Model, Subject, Workload, read_all},
};

/// Another store's log of three appends, at positions 1, 2 to 3, and 4.
async fn original() -> Vec<StoredEvent> {
    let source = Memory::default();
    let last = Append::from(event("b").id(Uuid::max()));
    source
        .append_chain(vec![across(&["a"]).key("one"), across(&["a", "b"]).key("two"), last])
        .await;
    read_all(&source, &Read::new(Query::all())).await.unwrap()
}

fn from_start(events: &[StoredEvent]) -> Replica {
    Replica { after: Checkpoint::START, events: events.to_vec() }
}

pub async fn a_copy_answers_as_its_original_does(mut store: Subject) {
    let (mut model, mut workload) = (Model::default(), Workload::new(7));
    model.check_steps(&Memory::default(), &mut workload, 100).await;
    let appends: Vec<_> = model.events().split_inclusive(|event| event.ends_append).collect();
    let mut after = Checkpoint::START;
    for part in appends.chunks(9) {
        after = store.replicate(Replica { after, events: part.concat() }).await.unwrap();
    }
    assert_eq!(after, model.head());
    model.check_reads(&*store, &mut workload, 30).await;
    store.restart().await;
    model.check_steps(&*store, &mut workload, 50).await;
}

pub async fn replicated_keys_ids_and_redactions_hold(mut store: Subject) {
    let mut events = original().await;
    (events[0].redacted, events[0].given.data) = (true, "".into());
    let (waited, head) = tokio::join!(store.wait(3), store.replicate(from_start(&events)));
    waited.unwrap();
    assert_eq!(head.unwrap(), events[3].checkpoint());
    store.restart().await;
    assert_eq!(store.events(Query::all()).await, events);
    for (retry, position) in
        [(across(&["a"]).key("one"), 1), (event("b").id(Uuid::max()).into(), 4)]
    {
        let receipt = store.add(retry).await;
        assert_eq!((receipt.position, receipt.duplicate), (position, true));
    }
}

pub async fn a_replica_must_begin_at_the_head(store: Subject) {
    let events = original().await;
    let head = store.replicate(from_start(&events[..1])).await.unwrap();
    let foreign = Checkpoint { mark: Mark(head.mark.0 ^ 1), ..head };
    for after in [Checkpoint::START, foreign, events[2].checkpoint()] {
        let answer = store.replicate(Replica { after, events: events[1..].to_vec() }).await;
        assert_eq!(conflict(answer), Conflict::History(after));
    }
    assert_eq!(store.replicate(Replica { after: head, events: Vec::new() }).await.unwrap(), head);
}

pub async fn a_replica_that_does_not_follow_on_adds_nothing(store: Subject) {
    let events = original().await;
    let after = store.replicate(from_start(&events[..1])).await.unwrap();
    let faults: [fn(&mut [StoredEvent]); 12] = [
        |events| events[3].position = 5,
        |events| events[1].version = 1,
        |events| events[3].version = 3,
        |events| events[3].ends_append = false,
        |events| events[3].mark = events[2].mark,
        |events| events[2].mark.0 ^= 1,
        |events| events[3].recorded_at = Timestamp::MIN,
        |events| events[1..].iter_mut().for_each(|event| event.recorded_at = Timestamp::MIN),
        |events| events[3].key = events[0].key.clone(),
        |events| events[3].key = events[2].key.clone(),
        |events| events[1].key = events[2].key.take(),
        |events| events[3].given.tags.push(String::new()),
    ];
    for fault in faults {
        let mut faulty = events.clone();
        fault(&mut faulty);
        let answer = store.replicate(Replica { after, events: faulty.split_off(1) }).await;
        assert_invalid(answer, Problem::Malformed, "position");
        assert_eq!(store.head().await.unwrap(), after);
    }
    store.replicate(Replica { after, events: events[1..].to_vec() }).await.unwrap();
    assert_eq!(store.events(Query::all()).await, events);
}

pub async fn a_log_from_the_future_keeps_its_times_in_order(mut store: Subject) {
    let mut events = original().await;
    let future = events[3].recorded_at.after(Duration::from_secs(100 * 365 * 86_400));
    events[3].recorded_at = future;
    store.replicate(from_start(&events)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(store.add(event("a")).await.recorded_at, future);
        store.restart().await;
    }
}
