//! `export-sql`: exports and queries on a large store, against one of 100,000 events.

use std::fs;

use annal::{
    Query, Store,
    export::{Export, Format},
    sql::Value,
};
use anyhow::{Context, Result, ensure};
use bench_contract::stream_name;

use crate::{
    Bench,
    driver::request_of,
    measure::{median, timed},
    report::{Row, Unit},
};

const SMALL_EVENTS: u32 = 100_000;
const STREAM_EVENTS: u32 = 100;
const APPEND_EVENTS: u32 = 1000;
const SAMPLES: u32 = 3;
/// A pass over more events than this is long enough to be timed once.
const SAMPLED_EVENTS: u32 = 1_000_000;
const LOOKUPS: u32 = 500;

#[derive(Clone, Copy)]
enum Job {
    FullExport,
    Export(Format),
    /// A query that counts every event and sums its amount.
    Totals(&'static str),
    /// A query for each of [`LOOKUPS`] streams.
    Lookups,
}

const JOBS: [(&str, Job); 7] = [
    ("export-full", Job::FullExport),
    ("export-csv", Job::Export(Format::Csv)),
    ("export-cloudevents", Job::Export(Format::CloudEvents)),
    ("export-parquet", Job::Export(Format::Parquet)),
    ("sql-scan", Job::Totals("SELECT count(*), sum(data ->> 'amount_cents') FROM events")),
    (
        "sql-group",
        Job::Totals(
            "SELECT sum(events), sum(cents) FROM (SELECT count(*) AS events,
                sum(data ->> 'amount_cents') AS cents FROM events GROUP BY stream)",
        ),
    ),
    ("sql-stream", Job::Lookups),
];

struct Loaded {
    store: Store,
    events: u32,
    cents: i64,
}

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let large_events = if bench.options.quick { 1_000_000 } else { 10_000_000 };
    let folder = bench.scratch.join(name);
    let load = |events: u32| bench.runtime.block_on(Loaded::new(bench, name, events));
    let sizes = [load(large_events)?, load(SMALL_EVENTS)?];
    let mut rows = Vec::new();
    for (name, job) in JOBS {
        let rate = |size: &Loaded| {
            let sample = |_| {
                let (count, elapsed) = timed(|| bench.runtime.block_on(size.work(job)))?;
                Ok(f64::from(count) / elapsed.as_secs_f64())
            };
            let is_long = size.events > SAMPLED_EVENTS && !matches!(job, Job::Lookups);
            (0..if is_long { 1 } else { SAMPLES })
                .map(sample)
                .collect::<Result<_>>()
                .map(median)
                .context(name)
        };
        let rates = sizes.iter().map(rate).collect::<Result<Vec<_>>>()?;
        let unit = Unit::Rate(if matches!(job, Job::Lookups) { "queries/s" } else { "events/s" });
        rows.push(Row::new(name, unit, &["100,000"], rates).target(0.7));
    }
    drop(sizes);
    fs::remove_dir_all(folder)?;
    Ok(rows)
}

impl Loaded {
    async fn new(bench: &Bench, name: &str, events: u32) -> Result<Self> {
        eprintln!("Loading {events} events");
        let folder = bench.scratch.join(name).join(events.to_string());
        let (store, streams, mut cents) = (Store::open(&folder).await?, events / STREAM_EVENTS, 0);
        for first in (0..events).step_by(APPEND_EVENTS as usize) {
            let event = |it| bench.generator.event(it % streams, u64::from(1 + it / streams));
            let append: Vec<_> = (first..first + APPEND_EVENTS).map(event).collect();
            for event in &append {
                cents += serde_json::from_str::<Payment>(&event.data)?.amount_cents;
            }
            store.append(request_of(&append, false)).await?;
        }
        store.close().await?;
        Ok(Self { store: Store::open_for(folder, annal::Access::Read).await?, events, cents })
    }

    /// Gives how many events or queries it got through.
    async fn work(&self, job: Job) -> Result<u32> {
        let mut export = match job {
            Job::FullExport => Export::full(&self.store).await?,
            Job::Export(format) => Export::new(self.store.read(Query::all()), format)?,
            Job::Totals(query) => {
                let totals = self.store.sql(query).run().await?.collect().await?;
                let expected = [self.events.into(), self.cents].map(Value::Integer);
                ensure!(totals == [expected], "the totals are wrong");
                return Ok(self.events);
            }
            Job::Lookups => {
                for stream in 0..LOOKUPS {
                    let query = self.store.sql("SELECT count(data) FROM events WHERE stream = ?");
                    let count = query.bind(stream_name(stream)).run().await?.collect().await?;
                    ensure!(count == [[Value::Integer(STREAM_EVENTS.into())]], "a count is wrong");
                }
                return Ok(LOOKUPS);
            }
        };
        while let Some(bytes) = export.next().await? {
            std::hint::black_box(bytes);
        }
        ensure!(export.events() == u64::from(self.events), "events are missing");
        Ok(self.events)
    }
}

#[derive(serde::Deserialize)]
struct Payment {
    amount_cents: i64,
}
