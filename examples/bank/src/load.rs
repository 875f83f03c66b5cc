//! Posts each row of a statement as one command.

use std::{
    cell::Cell,
    collections::BTreeMap,
    io::{IsTerminal, Write, stderr},
};

use annal::{Aggregates, Store};
use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    account::Account,
    statement::{Posting, Row},
};

/// Commands that are under way together share a sync.
const ACCOUNTS_AT_ONCE: usize = 256;
const ROWS_BETWEEN_REPORTS: usize = 1000;

/// Gives the number of rows that had been posted before. Each account's rows go in the file's order.
pub async fn post_all(store: &Store, rows: &[Row]) -> Result<usize> {
    let mut by_account = BTreeMap::<u64, Vec<&Row>>::new();
    for row in rows {
        by_account.entry(row.posting.account).or_default().push(row);
    }
    let (accounts, shows_progress) = (store.aggregate::<Account>(), stderr().is_terminal());
    let (done, repeated) = (Cell::new(0), Cell::new(0));
    let post_in_order = async |own: Vec<&Row>| {
        for row in own {
            let is_repeat =
                post(&accounts, row).await.with_context(|| format!("line {}", row.line))?;
            repeated.update(|count| count + usize::from(is_repeat));
            done.update(|count| count + 1);
            if shows_progress && done.get() % ROWS_BETWEEN_REPORTS == 0 {
                _ = write!(stderr(), "{} of {} rows\r", done.get(), rows.len());
            }
        }
        anyhow::Ok(())
    };
    let posting = stream::iter(by_account.into_values()).map(&post_in_order);
    let outcome = posting.buffer_unordered(ACCOUNTS_AT_ONCE).try_collect::<()>().await;
    outcome.context("stopped part-way; loading the file again posts only what is missing")?;
    Ok(repeated.get())
}

/// A row is a fact from the bank's books, so the decision does not refuse an overdraft.
async fn post(accounts: &Aggregates<Account>, row: &Row) -> annal::Result<bool> {
    let Posting { account, date, event } = row.posting.clone();
    let command = accounts.decide(account, move |_| Ok(vec![event.clone()]));
    let command = command.key(format!("trans-{}", row.id), &(date, &row.posting.event));
    Ok(command.occurred_at(date).await?.duplicate)
}
