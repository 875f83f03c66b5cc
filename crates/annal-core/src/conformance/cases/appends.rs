//! Appends, their conditions, and chains of them.

use std::{pin::pin, task::Poll, time::Duration};

use tokio::task::JoinSet;

use super::{across, assert_invalid, conflict, event, repeated};
use crate::{
    Append, Checkpoint, Condition, Conflict, Error, Expected, Mark, Problem, Query, Receipt,
    Result,
    conformance::{Model, Subject, Workload},
};

/// Sends all of the appends at once, and gives their answers in no order.
async fn race(store: &Subject, appends: impl Iterator<Item = Append>) -> Vec<Result<Receipt>> {
    let mut writers = JoinSet::new();
    for append in appends {
        let backend = store.backend.clone();
        writers.spawn(async move { backend.append(append).await });
    }
    writers.join_all().await
}

pub async fn a_new_store_is_empty(store: Subject) {
    assert_eq!(store.head().await.unwrap(), Checkpoint::START);
    assert_eq!(store.events(Query::all().with_system()).await, []);
    assert_eq!(store.verify().await.unwrap(), Default::default());
    assert_eq!(store.add(Append::default()).await, Receipt::default());
    assert!(store.append_chain(Vec::new()).await.is_empty());
}

pub async fn positions_and_versions_count_from_one_with_no_gaps(mut store: Subject) {
    let first = store.add(across(&["a", "b", "a"])).await;
    assert_eq!((first.position, first.count, first.duplicate), (3, 3, false));
    assert_eq!(first.versions, [("b".into(), 1), ("a".into(), 2)]);
    conflict(store.append(across(&["a"]).expect("a", 0)).await);
    store.restart().await;
    let second = store.add(across(&["b"])).await;
    assert_ne!(first.mark, second.mark);
    assert_eq!(store.head().await.unwrap(), second.checkpoint());

    let events = store.events(Query::all()).await;
    let places: Vec<_> =
        events.iter().map(|event| (event.position, event.version, event.ends_append)).collect();
    assert_eq!(places, [(1, 1, false), (2, 1, false), (3, 2, true), (4, 2, true)]);
    for (event, receipt) in events.iter().zip([&first, &first, &first, &second]) {
        assert_eq!((event.mark, event.recorded_at), (receipt.mark, receipt.recorded_at));
    }
    let report = store.verify().await.unwrap();
    assert_eq!((report.events, report.damage), (4, Vec::new()));
}

pub async fn a_version_conflict_names_the_stream_and_both_versions(store: Subject) {
    store.add(across(&["a", "a"]).expect("a", 0)).await;
    let wrong = [("a", 0.into(), 2), ("a", 1.into(), 2), ("a", 3.into(), 2), ("b", 1.into(), 0)];
    for (stream, expected, actual) in wrong.into_iter().chain([("b", Expected::Exists, 0)]) {
        let answer = store.append(across(&["c", "a"]).expect(stream, expected)).await;
        assert_eq!(conflict(answer), Conflict::Version { stream: stream.into(), expected, actual });
    }
    let right = across(&["c"]).expect("a", 2).expect("a", Expected::Exists).expect("b", 0);
    assert_eq!(store.add(right).await.versions, [("c".into(), 1)]);
    assert_eq!(store.length().await, 3);
}

pub async fn a_query_conflict_names_the_first_match_above_its_position(store: Subject) {
    let red = || event("a").tag("red");
    store.add(Append::new([red(), event("a"), red(), red(), event("a")])).await;
    for (after, position) in [(0, 1), (1, 3), (3, 4)] {
        let answer = store.append(across(&["b"]).unless(Query::tag("red"), after)).await;
        assert_eq!(conflict(answer), Conflict::Query { after, position });
    }
    store.add(across(&["b"]).unless(Query::tag("red").tag("blue"), 0)).await;
    store.add(across(&["b"]).unless(Query::all(), u64::MAX)).await;
    store.add(Append::from(red()).unless(Query::tag("red"), 4)).await;
}

pub async fn the_first_condition_that_fails_is_the_one_reported(store: Subject) {
    store.add(event("a")).await;
    let answer = store.append(across(&["a"]).unless(Query::all(), 0).expect("a", 0)).await;
    std::assert_matches!(conflict(answer), Conflict::Query { .. });
    let answer = store.append(across(&["a"]).expect("a", 0).unless(Query::all(), 0)).await;
    std::assert_matches!(conflict(answer), Conflict::Version { .. });
}

pub async fn a_history_condition_needs_the_position_with_its_mark(store: Subject) {
    let mark = store.add(across(&["a", "a"])).await.mark;
    let on = |seen| Append { conditions: vec![Condition::History(seen)], ..across(&["b"]) };
    for position in [0, 1, 2] {
        store.add(on(Checkpoint { position, mark })).await;
    }
    for (position, mark) in [(2, Mark(mark.0 ^ 1)), (3, mark), (6, mark), (u64::MAX, Mark(0))] {
        let seen = Checkpoint { position, mark };
        assert_eq!(conflict(store.append(on(seen)).await), Conflict::History(seen));
    }
}

pub async fn an_append_with_no_events_only_checks(store: Subject) {
    let last = store.add(event("a")).await;
    let checked = store.add(Append::default().expect("a", 1).key("unused")).await;
    assert_eq!(checked, Receipt { count: 0, versions: Vec::new(), ..last });
    conflict(store.append(Append::default().expect("a", 0)).await);
    assert_eq!(store.add(across(&["a"]).key("unused")).await.position, 2);
}

pub async fn each_append_of_a_chain_sees_those_before_it(store: Subject) {
    let chain = vec![
        across(&["a"]).expect("a", 0).key("one"),
        Append::default().expect("a", 1),
        across(&["a", "b"]).expect("a", 1).key("two"),
        across(&["c"]).unless(Query::stream("b"), 1),
        across(&["d"]),
    ];
    let mut answers = store.append_chain(chain).await;
    assert_eq!(conflict(answers.pop().unwrap()), Conflict::Query { after: 1, position: 3 });
    let receipts: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
    assert_eq!(receipts.iter().map(|receipt| receipt.position).collect::<Vec<_>>(), [1, 1, 3]);
    assert_eq!(receipts[1].mark, receipts[0].mark);
    assert_ne!(receipts[2].mark, receipts[0].mark);
    assert_eq!(store.length().await, 3);
}

pub async fn a_chain_ends_at_a_duplicate_or_an_invalid_append(store: Subject) {
    let keyed = across(&["a"]).key("once");
    let answers = store.append_chain(vec![keyed.clone(), keyed, across(&["b"])]).await;
    let [Ok(first), Ok(again)] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(*again, Receipt { duplicate: true, ..first.clone() });

    let mut answers = store.append_chain(vec![across(&["a"]), across(&[""]), across(&["b"])]).await;
    assert_invalid(answers.pop().unwrap(), Problem::Malformed, "events[0].stream");
    std::assert_matches!(answers[..], [Ok(_)]);
    assert_eq!(store.length().await, 2);
}

pub async fn no_append_comes_between_those_of_a_chain(store: Subject) {
    let mut writers = JoinSet::new();
    for _ in 0..8 {
        let backend = store.backend.clone();
        writers.spawn(async move { backend.append_chain(vec![across(&["a"]); 10]).await });
    }
    for answers in writers.join_all().await {
        let positions: Vec<_> =
            answers.into_iter().map(|answer| answer.unwrap().position).collect();
        assert_eq!(positions, (positions[0]..positions[0] + 10).collect::<Vec<_>>());
    }
}

pub async fn racing_writers_with_no_expectation_all_succeed(store: Subject) {
    for start in [0, 20] {
        let answers = race(&store, (0..20).map(|_| across(&["a"]))).await;
        let mut versions: Vec<_> =
            answers.into_iter().map(|answer| answer.unwrap().version("a").unwrap()).collect();
        versions.sort_unstable();
        assert_eq!(versions, (start + 1..=start + 20).collect::<Vec<_>>());
    }
}

pub async fn one_of_the_writers_that_expect_the_same_version_succeeds(store: Subject) {
    for version in [0, 1] {
        let answers = race(&store, (0..20).map(|_| across(&["a"]).expect("a", version))).await;
        let conflicts = answers.iter().filter(|answer| matches!(answer, Err(Error::Conflict(_))));
        assert_eq!((conflicts.count(), store.length().await), (19, version + 1));
    }
}

pub async fn a_condition_sees_appends_that_are_committed_with_it(store: Subject) {
    for _ in 0..10 {
        let after = store.length().await;
        let writers = (0..12).map(|n| match n % 3 {
            0 => Append::from(event("free").tag("seat")),
            1 => Append::from(event("other").tag("seat")).unless(Query::tag("unused"), 0),
            _ => Append::from(event("careful").tag("seat")).unless(Query::tag("seat"), after),
        });
        for answer in race(&store, writers.rev()).await {
            match answer {
                Ok(stored) if stored.version("careful").is_some() => {
                    assert_eq!(stored.position, after + 1);
                }
                Ok(_) => {}
                refused => {
                    assert_eq!(conflict(refused), Conflict::Query { after, position: after + 1 });
                }
            }
        }
    }
}

pub async fn racing_retries_of_one_request_store_it_once(store: Subject) {
    let with_id = event("b").id(crate::Uuid::max()).into();
    for (append, position) in [(across(&["a"]).key("once"), 1), (with_id, 2)] {
        let answers = race(&store, (0..20).map(|_| append.clone())).await;
        let receipts: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
        assert!(receipts.iter().all(|receipt| receipt.position == position));
        assert_eq!(receipts.iter().filter(|receipt| !receipt.duplicate).count(), 1);
    }
}

pub async fn a_cancelled_append_is_stored_whole_or_not_at_all(mut store: Subject) {
    for polls in 1..12 {
        let mut append = pin!(store.append(repeated(event("a").tag("red"), 50)));
        for _ in 0..polls {
            let poll = std::future::poll_fn(|context| Poll::Ready(append.as_mut().poll(context)));
            if poll.await.is_ready() {
                break;
            }
            tokio::task::yield_now().await;
        }
    }
    store.add(repeated(event("a").tag("red"), 50)).await;
    store.restart().await;
    // An append that was let go may still be under way, so each read is judged by itself.
    for term in [Query::stream("a"), Query::category("a"), Query::tag("red"), Default::default()] {
        let events = store.events(term).await;
        assert!(!events.is_empty());
        for (event, nth) in events.iter().zip(1..) {
            assert_eq!(
                (event.position, event.version, event.ends_append),
                (nth, nth, nth % 50 == 0)
            );
        }
        assert_eq!(events.len() % 50, 0);
    }
}

pub async fn recorded_times_follow_the_clock_but_never_go_back(mut store: Subject) {
    let first = store.add(event("a")).await.recorded_at;
    let later = first.after(Duration::from_secs(3600));
    let heeded = store.set_clock(later);
    let mut times = vec![first, store.add(event("a")).await.recorded_at];
    store.set_clock(first);
    times.push(store.add(event("a")).await.recorded_at);
    store.restart().await;
    times.push(store.add(event("a")).await.recorded_at);
    assert!(times.is_sorted(), "{times:?}");
    assert!(!heeded || times == [first, later, later, later], "{times:?}");
    let events = store.events(Query::all()).await;
    assert_eq!(events.iter().map(|event| event.recorded_at).collect::<Vec<_>>(), times);
}

pub async fn random_requests_get_the_models_answers(mut store: Subject) {
    let mut model = Model::default();
    for seed in 0..3 {
        let mut workload = Workload::new(seed);
        model.check_steps(&*store, &mut workload, 100).await;
        store.restart().await;
        model.check_reads(&*store, &mut workload, 30).await;
    }
    assert!(model.head().position > 300, "the workload stored too little to show anything");
}
