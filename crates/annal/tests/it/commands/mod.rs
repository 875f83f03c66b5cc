//! The command side, on a small bank account.

mod across_streams;
mod decisions;
mod queue;
mod snapshots;
mod testkit;
mod wrappers;

use std::sync::Arc;

use annal::{Aggregate, Aggregates, Error, Event, NewEvent, Refusal, Store, testkit::Faulty};
use serde::{Deserialize, Serialize};

use self::AccountEvent::{Closed, Deposited, Opened, Withdrawn};

#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize)]
enum AccountEvent {
    Opened,
    Deposited { cents: i64 },
    Withdrawn { cents: i64 },
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Account {
    open: bool,
    cents: i64,
}

impl Aggregate for Account {
    type Event = AccountEvent;
    const CATEGORY: &str = "account";

    fn apply(&mut self, event: &AccountEvent) {
        match event {
            Opened => self.open = true,
            Deposited { cents } => self.cents += cents,
            Withdrawn { cents } => self.cents -= cents,
            Closed => self.open = false,
        }
    }
}

type Decided = Result<Vec<AccountEvent>, Refusal>;

fn deposit(cents: i64) -> impl Fn(&Account) -> Decided {
    move |_| Ok(vec![Deposited { cents }])
}

fn withdraw(cents: i64) -> impl Fn(&Account) -> Decided {
    move |account| match account.cents {
        held if held < cents => Err(format!("only {held} left").into()),
        _ => Ok(vec![Withdrawn { cents }]),
    }
}

fn bank() -> (Arc<Faulty>, Store, Aggregates<Account>) {
    let backend = Arc::new(Faulty::default());
    let store = Store::on(backend.clone());
    (backend, store.clone(), store.aggregate())
}

/// The same log, as another process with its own cache and queues sees it.
fn elsewhere(store: &Store) -> Store {
    Store::on(store.backend().clone())
}

fn stored(id: &str, event: AccountEvent) -> NewEvent {
    annal::encode(format!("account-{id}"), &event).unwrap()
}

/// The version and balance, which a process that has nothing cached must agree with.
async fn standing(store: &Store, id: &str) -> (u64, i64) {
    let loaded = store.aggregate::<Account>().load(id).await.unwrap();
    assert_eq!(loaded, elsewhere(store).aggregate::<Account>().load(id).await.unwrap());
    loaded.map_or((0, 0), |loaded| (loaded.version, loaded.state.cents))
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: annal::Result<T>) -> String {
    match outcome {
        Err(Error::Refused(reason)) => reason.to_string(),
        other => panic!("not refused: {other:?}"),
    }
}
