//! `seal`: hashing the whole log, beside a plain scan of it, and what the cached tree saves.

use annal::proof::SigningKey;
use anyhow::{Result, ensure};
use bench_contract::{Contender, Depth};

use crate::{
    Bench,
    measure::{self, timed},
    report::{Row, Unit},
    stores::EVENTS,
};

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let (sample, runtime) = (bench.options.sample, bench.runtime.handle().clone());
    let mut random = fastrand::Rng::with_seed(bench.options.seed);
    let stores = bench.stores()?;
    let (store, key) = (stores.annal.store.clone(), SigningKey::generate()?);

    let (seal, first) = timed(|| Ok(runtime.block_on(store.seal(&key))?))?;
    ensure!(seal.size == EVENTS, "the seal covers {} events", seal.size);
    let mut step = |contender| -> Result<()> {
        match contender {
            0 => stores.log.check("the log", stores.annal.scan(Depth::Ends)?)?,
            1 => runtime.block_on(store.verify_seal(&seal))?,
            2 => ensure!(runtime.block_on(store.seal(&key))?.root == seal.root, "the root changed"),
            _ => {
                let proof = runtime.block_on(store.prove(random.u64(1..=EVENTS), &seal))?;
                proof.verify(&key.public_key())?;
            }
        }
        Ok(())
    };
    let rates = measure::rates(4, sample, |contender, steps| {
        Ok(timed(|| (0..steps).try_for_each(|_| step(contender)))?.1)
    })?;
    let [scan, verify, again, prove] = rates[..] else { anyhow::bail!("a rate is missing") };

    let beside_scan = |name: String, rate: f64| {
        let figures = [rate, scan].map(|passes| passes * EVENTS as f64);
        Row::new(name, Unit::Rate("events/s"), &["scan"], figures)
    };
    let time =
        |part, rate: f64| Row::new(format!("{name}-{part}"), Unit::Cost("ms"), &[], [1e3 / rate]);
    Ok(vec![
        beside_scan(name.into(), first.as_secs_f64().recip()),
        beside_scan(format!("{name}-verify"), verify),
        time("again", again),
        time("prove", prove),
    ])
}
