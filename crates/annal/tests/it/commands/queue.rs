use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use annal::{Result, testkit::Fault};
use futures_util::{FutureExt, future::join_all};
use tokio::{task::JoinSet, time::timeout};

use super::*;

const STUCK: Duration = Duration::from_secs(20);

/// The first command goes out alone, and the rest wait for it and go as one chain.
async fn five_deposits(accounts: &Aggregates<Account>, keyed: bool) -> Vec<Result<(u64, bool)>> {
    let commands = (1..=5).map(|number| {
        let command = accounts.decide(7, deposit(number));
        let command =
            if keyed { command.key(format!("deposit-{number}"), &number) } else { command };
        command.into_future().map(|outcome| outcome.map(|done| (done.version, done.duplicate)))
    });
    join_all(commands).await
}

fn harmless() -> Fault {
    Fault::Race(NewEvent::new("other", "Happened", "{}").into())
}

#[tokio::test]
async fn waiting_commands_share_a_commit_and_each_sees_those_before_it() {
    let (backend, store, accounts) = bank();
    accounts.decide(7, deposit(100)).await.unwrap();
    backend.inject(vec![harmless(); 10]);
    let commands = (0..50).map(|_| accounts.decide(7, withdraw(3)).into_future());
    for (index, outcome) in (1..).zip(join_all(commands).await) {
        match index {
            ..=33 => assert_eq!(outcome.unwrap().state.cents, 100 - 3 * index),
            _ => assert_eq!(refusal(outcome), "only 1 left"),
        }
    }
    assert_eq!(backend.pending(), 8, "fifty commands take two commits");
    assert_eq!(standing(&store, "7").await, (34, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_hot_account_stays_right_beside_direct_appends() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path().join("store")).await.unwrap();
    let finished = Arc::new(AtomicBool::new(false));
    let direct = tokio::spawn({
        let (store, finished) = (store.clone(), finished.clone());
        async move {
            let mut count = 0;
            while !finished.load(Ordering::Relaxed) {
                store.append(stored("7", Deposited { cents: 1 })).await.unwrap();
                count += 1;
                tokio::task::yield_now().await;
            }
            count
        }
    });
    let mut tasks = JoinSet::new();
    for _ in 0..16 {
        let accounts = store.aggregate::<Account>();
        tasks.spawn(async move {
            let mut answers = Vec::new();
            for step in 0..30 {
                let decision = move |it: &Account| {
                    if step % 2 == 0 { deposit(5)(it) } else { withdraw(9)(it) }
                };
                match accounts.decide(7, decision).await {
                    Ok(done) => answers.push(done),
                    refused => _ = refusal(refused),
                }
            }
            answers
        });
    }
    let answers = timeout(STUCK, tasks.join_all()).await.unwrap().concat();
    finished.store(true, Ordering::Relaxed);
    let events = direct.await.unwrap() + answers.len() as u64;

    let (mut replay, mut balances) = (Account::default(), vec![0]);
    let mut reader = store.read(annal::Query::all());
    while let Some(batch) = reader.next().await.unwrap() {
        for event in batch.iter().flat_map(|event| annal::decode(event).unwrap()) {
            replay.apply(&event);
            balances.push(replay.cents);
        }
    }
    assert!(balances.iter().all(|&cents| cents >= 0));
    assert!(answers.iter().all(|done| done.state.cents == balances[done.version as usize]));
    assert_eq!(standing(&store, "7").await, (events, replay.cents));
}

#[tokio::test]
async fn a_caller_that_is_dropped_or_never_polled_again_holds_nobody_up() {
    let (_, store, accounts) = bank();
    accounts.decide(7, deposit(0)).await.unwrap();
    let mut stalled = accounts.decide(7, deposit(1)).into_future();
    assert!((&mut stalled).now_or_never().is_none());
    assert!(accounts.decide(7, deposit(1000)).into_future().now_or_never().is_none());
    let next = timeout(STUCK, accounts.decide(7, deposit(10))).await.unwrap().unwrap();
    assert_eq!((next.state.cents, stalled.await.unwrap().state.cents), (11, 1));

    assert!(accounts.decide(7, deposit(100)).into_future().now_or_never().is_none());
    timeout(STUCK, accounts.decide(7, deposit(10))).await.unwrap().unwrap();
    assert_eq!(standing(&store, "7").await, (5, 121));
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

#[test]
fn a_runtime_that_stands_still_holds_up_neither_commands_nor_closing() {
    let (_, store, accounts) = bank();
    let (resting, other) = (runtime(), runtime());
    resting.block_on(async {
        assert!(five_deposits(&accounts, false).await.iter().all(Result::is_ok));
        assert!(accounts.decide(7, deposit(0)).into_future().now_or_never().is_none());
    });
    let next = other.block_on(async { timeout(STUCK, accounts.decide(7, deposit(10))).await });
    assert_eq!(next.unwrap().unwrap().state.cents, 25);

    let snapshot_is_due = |_: &Account| Ok(vec![Opened; Account::SNAPSHOT_EVERY as usize]);
    resting.block_on(accounts.decide(8, snapshot_is_due).into_future()).unwrap();
    other.block_on(async { timeout(STUCK, store.close()).await }).unwrap().unwrap();
}

#[test]
fn threads_with_a_runtime_each_share_an_account() {
    let (_, store, accounts) = bank();
    let deposit_often = || {
        let runtime = runtime();
        for _ in 0..20 {
            let done =
                runtime.block_on(async { timeout(STUCK, five_deposits(&accounts, false)).await });
            assert!(done.unwrap().iter().all(Result::is_ok));
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(deposit_often)));
    assert_eq!(runtime().block_on(standing(&store, "7")), (300, 900));
}

#[test]
fn a_runtime_that_shuts_down_leaves_the_queue_usable() {
    let (_, _, accounts) = bank();
    runtime().block_on(async { assert!(five_deposits(&accounts, false).now_or_never().is_none()) });
    let next = runtime().block_on(async { timeout(STUCK, accounts.decide(7, deposit(10))).await });
    assert_eq!(next.unwrap().unwrap().state.cents, 10);
}

#[tokio::test]
async fn a_decision_that_panics_or_is_too_large_fails_alone() {
    let (_, store, accounts) = bank();
    let outcomes = join_all((0..6).map(|number| {
        tokio::spawn(
            accounts
                .decide(7, move |account| match number {
                    0 | 2 => panic!("a bug"),
                    4 => Ok(vec![Opened; annal::limits::APPEND_EVENTS + 1]),
                    _ => deposit(1)(account),
                })
                .into_future(),
        )
    }))
    .await;
    let kinds = outcomes.iter().map(|outcome| match outcome {
        Ok(Ok(_)) => "done",
        Ok(Err(Error::Invalid { .. })) => "invalid",
        Err(error) if error.is_panic() => "panic",
        _ => "other",
    });
    assert_eq!(kinds.collect::<Vec<_>>(), ["panic", "done", "panic", "done", "invalid", "done"]);
    assert_eq!(standing(&store, "7").await, (3, 3));
}

#[tokio::test]
async fn a_duplicate_within_a_chain_leaves_no_trace_in_those_after_it() {
    let (_, store, accounts) = bank();
    accounts.decide(7, deposit(3)).key("deposit-3", &3).await.unwrap();
    let answers: Result<Vec<_>> = five_deposits(&accounts, true).await.into_iter().collect();
    assert_eq!(answers.unwrap(), [(2, false), (3, false), (1, true), (4, false), (5, false)]);
    assert_eq!(standing(&store, "7").await, (5, 15));
}

#[tokio::test]
async fn a_lost_reply_is_reported_as_unknown_and_doubles_nothing() {
    for (fault, keyed, expected) in [
        (Fault::LostReply, false, (5, 15)),
        (Fault::LostRequest, false, (1, 1)),
        (Fault::LostReply, true, (5, 15)),
        (Fault::LostRequest, true, (1, 1)),
    ] {
        let (backend, store, accounts) = bank();
        backend.inject([harmless(), fault]);
        for lost in &five_deposits(&accounts, keyed).await[1..] {
            std::assert_matches!(lost, Err(Error::Unavailable { outcome_unknown: true, .. }));
        }
        let seen = accounts.decide(7, |_| Ok(vec![])).await.unwrap();
        assert_eq!((seen.version, seen.state.cents), expected);
        if keyed {
            assert!(five_deposits(&accounts, keyed).await.iter().all(Result::is_ok));
            assert_eq!(standing(&store, "7").await, (5, 15));
        }
    }
}

#[tokio::test]
async fn only_conflicts_are_retried_and_only_so_often() {
    let (backend, store, accounts) = bank();
    backend.inject(vec![Fault::Conflict; 5]);
    let exhausted = accounts.decide(7, deposit(1)).retries(3).await;
    std::assert_matches!(exhausted, Err(Error::Conflict(_)));
    assert_eq!(backend.pending(), 1);
    accounts.decide(7, deposit(1)).await.unwrap();
    backend.inject([Fault::Unavailable]);
    let down = accounts.decide(7, deposit(1)).await;
    std::assert_matches!(down, Err(Error::Unavailable { outcome_unknown: false, .. }));
    assert_eq!(standing(&store, "7").await, (1, 1));
}

#[test]
fn a_command_that_is_cancelled_holds_no_gate_although_its_runtime_stands_still() {
    let (_, store, accounts) = bank();
    let (resting, other) = (runtime(), runtime());
    let decided = Arc::new(AtomicBool::new(false));
    let noted = decided.clone();
    let transfer = store.decide((accounts.target(7), accounts.target(8)), move |_| {
        noted.store(true, Ordering::Relaxed);
        Ok((vec![Opened], vec![Opened]))
    });
    resting.block_on(async {
        let mut transfer = transfer.into_future();
        assert!((&mut transfer).now_or_never().is_none());
        while !decided.load(Ordering::Relaxed) {
            tokio::task::yield_now().await;
        }
    });
    let next = other.block_on(async { timeout(STUCK, accounts.decide(7, deposit(10))).await });
    assert_eq!(next.unwrap().unwrap().state.cents, 10);
}

#[tokio::test]
async fn a_keyed_retry_gets_its_first_answer_from_a_stream_that_has_become_unreadable() {
    let (_, store, accounts) = bank();
    accounts.decide(7, deposit(3)).key("first", &3).await.unwrap();
    store.append(NewEvent::new("account-7", "Unheard", "{}")).await.unwrap();
    for accounts in [accounts, elsewhere(&store).aggregate()] {
        let send = |key: &str, cents| accounts.decide(7, deposit(cents)).key(key, &cents);
        let done = send("first", 3).await.unwrap();
        assert_eq!((done.duplicate, done.position, done.state.cents), (true, 1, 3));
        std::assert_matches!(send("first", 4).await, Err(Error::Invalid { .. }));
        std::assert_matches!(send("second", 3).await, Err(Error::Unreadable { .. }));
    }
}
