//! `read-100` and `read-40k`: whole streams, one after another.

use std::{ops::Range, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bench_contract::{Contender, Depth, stream_name};
use fastrand::Rng;

use crate::{
    Bench,
    measure::timed,
    report::{Row, Unit},
    stores::{Expected, LONG_STREAM, SHORT_STREAMS},
};

pub fn short_streams(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let microseconds = rates(bench, SHORT_STREAMS)?.into_iter().map(|rate| 1e6 / rate);
    Ok(vec![bench.stores()?.row(name, Unit::Cost("µs"), microseconds).target(3.0)])
}

pub fn long_stream(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let milliseconds =
        rates(bench, LONG_STREAM..LONG_STREAM + 1)?.into_iter().map(|rate| 1e3 / rate);
    Ok(vec![bench.stores()?.row(name, Unit::Cost("ms"), milliseconds).target(4.0)])
}

/// Reads a second, of streams picked at random from `among`.
fn rates(bench: &mut Bench, among: Range<u32>) -> Result<Vec<f64>> {
    let (sample, mut random) = (bench.options.sample, Rng::with_seed(bench.options.seed));
    let stores = bench.stores()?;
    let loaded = stores.streams.clone();
    let expected = |stream: u32| (stream, loaded.get(stream as usize).copied().unwrap_or_default());

    // This pass checks every byte, and warms the caches.
    let every: Vec<_> = among.clone().map(expected).collect();
    for store in stores.all() {
        checked(store, &every, Depth::Whole).context(store.name())?;
    }
    stores.rates(sample, |store, _, reads| {
        let picked: Vec<_> = (0..reads).map(|_| expected(random.u32(among.clone()))).collect();
        checked(store, &picked, Depth::Ends)
    })
}

/// Times a read of numbered streams, and then checks what it gave.
pub fn checked(
    store: &mut dyn Contender,
    streams: &[(u32, Expected)],
    depth: Depth,
) -> Result<Duration> {
    let names: Arc<[_]> = streams.iter().map(|&(stream, _)| stream_name(stream)).collect();
    let (digests, elapsed) = timed(|| store.read(&names, depth))?;
    ensure!(digests.len() == streams.len(), "some streams were not read");
    for ((name, (_, expected)), digest) in names.iter().zip(streams).zip(digests) {
        expected.check(name, digest)?;
    }
    Ok(elapsed)
}
