//! Reading and following through `Store::read`.

use std::{sync::Arc, time::Duration};

use annal::{
    Append, Checkpoint, Conflict, Error, NewEvent, Query, Reader, Store, Timestamp, limits,
};
use annal_core::{ManualClock, Memory};
use tokio::time::timeout;

const A_WHILE: Duration = Duration::from_millis(20);

fn event(stream: &str) -> NewEvent {
    NewEvent::new(stream, "Noted", "{}")
}

/// Four of these fill a page.
fn large(stream: &str) -> NewEvent {
    NewEvent::new(stream, "Uploaded", vec![0; limits::PAGE_BYTES / 4]).content_type("image/png")
}

fn day(number: i64) -> Timestamp {
    Timestamp::from_micros(number * 86_400_000_000)
}

async fn store_of(events: impl IntoIterator<Item = NewEvent>) -> Store {
    let store = Store::open("memory:").await.unwrap();
    for event in events {
        store.append(event).await.unwrap();
    }
    store
}

async fn drain(reader: &mut Reader) -> Vec<u64> {
    let mut positions = Vec::new();
    while let Some(batch) = reader.next().await.unwrap() {
        assert!(!batch.is_empty());
        positions.extend(batch.iter().map(|event| event.position()));
    }
    positions
}

async fn positions(mut reader: Reader) -> Vec<u64> {
    drain(&mut reader).await
}

#[tokio::test]
async fn every_mix_of_range_limit_direction_and_times_equals_a_plain_filter() {
    let clock = Arc::new(ManualClock::new(day(0)));
    let store = Store::on(Arc::new(Memory::with_clock(clock.clone())));
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..30 {
        // The clock goes back now and then.
        clock.set(day(number - random.i64(0..3)));
        let events = (0..random.usize(1..4)).map(|_| {
            let mut event = if random.bool() { large("a") } else { event("b") };
            event.occurred_at = random.bool().then(|| day(random.i64(0..30)));
            event
        });
        store.append(Append::new(events)).await.unwrap();
    }
    let log = store.read(Query::all()).collect().await.unwrap();

    for round in 0..600 {
        let mut maybe = |end| (random.u8(..3) == 0).then(|| random.u64(..end));
        let (after, before, limit) = (maybe(70), maybe(70), maybe(12));
        let [recorded_by, occurred_by] = [(); 2].map(|()| maybe(32).map(|n| day(n as i64 - 1)));
        let (backwards, filtered) = (random.bool(), random.bool());
        let query = if filtered { Query::stream("a").into() } else { Query::all() };
        let nth = (filtered && random.u8(..4) == 0).then(|| random.u64(1..40));

        let mut expected: Vec<_> = (log.iter())
            .filter(|event| query.matches(&event.given))
            .filter(|event| {
                nth.is_none_or(
                    |nth| if backwards { event.version <= nth } else { event.version >= nth },
                )
            })
            .filter(|event| Some(event.position) > after)
            .filter(|event| before.is_none_or(|before| event.position < before))
            .filter(|event| recorded_by.is_none_or(|time| event.recorded_at <= time))
            .filter(|event| {
                let occurred_at = event.given.occurred_at.unwrap_or(event.recorded_at);
                occurred_by.is_none_or(|time| occurred_at <= time)
            })
            .map(|event| event.position)
            .collect();
        let start = || {
            let mut reader = store.read(query.clone()).before(before.unwrap_or(u64::MAX));
            reader = after.into_iter().fold(reader, Reader::after);
            reader = nth.into_iter().fold(reader, Reader::from_match);
            reader = recorded_by.into_iter().fold(reader, Reader::recorded_by);
            reader = occurred_by.into_iter().fold(reader, Reader::occurred_by);
            if backwards { reader.backwards() } else { reader }
        };
        if backwards {
            expected.reverse();
        }
        let rest = expected.split_off(expected.len().min(limit.unwrap_or(u64::MAX) as usize));
        let mut reader = limit.into_iter().fold(start(), Reader::limit);
        assert_eq!(drain(&mut reader).await, expected, "round {round}");
        if !backwards && !expected.is_empty() {
            assert_eq!(positions(start().resume(reader.checkpoint())).await, rest, "round {round}");
        }
    }
}

#[tokio::test]
async fn a_back_dated_event_counts_only_once_it_was_known() {
    let clock = Arc::new(ManualClock::new(day(20)));
    let store = Store::on(Arc::new(Memory::with_clock(clock.clone())));
    store.append(event("a")).await.unwrap();
    clock.set(day(41));
    store.append(event("a").occurred_at(day(28))).await.unwrap();
    store.append(event("a")).await.unwrap();
    let all = || store.read(Query::all());
    assert_eq!(positions(all().recorded_by(day(31))).await, [1]);
    assert_eq!(positions(all().occurred_by(day(28))).await, [1, 2]);
    assert_eq!(positions(all().occurred_by(day(31)).recorded_by(day(36))).await, [1]);
    assert_eq!(positions(all().occurred_by(day(31)).recorded_by(day(41))).await, [1, 2]);
}

#[tokio::test]
async fn a_plain_read_ends_where_the_log_did_when_it_began() {
    let store = store_of(vec![large("a"); 10]).await;
    let mut reader = store.read(Query::all());
    let first = reader.next().await.unwrap().unwrap().len() as u64;
    store.append(event("a")).await.unwrap();
    assert_eq!(drain(&mut reader).await, (first + 1..=10).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_follower_resumes_from_every_checkpoint_beside_a_writer() {
    let store = store_of([]).await;
    let write = async {
        for _ in 0..50 {
            store.append(Append::new([event("a"), event("a")])).await.unwrap();
        }
    };
    let follow = async {
        let mut checkpoint = Checkpoint::START;
        for position in 1..=100 {
            let mut reader = store.read(Query::all()).resume(checkpoint).follow().limit(1);
            assert_eq!(drain(&mut reader).await, [position]);
            checkpoint = reader.checkpoint();
        }
    };
    tokio::join!(write, follow);
}

#[tokio::test]
async fn a_paused_follower_catches_up_in_bounded_batches() {
    let store = store_of([]).await;
    let mut reader = store.read(Query::all()).follow();
    assert!(timeout(A_WHILE, reader.next()).await.is_err());
    for _ in 0..100 {
        store.append(large("a")).await.unwrap();
    }
    let mut seen = Vec::new();
    while seen.len() < 100 {
        let batch = reader.next().await.unwrap().unwrap();
        assert!(batch.size_bytes() < 2 * limits::PAGE_BYTES);
        seen.extend(batch.iter().map(|event| event.position()));
    }
    assert_eq!(seen, (1..=100).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_filtered_followers_checkpoint_reaches_the_head() {
    let store = store_of([]).await;
    let mut reader = store.read(Query::stream("wanted")).follow();
    store.append(Append::new(vec![event("other"); 10_000])).await.unwrap();
    store.append(event("wanted")).await.unwrap();
    assert_eq!(reader.next().await.unwrap().unwrap().last().unwrap().position(), 10_001);
    store.append(Append::new(vec![event("other"); 5])).await.unwrap();
    assert!(timeout(A_WHILE, reader.next()).await.is_err());
    assert_eq!(reader.checkpoint(), store.head().await.unwrap());
}

#[tokio::test]
async fn a_follower_ends_at_its_bound() {
    let store = store_of([event("a")]).await;
    let write = async {
        for stream in ["a", "b", "a"] {
            store.append(event(stream)).await.unwrap();
        }
    };
    let follower = |stream| store.read(Query::stream(stream)).follow();
    let followed = tokio::join!(
        positions(follower("a").before(4)),
        positions(follower("a").from_match(3).limit(1)),
        write
    );
    assert_eq!(followed, (vec![1, 2], vec![4], ()));
}

#[tokio::test]
async fn a_follower_of_what_was_known_ends_once_the_log_is_past_that_time() {
    let clock = Arc::new(ManualClock::new(day(1)));
    let store = Store::on(Arc::new(Memory::with_clock(clock.clone())));
    let mut reader = store.read(Query::stream("a")).recorded_by(day(1)).follow();
    for _ in 0..2 {
        store.append(event("a")).await.unwrap();
        assert_eq!(reader.next().await.unwrap().unwrap().len(), 1);
    }
    clock.set(day(2));
    store.append(event("other")).await.unwrap();
    assert_eq!(timeout(Duration::from_secs(5), reader.next()).await.unwrap().unwrap(), None);
}

#[tokio::test]
async fn a_checkpoint_from_another_history_is_refused() {
    let foreign = store_of([event("a")]).await.head().await.unwrap();
    let store = store_of([event("a"), event("a")]).await;
    let answer = store.read(Query::all()).resume(foreign).next().await;
    std::assert_matches!(answer, Err(Error::Conflict(Conflict::History(seen))) if seen == foreign);
}

#[tokio::test]
async fn following_fails_backwards_and_when_the_store_closes() {
    let store = store_of([]).await;
    let follower = || store.read(Query::all()).follow();
    std::assert_matches!(follower().backwards().next().await, Err(Error::Invalid { .. }));
    let (answer, _) = tokio::join!(follower().collect(), store.close());
    std::assert_matches!(answer, Err(Error::Unavailable { .. }));
}

#[tokio::test]
async fn a_read_of_a_damaged_log_gives_whole_appends_and_then_fails() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    store.append(event("a")).await.unwrap();
    store.append(Append::new([event("a"), NewEvent::new("b", "T", "\"ROTS\"")])).await.unwrap();
    store.close().await.unwrap();
    let path = folder.path().join("log/000001-000000000000001.log");
    let mut bytes = std::fs::read(&path).unwrap();
    let offset = memchr::memmem::find(&bytes, b"ROTS").unwrap();
    bytes[offset] ^= 1;
    std::fs::write(path, bytes).unwrap();

    let store = Store::open_for(folder.path(), annal::Access::Read).await.unwrap();
    for query in [Query::all(), Query::stream("a").into()] {
        let mut reader = store.read(query);
        assert_eq!(reader.next().await.unwrap().unwrap().len(), 1);
        let message = reader.next().await.unwrap_err().to_string();
        assert!(message.contains("the event at position 3 is damaged"), "{message}");
    }
    assert_eq!(drain(&mut store.read(Query::all()).before(2)).await, [1]);
}
