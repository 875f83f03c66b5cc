//! A short tour, on a store that is thrown away.

use std::io::Write;

use annal::{Error, Result, Store};
use anyhow::Context;

use crate::{account::Account, balances, money::Money, transfer::transfer};

pub async fn run(out: &mut impl Write) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(folder.path().join("bank")).await?;
    let accounts = store.aggregate::<Account>();
    let withdraw = |cents| accounts.decide(1, move |account| account.withdraw(cents));

    writeln!(out, "Commands become events")?;
    let january = "2026-01-05".parse()?;
    accounts.decide(1, |account| account.open("first customer")).occurred_at(january).await?;
    accounts.decide(2, |account| account.open("second customer")).await?;
    let done = accounts.decide(1, |account| account.deposit(25_000)).occurred_at(january).await?;
    writeln!(out, "  {:?} is version {} of account 1", done.events, done.version)?;

    writeln!(out, "A command with a key is safe to send twice")?;
    for _ in 0..2 {
        let done = withdraw(10_000).key("request-91", &10_000).await?;
        let balance = Money(done.state.cents);
        writeln!(out, "  withdraw 100.00: balance {balance}, duplicate: {}", done.duplicate)?;
    }

    writeln!(out, "An overdraft is refused")?;
    let overdraft = withdraw(50_000).await;
    writeln!(out, "  withdraw 500.00: {}", describe(overdraft.map(|done| done.state.cents))?)?;

    writeln!(out, "Two withdrawals race, and the balance covers only one")?;
    let (first, second) = tokio::join!(withdraw(9_000), withdraw(9_000));
    for outcome in [first, second] {
        writeln!(out, "  withdraw 90.00: {}", describe(outcome.map(|done| done.state.cents))?)?;
    }

    writeln!(out, "A transfer is one append to two accounts")?;
    let (from, to) = transfer(&store, 1, 2, 2_500).await?.state;
    writeln!(out, "  25.00 from 1 to 2: balances {} and {}", Money(from.cents), Money(to.cents))?;

    writeln!(out, "The past can be asked for")?;
    let then = accounts.load(1).occurred_by("2026-02-01".parse()?).await?;
    let then = then.context("account 1 had no events by then")?;
    writeln!(out, "  account 1 on 1 February 2026: {}", Money(then.state.cents))?;

    writeln!(out, "A read model follows the log")?;
    for (number, cents) in balances::current(&store).await? {
        writeln!(out, "  account {number}: {}", Money(cents))?;
    }
    Ok(store.close().await?)
}

fn describe(balance_cents: Result<i128>) -> Result<String> {
    match balance_cents {
        Ok(cents) => Ok(format!("balance {}", Money(cents))),
        Err(refusal @ Error::Refused(_)) => Ok(refusal.to_string()),
        Err(error) => Err(error),
    }
}
