//! A decision across two accounts.

use annal::{Command, Store, Target};

use crate::account::Account;

/// The debit and the credit are one append, so money is never in both accounts or in neither.
pub fn transfer(
    store: &Store,
    from: u64,
    to: u64,
    cents: u64,
) -> Command<(Target<Account>, Target<Account>)> {
    let accounts = store.aggregate::<Account>();
    store.decide((accounts.target(from), accounts.target(to)), move |(from, to)| {
        Ok((from.withdraw(cents)?, to.deposit(cents)?))
    })
}
