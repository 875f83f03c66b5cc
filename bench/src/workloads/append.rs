//! `append-1`, `append-64` and `append-batch`: conditional, durable appends.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use bench_contract::{Contender, Depth, Generator, Script};

use super::read;
use crate::{
    Bench,
    measure::timed,
    report::{Row, Unit},
    stores::{Expected, UnusedStreams},
};

/// Who appends what. In one step, every writer makes one append.
#[derive(Clone, Copy)]
pub struct Shape {
    pub writers: usize,
    /// The streams of one append.
    pub streams: usize,
    /// The events of one append in each of its streams.
    pub run_events: u64,
    /// Whether every append starts streams, rather than going on with its writer's own.
    pub always_new: bool,
}

pub const LONE: Shape = Shape { writers: 1, streams: 1, run_events: 1, always_new: false };
pub const MANY: Shape = Shape { writers: 64, ..LONE };
pub const BATCH: Shape = Shape { streams: 10, run_events: 100, ..LONE };

pub fn run(bench: &mut Bench, name: &str, shape: Shape, target: f64) -> Result<Vec<Row>> {
    Ok(vec![compare(bench, name, shape, |_, _| Ok(()))?.target(target)])
}

/// Measures every contender, and shows `check` each sample's steps and time.
pub fn compare(
    bench: &mut Bench,
    name: &str,
    shape: Shape,
    check: impl Fn(usize, Duration) -> Result<()>,
) -> Result<Row> {
    let (sample, generator) = (bench.options.sample, bench.generator);
    let stores = bench.stores()?;
    let rates = stores.rates(sample, |store, unused, steps| {
        let elapsed = shape.sample(store, generator, unused, steps)?;
        check(steps, elapsed).map(|()| elapsed)
    })?;
    let figures = rates.iter().map(|steps| steps * shape.step_events());
    Ok(stores.row(name, Unit::Rate("events/s"), figures))
}

impl Shape {
    pub fn step_events(self) -> f64 {
        (self.writers * self.streams) as f64 * self.run_events as f64
    }

    /// Makes the events, times their appends, and reads them back.
    pub fn sample(
        self,
        store: &mut dyn Contender,
        generator: Generator,
        unused: &mut UnusedStreams,
        steps: usize,
    ) -> Result<Duration> {
        let mut written = BTreeMap::new();
        let script = |_| self.script(generator, unused, steps, &mut written);
        let writers: Arc<[Script]> = (0..self.writers).map(script).collect();
        let ((), elapsed) = timed(|| store.append(&writers))?;
        read::checked(store, &Vec::from_iter(written), Depth::Whole)?;
        Ok(elapsed)
    }

    pub fn script(
        self,
        generator: Generator,
        unused: &mut UnusedStreams,
        steps: usize,
        written: &mut BTreeMap<u32, Expected>,
    ) -> Script {
        let (mut streams, mut version) = (0..0, 0);
        let next_append = |step| {
            if step == 0 || self.always_new {
                (streams, version) = (unused.take(self.streams), 0);
            }
            let mut events = Vec::with_capacity(self.streams * self.run_events as usize);
            for stream in streams.clone() {
                let expected = written.entry(stream).or_default();
                for place in 1..=self.run_events {
                    let event = generator.event(stream, version + place);
                    expected.add(&event.data);
                    events.push(if place == 1 { event.conditional() } else { event });
                }
            }
            version += self.run_events;
            events
        };
        (0..steps).map(next_append).collect()
    }
}
