//! `commands-64` and `commands-hot`: load, decide and append, from 64 tasks.

use std::{collections::BTreeMap, time::Duration};

use annal::{Aggregate, Query, Refusal};
use anyhow::{Context, Result, ensure};
use bench_contract::{Generator, stream_name};
use serde::{Deserialize, Serialize};

use super::append::MANY;
use crate::{
    Bench,
    driver::Annal,
    measure::{self, timed},
    report::{Row, Unit},
    stores::{Stores, UnusedStreams},
};

/// The generator's data, field for field.
#[derive(Clone, Debug, PartialEq, annal::Event, Serialize, Deserialize)]
pub struct PaymentCaptured {
    id: String,
    account: String,
    #[event(tag)]
    merchant: u32,
    amount_cents: u64,
    fee_cents: u64,
    currency: String,
    method: String,
    status: String,
    channel: String,
    country: String,
    attempt: u8,
    created_at: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    payments: u64,
    spent_cents: u64,
}

impl Aggregate for Account {
    type Event = PaymentCaptured;
    const CATEGORY: &str = "account";

    fn apply(&mut self, payment: &PaymentCaptured) {
        self.payments += 1;
        self.spent_cents += payment.amount_cents;
    }
}

impl Account {
    const LIMIT_CENTS: u64 = 1 << 60;

    pub fn pay(&self, payment: &PaymentCaptured) -> Result<Vec<PaymentCaptured>, Refusal> {
        if self.spent_cents + payment.amount_cents > Self::LIMIT_CENTS {
            return Err("the limit of the account is reached".into());
        }
        Ok(vec![payment.clone()])
    }
}

/// Times `steps` requests from each of 64 tasks.
type Sample = fn(&mut Stores, Generator, usize) -> Result<Duration>;

const APPENDS: Sample =
    |stores, generator, steps| MANY.sample(&mut stores.annal, generator, &mut stores.unused, steps);
const OWN_ACCOUNTS: Sample = |stores, generator, steps| pay(stores, generator, steps, MANY.writers);
const ONE_ACCOUNT: Sample = |stores, generator, steps| pay(stores, generator, steps, 1);

pub fn own_accounts(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    Ok(vec![compare(bench, name, OWN_ACCOUNTS, ("append-64", APPENDS))?.target(0.6)])
}

pub fn one_account(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    Ok(vec![compare(bench, name, ONE_ACCOUNT, ("commands-64", OWN_ACCOUNTS))?.target(0.5)])
}

fn compare(
    bench: &mut Bench,
    name: &str,
    measured: Sample,
    (baseline_name, baseline): (&'static str, Sample),
) -> Result<Row> {
    let (sample, generator) = (bench.options.sample, bench.generator);
    let stores = bench.stores()?;
    let rates = measure::rates(2, sample, |contender, steps| {
        (if contender == 0 { measured } else { baseline })(stores, generator, steps)
    })?;
    let figures = rates.iter().map(|steps| steps * MANY.step_events());
    Ok(Row::new(name, Unit::Rate("events/s"), &[baseline_name], figures))
}

/// Shares the tasks out over `accounts` new accounts.
fn pay(
    stores: &mut Stores,
    generator: Generator,
    steps: usize,
    accounts: usize,
) -> Result<Duration> {
    Payments::new(&mut stores.unused, generator, steps, MANY.writers, accounts)?.pay(&stores.annal)
}

pub struct Payments {
    /// Each task's account, and what it pays.
    pub scripts: Vec<(String, Vec<PaymentCaptured>)>,
    /// What each stream then comes to.
    pub expected: BTreeMap<String, Account>,
}

impl Payments {
    pub fn new(
        unused: &mut UnusedStreams,
        generator: Generator,
        steps: usize,
        tasks: usize,
        accounts: usize,
    ) -> Result<Self> {
        let mut expected = BTreeMap::<_, Account>::new();
        let mut scripts = Vec::new();
        for stream in unused.take(accounts).cycle().take(tasks) {
            let account = expected.entry(stream_name(stream)).or_default();
            let next_payment = |_| {
                let payment =
                    serde_json::from_str(&generator.event(stream, account.payments + 1).data)?;
                account.apply(&payment);
                Ok(payment)
            };
            let payments: Result<Vec<PaymentCaptured>> = (0..steps).map(next_payment).collect();
            let name = stream_name(stream);
            let (_, id) = name.split_once('-').context("a stream's name has no id")?;
            scripts.push((id.to_owned(), payments?));
        }
        Ok(Self { scripts, expected })
    }

    pub fn pay(self, annal: &Annal) -> Result<Duration> {
        let Self { scripts, expected } = self;
        let ((), elapsed) = timed(|| {
            annal.tasks(scripts, |store, (id, payments)| async move {
                let accounts = store.aggregate::<Account>();
                for payment in payments {
                    accounts.decide(&id, move |account| account.pay(&payment)).await?;
                }
                Ok(())
            })
        })?;

        // From the log itself, since a load might be answered from the cache.
        annal.tasks(expected, |store, (stream, expected)| async move {
            let (mut reader, mut stored) = (store.read(Query::stream(&stream)), Account::default());
            while let Some(batch) = reader.next().await? {
                for event in batch.iter() {
                    stored.apply(&serde_json::from_slice(event.data())?);
                }
            }
            ensure!(stored == expected, "{stream} does not hold the payments that were made");
            Ok(())
        })?;
        Ok(elapsed)
    }
}
