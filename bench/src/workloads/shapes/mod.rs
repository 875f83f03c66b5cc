//! The `shapes` workloads: work that is unlike the main workloads' payments, one
//! call after another, with each call's time. They are there to find gaps, and have no peers.

mod log;
mod reacting;

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use annal::{Append, NewEvent, Query, Store, TermKind, TermList, Timestamp};
use annal_test_servers::Server;
use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::log::{EVENTS, LONG_EVENTS, Meter, RARE_EVENTS, TINY_STREAMS};
use super::{
    postgres::SETTINGS,
    served::{self, AnnalServer},
};
use crate::{
    Bench,
    latency::Latencies,
    report::{Row, Unit},
};

pub fn embedded(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let folder = bench.scratch.join(name);
    let mut run = Run::new(bench, name);
    bench.runtime.block_on(async {
        let store = Store::open(&folder).await?;
        run.all(&store).await?;
        store.close().await?;
        drop(store);
        empty_cache(&folder)?;
        let store = Store::open(&folder).await?;
        run.tiny_streams("cold-stream", &store).await?;
        Ok(run.rows)
    })
}

pub fn remote(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let server = AnnalServer::start(&bench.scratch.join(name), bench)?;
    let mut run = Run::new(bench, name);
    bench.runtime.block_on(run.all(&server.remote.store))?;
    Ok(run.rows)
}

pub fn postgres(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let server = Server::start_plain_in(Path::new("/var/tmp"), SETTINGS);
    let mut run = Run::new(bench, name);
    bench.runtime.block_on(async {
        let store = Store::open(server.url()).await?;
        run.all(&store).await?;
        store.close().await?;
        Ok(run.rows)
    })
}

/// Each call is a new `annal` process, whose output is read through a pipe.
pub fn command_line(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let (folder, program) = (bench.scratch.join(name), served::program()?);
    let lines_of = |arguments: &[&str], lines: u64| {
        let output = Command::new(&program).arg("--store").arg(&folder).args(arguments).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        ensure!(output.stdout.iter().filter(|&&byte| byte == b'\n').count() as u64 == lines);
        Ok(())
    };
    let stream = |number| log::tiny_stream(number % TINY_STREAMS);
    let mut run = Run::new(bench, name);
    bench.runtime.block_on(async {
        let store = Store::open(&folder).await?;
        log::load(&store).await?;
        store.close().await?;
        run.time("start", async |_| lines_of(&["--version"], 1)).await?;
        run.time("stream", async |number| lines_of(&["read", &stream(number)], 2)).await?;
        let both_tags = ["read", "--tag", "even", "--tag", "odd"];
        run.time("two-common-tags", async |_| lines_of(&both_tags, RARE_EVENTS)).await?;
        run.time("long-stream", async |_| lines_of(&["read", "meter-1"], LONG_EVENTS)).await?;
        run.time("stats", async |_| lines_of(&["stats"], 1)).await?;
        run.time("append-20b", async |number| {
            lines_of(&["append", &stream(number), "Noted", r#"{"count":1234567890}"#], 1)
        })
        .await?;
        Ok(run.rows)
    })
}

fn empty_cache(folder: &Path) -> Result<()> {
    let dd = ["dd", "if={}", "iflag=nocache", "count=0", "status=none", ";"];
    let status =
        Command::new("find").arg(folder).args(["-type", "f", "-exec"]).args(dd).status()?;
    ensure!(status.success(), "the store's files could not be dropped from the cache");
    Ok(())
}

/// How many events a read gives.
async fn count(mut reader: annal::Reader) -> Result<u64> {
    let mut events = 0;
    while let Some(batch) = reader.next().await? {
        events += batch.len() as u64;
    }
    Ok(events)
}

struct Run {
    name: String,
    sample: Duration,
    random: Rng,
    rows: Vec<Row>,
}

impl Run {
    fn new(bench: &Bench, name: &str) -> Self {
        let (sample, random) = (bench.options.sample, Rng::with_seed(bench.options.seed));
        Self { name: name.into(), sample, random, rows: Vec::new() }
    }

    /// Repeats `call`, which is given a random number, for the time of a sample.
    async fn time(
        &mut self,
        case: &str,
        mut call: impl AsyncFnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let (latencies, started, mut calls) = (Latencies::new(), Instant::now(), 0);
        while started.elapsed() < self.sample {
            let asked = Instant::now();
            call(self.random.u64(..)).await.with_context(|| case.to_owned())?;
            calls = latencies.record(asked.elapsed());
        }
        let rate = calls as f64 / started.elapsed().as_secs_f64();
        let row = Row::new(format!("{}-{case}", self.name), Unit::Rate("calls/s"), &[], [rate]);
        self.rows.push(row.latencies(&latencies));
        Ok(())
    }

    async fn all(&mut self, store: &Store) -> Result<()> {
        log::load(store).await?;
        self.reads(store).await?;
        self.past(store).await?;
        self.once("1-view", log::one_view(store)).await?;
        self.once("20-views", log::twenty_views(store)).await?;
        self.once("reactor", reacting::reactor(store)).await?;
        self.once("process", reacting::process(store)).await?;
        self.appends(store).await
    }

    async fn once(&mut self, case: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let started = Instant::now();
        work.await?;
        let milliseconds = started.elapsed().as_secs_f64() * 1000.0;
        let name = format!("{}-{case}", self.name);
        self.rows.push(Row::new(name, Unit::Cost("ms"), &[], [milliseconds]));
        Ok(())
    }

    async fn tiny_streams(&mut self, case: &str, store: &Store) -> Result<()> {
        self.time(case, async |number| {
            let stream = Query::stream(log::tiny_stream(number % TINY_STREAMS));
            ensure!(count(store.read(stream)).await? == 2);
            Ok(())
        })
        .await
    }

    async fn reads(&mut self, store: &Store) -> Result<()> {
        self.tiny_streams("stream", store).await?;
        let rare = [
            ("rare-type", Query::types(["Audited"])),
            ("rare-of-common", Query::types(["Audited"]).tag("even")),
            ("two-common-tags", Query::tag("even").tag("odd")),
        ];
        for (case, query) in rare {
            self.time(case, async |_| {
                ensure!(count(store.read(query.clone())).await? == RARE_EVENTS);
                Ok(())
            })
            .await?;
        }
        self.time("last-20", async |_| {
            ensure!(count(store.read(Query::category("cart")).backwards().limit(20)).await? == 20);
            Ok(())
        })
        .await?;
        self.time("100-names", async |number| {
            let prefix = format!("cart-{:x}", number % 16);
            let list = TermList { kind: TermKind::Stream, prefix, after: None, limit: 100 };
            ensure!(store.terms(&list).await?.len() == 100);
            Ok(())
        })
        .await
    }

    async fn past(&mut self, store: &Store) -> Result<()> {
        let meters = store.aggregate::<Meter>();
        let ticks = |loaded: Option<annal::Loaded<Meter>>| loaded.map_or(0, |it| it.state.ticks);
        ensure!(ticks(meters.load(1).await?) == LONG_EVENTS);
        self.time("past-version", async |number| {
            let version = 1 + number % LONG_EVENTS;
            ensure!(ticks(meters.load(1).at_version(version).await?) == version);
            Ok(())
        })
        .await?;
        self.time("past-occurred", async |number| {
            let place = number % EVENTS;
            let loaded = meters.load(1).occurred_by(Timestamp::from_micros(place as i64)).await?;
            ensure!(ticks(loaded) == log::ticks_through(place));
            Ok(())
        })
        .await
    }

    async fn appends(&mut self, store: &Store) -> Result<()> {
        let small = |stream: u64| {
            NewEvent::new(format!("note-{stream:x}"), "Noted", r#"{"count":1234567890}"#)
        };
        self.time("append-20b", async |number| Ok(store.append(small(number)).await.map(drop)?))
            .await?;
        self.time("append-64-tags", async |number| {
            let tags = (0..64).map(|nth| format!("tag{nth}:{}", number.rotate_left(nth) % 1000));
            Ok(store.append(tags.fold(small(number), NewEvent::tag)).await.map(drop)?)
        })
        .await?;
        self.time("append-1k-new", async |number| {
            let events = (0..1000).map(|nth| small(Rng::with_seed(number ^ nth).u64(..)));
            Ok(store.append(Append::new(events)).await.map(drop)?)
        })
        .await?;

        let text: String = (0..1 << 20).map(|_| self.random.alphanumeric()).collect();
        let (data, mut written) = (format!("\"{text}\""), 0);
        self.time("append-1mb", async |_| {
            written += 1;
            Ok(store
                .append(NewEvent::new(format!("scan-{written}"), "Scanned", &*data))
                .await
                .map(drop)?)
        })
        .await?;
        self.time("read-1mb", async |number| {
            let stream = Query::stream(format!("scan-{}", 1 + number % written));
            let batch = store.read(stream).next().await?.unwrap_or_default();
            ensure!(batch.last().is_some_and(|event| event.data() == data.as_bytes()));
            Ok(())
        })
        .await
    }
}
