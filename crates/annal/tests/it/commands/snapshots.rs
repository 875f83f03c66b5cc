use std::cell::Cell;

use annal::{Append, Result};
use annal_core::{CellGuard, CellWrite, Durability::Disposable};

use super::*;

thread_local!(static APPLIED: Cell<u64> = const { Cell::new(0) });

/// An account that counts its `apply`s, and multiplies what they add to it by `FACTOR`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Counted<const EVERY: u64, const FACTOR: i64 = 1>(Account);

impl<const EVERY: u64, const FACTOR: i64> Aggregate for Counted<EVERY, FACTOR> {
    type Event = AccountEvent;
    const CATEGORY: &str = "account";
    const SNAPSHOT_EVERY: u64 = EVERY;

    fn apply(&mut self, event: &AccountEvent) {
        APPLIED.set(APPLIED.get() + 1);
        (0..FACTOR).for_each(|_| self.0.apply(event));
    }
}

/// The balance at a version, or now, and how many events a fresh process applies to get it.
async fn cold<const EVERY: u64, const FACTOR: i64>(
    store: &Store,
    version: Option<u64>,
) -> (i64, u64) {
    APPLIED.set(0);
    let mut load = elsewhere(store).aggregate::<Counted<EVERY, FACTOR>>().load(7);
    if let Some(version) = version {
        load = load.at_version(version);
    }
    let cents = load.await.unwrap().unwrap().state.0.cents;
    let_snapshots_be_written().await;
    (cents, APPLIED.get())
}

/// These tests have one thread, and the backend in memory never waits.
async fn let_snapshots_be_written() {
    for _ in 0..3 {
        tokio::task::yield_now().await;
    }
}

async fn deposit_each(store: &Store, count: usize, cents: i64) {
    store.append(Append::new(vec![stored("7", Deposited { cents }); count])).await.unwrap();
}

async fn snapshots(store: &Store) -> Vec<annal_core::Cell> {
    store.backend().cells().list(Disposable, "snapshot/", "", 100).await.unwrap()
}

async fn put(store: &Store, key: &str, value: impl Into<Vec<u8>>) {
    let write = CellWrite::set(key, value, CellGuard::Any);
    store.backend().cells().write(Disposable, vec![write]).await.unwrap();
}

#[tokio::test]
async fn a_thousand_events_load_from_the_snapshot_at_nine_hundred() -> Result<()> {
    let (_, store, _) = bank();
    let accounts = store.aggregate::<Counted<300>>();
    let mut version = accounts.decide(7, |_| Ok(vec![Opened])).await?.version;
    let (mut step, mut refused) = (0, 0);
    while version < 1000 {
        step += 1;
        let cents = 1 + step * 7919 % 500;
        let decision = move |Counted(account): &Counted<300>| {
            if step * 31 % 100 < 55 { deposit(cents)(account) } else { withdraw(cents)(account) }
        };
        match accounts.decide(7, decision).await {
            Err(Error::Refused(_)) => refused += 1,
            outcome => version = outcome?.version,
        }
    }
    assert_eq!(refused, 1);
    assert_eq!(cold::<300, 1>(&store, Some(500)).await, (13_208, 500));
    assert_eq!(cold::<300, 1>(&store, None).await, (26_158, 100));
    assert_eq!(cold::<300, 1>(&store, Some(950)).await, (25_337, 50));
    assert_eq!(cold::<300, 1>(&store, Some(899)).await.1, 299);
    Ok(())
}

#[tokio::test]
async fn loads_around_a_snapshot_and_from_a_cache_far_behind_equal_a_replay() -> Result<()> {
    let (_, store, _) = bank();
    let accounts = store.aggregate::<Counted<100>>();
    let behind = elsewhere(&store).aggregate::<Counted<0>>();
    for version in 1..=1001 {
        accounts.decide(7, |_| Ok(vec![Deposited { cents: 2 }])).await?;
        if [99, 100, 101, 1001].contains(&version) {
            let_snapshots_be_written().await;
            assert_eq!(cold::<100, 1>(&store, None).await, (2 * version as i64, version % 100));
            behind.load(7).await?;
        }
    }
    for version in [101, 100, 99, 1001] {
        assert_eq!(
            accounts.load(7).at_version(version).await?.unwrap().state.0.cents,
            2 * version as i64
        );
    }
    deposit_each(&store, 6000, 1).await;
    deposit_each(&store, 6000, 1).await;
    assert_eq!(behind.decide(7, |_| Ok(vec![Opened])).await?.state.0.cents, 14_002);
    assert_eq!(accounts.decide(7, |_| Ok(vec![Opened])).await?.state.0.cents, 14_002);
    Ok(())
}

#[tokio::test]
async fn a_changed_fold_never_meets_an_old_snapshot_even_under_the_same_name() -> Result<()> {
    let (_, store, _) = bank();
    deposit_each(&store, 400, 1).await;
    macro_rules! balance_with {
        ($factor:literal, $version:expr) => {{
            #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
            struct Balance(i64);
            impl Aggregate for Balance {
                type Event = AccountEvent;
                const CATEGORY: &str = "account";
                const SNAPSHOT_VERSION: Option<u32> = $version;
                fn apply(&mut self, _: &AccountEvent) {
                    self.0 += $factor;
                }
            }
            let balance = elsewhere(&store).aggregate::<Balance>().load(7).await?.unwrap().state.0;
            let_snapshots_be_written().await;
            assert_eq!(snapshots(&store).await.len(), 1);
            balance
        }};
    }
    assert_eq!(balance_with!(1, None), 400);
    assert_eq!(balance_with!(2, None), 800);
    assert_eq!(balance_with!(3, Some(1)), 1200);
    assert_eq!(balance_with!(4, Some(1)), 1200, "a declared version keeps the snapshot");
    assert_eq!(balance_with!(4, Some(2)), 1600);
    Ok(())
}

#[tokio::test]
async fn snapshots_of_another_build_are_ignored_and_cleared_away() {
    let (_, store, _) = bank();
    deposit_each(&store, 150, 1).await;
    cold::<100, 1>(&store, None).await;
    let own = snapshots(&store).await.remove(0);
    let text = String::from_utf8(own.value.clone()).unwrap();
    let foreign = text.replace("build ", "build 0").replace(r#""cents":150"#, r#""cents":9"#);
    put(&store, &own.key, foreign.clone()).await;
    put(&store, &format!("{}/idle/0", own.key.rsplitn(3, '/').last().unwrap()), foreign).await;
    assert_eq!(cold::<100, 1>(&store, None).await, (150, 150));
    assert_eq!(
        snapshots(&store).await.into_iter().map(|cell| cell.value).collect::<Vec<_>>(),
        [own.value]
    );
}

#[tokio::test]
async fn a_snapshot_that_is_damaged_or_from_another_history_is_ignored() {
    let ((_, original, _), (_, restored, _)) = (bank(), bank());
    deposit_each(&original, 150, 1).await;
    deposit_each(&restored, 160, 2).await;
    cold::<100, 1>(&original, None).await;
    let saved = snapshots(&original).await.remove(0);
    put(&restored, &saved.key, saved.value.clone()).await;
    assert_eq!(cold::<100, 1>(&restored, None).await, (320, 160));
    assert_eq!(cold::<100, 1>(&restored, None).await, (320, 0));

    put(&original, &saved.key, &saved.value[..saved.value.len() - 2]).await;
    assert_eq!(cold::<100, 1>(&original, None).await, (150, 150));
}

#[tokio::test]
async fn a_state_that_loses_a_field_when_serialised_gets_no_snapshot() -> Result<()> {
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Forgetful {
        #[serde(skip)]
        events: u64,
    }
    impl Aggregate for Forgetful {
        type Event = AccountEvent;
        const CATEGORY: &str = "account";
        fn apply(&mut self, _: &AccountEvent) {
            self.events += 1;
        }
    }

    let (_, store, _) = bank();
    deposit_each(&store, 400, 1).await;
    for _ in 0..2 {
        assert_eq!(
            elsewhere(&store).aggregate::<Forgetful>().load(7).await?.unwrap().state.events,
            400
        );
        let_snapshots_be_written().await;
    }
    Ok(())
}

#[tokio::test]
async fn repeating_a_long_run_of_commands_folds_each_event_only_a_few_times() -> Result<()> {
    let (_, store, _) = bank();
    for is_repeat in [false, true] {
        APPLIED.set(0);
        let accounts = elsewhere(&store).aggregate::<Counted<50>>();
        for number in 1..=300 {
            let command = accounts.decide(7, |_| Ok(vec![Deposited { cents: 1 }]));
            let done = command.key(format!("row-{number}"), &()).await?;
            assert_eq!((done.state.0.cents, done.duplicate), (number, is_repeat));
        }
        assert!(APPLIED.get() <= 900, "{}", APPLIED.get());
    }
    Ok(())
}
