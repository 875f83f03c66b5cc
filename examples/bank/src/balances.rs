//! Every account's balance: now from a read model, and in the past by folding.

use std::{collections::BTreeMap, io::Write};

use annal::{Aggregate, Event, KeyedView, Query, Selection, Store, Timestamp};
use anyhow::{Context, Result};
use futures_util::TryFutureExt;
use serde::{Deserialize, Serialize};

use crate::{
    account::{Account, AccountEvent},
    money::Money,
};

/// Hundredths by account number.
type Balances = BTreeMap<u64, i128>;

/// A row of the read model, keyed by its account's stream.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Balance(Account);

impl KeyedView for Balance {
    type Event = AccountEvent;
    const NAME: &str = "balances";

    fn query() -> impl Into<Query> {
        Query::category(Account::CATEGORY)
    }

    fn apply(&mut self, event: &AccountEvent, _: Event<'_>) {
        self.0.apply(event);
    }
}

/// Brings the read model up to date and reads it.
pub async fn current(store: &Store) -> Result<Balances> {
    let view = store.view::<Balance>().await?;
    let rows = view.catch_up().and_then(|()| view.list(Selection::all())).await;
    view.shutdown().await;
    rows?.iter().map(|(stream, row)| Ok((number(stream)?, row.0.cents))).collect()
}

/// Folds the events that had occurred by `time`, in one pass over all accounts.
pub async fn at(store: &Store, time: Timestamp) -> Result<Balances> {
    let mut accounts = BTreeMap::<u64, Account>::new();
    let mut reader = store.read(Balance::query()).occurred_by(time);
    while let Some(batch) = reader.next().await? {
        for stored in batch.iter() {
            let account = accounts.entry(number(stored.stream())?).or_default();
            annal::decode(stored)?.for_each(|event| account.apply(&event));
        }
    }
    Ok(accounts.into_iter().map(|(number, account)| (number, account.cents)).collect())
}

pub fn write_csv(balances: &Balances, mut out: impl Write) -> std::io::Result<()> {
    writeln!(out, "account_id,balance")?;
    for (number, &cents) in balances {
        writeln!(out, "{number},{}", Money(cents))?;
    }
    out.flush()
}

fn number(stream: &str) -> Result<u64> {
    let id = stream.split_once('-').map_or("", |(_, id)| id);
    let number = id.parse().ok().filter(|number: &u64| number.to_string() == id);
    number.with_context(|| format!("stream {stream:?} is not named for an account number"))
}
