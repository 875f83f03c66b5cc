//! The contenders' stores, loaded with the same events.

use std::{iter, ops::Range, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bench_contract::{Contender, Depth, Digest, Generator, Script};
use fastrand::Rng;

use crate::{
    Bench,
    driver::Annal,
    measure,
    report::{Row, Unit},
};

/// The streams of a hundred events.
pub const SHORT_STREAMS: Range<u32> = 0..10_000;
/// The stream of 40,000 events.
pub const LONG_STREAM: u32 = SHORT_STREAMS.end;
pub const EVENTS: u64 = 1_040_000;

const SHORT_EVENTS_PER_LONG: usize = 25;
const APPEND_EVENTS: usize = 1000;

/// What a read must give, at each depth.
#[derive(Clone, Copy)]
pub struct Expected {
    ends: Digest,
    whole: Digest,
}

impl Default for Expected {
    fn default() -> Self {
        Self { ends: Digest::new(Depth::Ends), whole: Digest::new(Depth::Whole) }
    }
}

impl Expected {
    pub fn add(&mut self, data: &str) {
        self.ends.add(data.as_bytes());
        self.whole.add(data.as_bytes());
    }

    pub fn check(&self, what: &str, read: Digest) -> Result<()> {
        ensure!(read == self.ends || read == self.whole, "{what} was not read as it was written");
        Ok(())
    }
}

/// Hands out the numbers of streams that no store has yet.
pub struct UnusedStreams(pub u32);

impl UnusedStreams {
    pub fn take(&mut self, count: usize) -> Range<u32> {
        let first = self.0;
        self.0 += count as u32;
        first..self.0
    }
}

pub struct Stores<A = Annal> {
    pub annal: A,
    peers: Vec<Box<dyn Contender>>,
    /// Each contender's size on disk, just after the load.
    pub sizes_bytes: Vec<u64>,
    /// The loaded streams, by number.
    pub streams: Arc<[Expected]>,
    /// The loaded log.
    pub log: Expected,
    pub unused: UnusedStreams,
}

impl Stores {
    pub fn load(bench: &Bench) -> Result<Self> {
        let (options, runtime) = (&bench.options, bench.runtime.handle());
        let mut peers = Vec::new();
        if !options.only_annal && options.workloads.iter().any(|workload| workload.embedded_peers) {
            peers = bench_peers::create_all(&bench.scratch, runtime)?;
        }
        Self::filled(Annal::open(&bench.scratch.join("annal"), runtime)?, peers, bench.generator)
    }
}

impl<A: Contender + 'static> Stores<A> {
    pub fn filled(annal: A, peers: Vec<Box<dyn Contender>>, generator: Generator) -> Result<Self> {
        let mut stores = Self {
            annal,
            peers,
            sizes_bytes: Vec::new(),
            streams: Arc::default(),
            log: Expected::default(),
            unused: UnusedStreams(LONG_STREAM + 1),
        };
        eprintln!("Loading {EVENTS} events into each store");
        stores.fill(generator)?;
        stores.sizes_bytes =
            stores.all().map(|store| store.finish_load()).collect::<Result<_>>()?;

        let stale = vec![vec![generator.event(LONG_STREAM, 1).conditional()]];
        for store in stores.all() {
            let refused = store.append(&Arc::from([stale.clone()])).is_err();
            ensure!(refused, "{} took an append whose condition was false", store.name());
        }
        Ok(stores)
    }

    fn fill(&mut self, generator: Generator) -> Result<()> {
        let mut streams = vec![(0, Expected::default()); LONG_STREAM as usize + 1];
        // A tenth at a time bounds memory, and is still a large transaction for a peer.
        for part in log_order(generator.seed).chunks(EVENTS as usize / 10) {
            let mut next_event = |&stream: &u32| {
                let (version, expected) = streams.get_mut(stream as usize)?;
                *version += 1;
                let event = generator.event(stream, *version);
                expected.add(&event.data);
                self.log.add(&event.data);
                Some(event)
            };
            let appends: Option<Script> = part
                .chunks(APPEND_EVENTS)
                .map(|append| append.iter().map(&mut next_event).collect())
                .collect();
            let appends = appends.context("the log's order names an unknown stream")?;
            self.all().try_for_each(|store| store.load(&appends).context(store.name()))?;
        }
        self.streams = streams.into_iter().map(|(_, expected)| expected).collect();
        Ok(())
    }

    /// Annal, then the peers.
    pub fn all(&mut self) -> impl Iterator<Item = &mut (dyn Contender + 'static)> {
        iter::once(&mut self.annal as &mut dyn Contender)
            .chain(self.peers.iter_mut().map(Box::as_mut))
    }

    /// [`measure::rates`] for every contender.
    pub fn rates(
        &mut self,
        sample: Duration,
        mut run: impl FnMut(&mut dyn Contender, &mut UnusedStreams, usize) -> Result<Duration>,
    ) -> Result<Vec<f64>> {
        measure::rates(1 + self.peers.len(), sample, |contender, steps| {
            let store: &mut dyn Contender = match contender.checked_sub(1) {
                None => &mut self.annal,
                Some(peer) => self.peers.get_mut(peer).context("no such peer")?.as_mut(),
            };
            run(store, &mut self.unused, steps).context(store.name())
        })
    }

    /// A row with a figure for each contender.
    pub fn row(&self, name: &str, unit: Unit, figures: impl IntoIterator<Item = f64>) -> Row {
        let peers: Vec<_> = self.peers.iter().map(|peer| peer.name()).collect();
        Row::new(name, unit, &peers, figures)
    }
}

/// Each event's stream: a hundred shuffled rounds of the short ones, with the long one among them.
pub fn log_order(seed: u64) -> Vec<u32> {
    let mut random = Rng::with_seed(seed);
    let mut round: Vec<_> = SHORT_STREAMS.collect();
    let mut order = Vec::new();
    while order.len() < EVENTS as usize {
        random.shuffle(&mut round);
        for short in round.chunks(SHORT_EVENTS_PER_LONG) {
            order.extend(short);
            order.push(LONG_STREAM);
        }
    }
    order
}
