//! Waiting, following beside writers, and closing.

use std::time::Duration;

use tokio::{task::JoinSet, time::timeout};

use super::{across, event, repeated, sized};
use crate::{
    Backend, Checkpoint, Error, Query, Read, Replica, StoredEvent, conformance::Subject, limits,
};

/// Long enough for a wait that wrongly ends to do so. A slow machine only makes it more lenient.
const A_WHILE: Duration = Duration::from_millis(50);

/// Reads, waits and reads again, each time from nothing but the last checkpoint.
async fn follow(backend: &dyn Backend, query: Query, limit: u64, until: u64) -> Vec<StoredEvent> {
    let (mut events, mut history) = (Vec::new(), Checkpoint::START);
    while history.position < until {
        backend.wait(history.position).await.unwrap();
        let read = Read { after: history.position, history, limit, ..Read::new(query.clone()) };
        let page = backend.read(&read).await.unwrap();
        assert!(page.through.position > history.position, "the wait ended with nothing to read");
        assert!(limit != u64::MAX || page.events.last().is_none_or(|last| last.ends_append()));
        events.extend(page.events.iter().map(|event| event.to_stored()));
        history = page.through;
    }
    events
}

pub async fn a_wait_ends_once_the_head_is_above_its_position(store: Subject) {
    store.add(event("a")).await;
    store.wait(0).await.unwrap();
    let mut waiting = store.wait(2);
    assert!(timeout(A_WHILE, &mut waiting).await.is_err());
    store.add(event("a")).await;
    assert!(timeout(A_WHILE, &mut waiting).await.is_err());
    store.add(event("$own")).await;
    waiting.await.unwrap();
}

pub async fn an_acknowledged_event_is_read_at_once(store: Subject) {
    let mut writers = JoinSet::new();
    for writer in 0..4 {
        let backend = store.backend.clone();
        writers.spawn(async move {
            let stream = format!("a-{writer}");
            let last = Read { backwards: true, limit: 1, ..Read::new(Query::stream(&stream)) };
            for version in 0..25 {
                let append = across(&[&stream]).expect(&stream, version);
                let receipt = backend.append(append).await.unwrap();
                assert!(backend.head().await.unwrap().position >= receipt.position);
                let page = backend.read(&last).await.unwrap();
                assert_eq!(page.events.last().unwrap().checkpoint(), receipt.checkpoint());
            }
        });
    }
    writers.join_all().await;
}

pub async fn a_slow_append_never_appears_behind_a_follower(store: Subject) {
    let mut writers = JoinSet::new();
    for (append, times) in [(repeated(sized("slow", 2000), 200), 5), (across(&["quick"]), 50)] {
        let backend = store.backend.clone();
        writers.spawn(async move {
            for _ in 0..times {
                backend.append(append.clone()).await.unwrap();
            }
        });
    }
    let followed = follow(&*store, Query::all(), u64::MAX, 1050).await;
    writers.join_all().await;
    assert!(followed == store.events(Query::all()).await);
}

pub async fn a_follower_resumes_from_every_checkpoint_beside_writers(store: Subject) {
    let mut writers = JoinSet::new();
    for _ in 0..4 {
        let backend = store.backend.clone();
        writers.spawn(async move {
            for _ in 0..20 {
                backend.append(across(&["a", "b", "a"])).await.unwrap();
            }
        });
    }
    let (all, filtered) = tokio::join!(
        follow(&*store, Query::all(), 1, 240),
        follow(&*store, Query::stream("b").into(), 2, 240),
    );
    writers.join_all().await;
    assert!(all.iter().map(|event| event.position).eq(1..=240));
    assert!(filtered.iter().eq(all.iter().filter(|event| event.given.stream == "b")));
}

pub async fn a_paused_follower_holds_no_writer_up_and_catches_up_in_pages(store: Subject) {
    let mut paused = store.wait(0);
    assert!(timeout(A_WHILE, &mut paused).await.is_err());
    for _ in 0..20 {
        store.append_chain(vec![sized("a", 2000).into(); 100]).await;
    }
    paused.await.unwrap();
    let (mut read, mut count) = (Read::new(Query::all()), 0);
    while read.after < 2000 {
        let page = store.read(&read).await.unwrap();
        assert!((1..limits::PAGE_BYTES + 4000).contains(&page.events.size_bytes()));
        count += page.events.len();
        read.advance(&page);
    }
    assert_eq!(count, 2000);
}

pub async fn a_filtered_follower_reaches_the_head_past_what_does_not_match(store: Subject) {
    let write = async {
        store.add(repeated(event("other"), 10_000)).await;
        store.add(event("wanted")).await;
        store.append_chain(vec![across(&["other"]); 5]).await;
    };
    let wanted = Query::stream("wanted").into();
    let (followed, ()) = tokio::join!(follow(&*store, wanted, u64::MAX, 10_006), write);
    assert_eq!(followed.iter().map(|event| event.position).collect::<Vec<_>>(), [10_001]);
}

pub async fn closing_ends_waits_and_refuses_writes(store: Subject) {
    let after = store.add(event("a")).await.checkpoint();
    let mut waiting = store.wait(1);
    assert!(timeout(A_WHILE, &mut waiting).await.is_err());
    store.close().await.unwrap();
    let errors = [
        waiting.await.err(),
        store.wait(1).await.err(),
        store.append(across(&["a"])).await.err(),
        store.replicate(Replica { after, events: Vec::new() }).await.err(),
    ];
    for error in errors {
        let refused = matches!(error, Some(Error::Unavailable { outcome_unknown: false, .. }));
        assert!(refused, "{error:?}");
    }
    store.close().await.unwrap();
}

pub async fn closing_beside_writers_keeps_exactly_what_was_acknowledged(mut store: Subject) {
    let mut writers = JoinSet::new();
    for _ in 0..4 {
        let backend = store.backend.clone();
        writers.spawn(async move {
            let mut acknowledged = 0;
            loop {
                match backend.append(across(&["a"])).await {
                    Ok(_) => acknowledged += 1,
                    Err(Error::Unavailable { outcome_unknown: false, .. }) => return acknowledged,
                    Err(error) => panic!("{error}"),
                }
            }
        });
    }
    store.wait(20).await.unwrap();
    store.close().await.unwrap();
    let acknowledged: u64 = writers.join_all().await.into_iter().sum();
    if store.harness.can_reopen() {
        store.restart().await;
        assert_eq!(store.length().await, acknowledged);
    }
}
