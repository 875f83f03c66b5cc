//! `scan`: the whole log, in order.

use std::time::Duration;

use anyhow::{Context, Result};
use bench_contract::{Contender, Depth};

use crate::{
    Bench,
    measure::timed,
    report::{Row, Unit},
    stores::{EVENTS, Stores},
};

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let sample = bench.options.sample;
    compare(bench.stores()?, name, sample)
}

pub fn compare(
    stores: &mut Stores<impl Contender + 'static>,
    name: &str,
    sample: Duration,
) -> Result<Vec<Row>> {
    let log = stores.log;
    let scan = |store: &mut dyn Contender, depth| log.check("the log", store.scan(depth)?);

    stores.all().try_for_each(|store| scan(store, Depth::Whole).context(store.name()))?;
    let rates = stores.rates(sample, |store, _, scans| {
        Ok(timed(|| (0..scans).try_for_each(|_| scan(store, Depth::Ends)))?.1)
    })?;
    let figures = rates.iter().map(|scans| scans * EVENTS as f64);
    Ok(vec![stores.row(name, Unit::Rate("events/s"), figures).target(2.0)])
}
