//! `backup`: backing up, restoring and copying a large store, beside one of 100,000 events.

use std::{fs, ops::Range, path::Path, time::Duration};

use annal::{
    Access, Store,
    proof::SigningKey,
    transfer::{Backup, Transfer},
};
use anyhow::{Result, ensure};
use bench_contract::disk_bytes;

use crate::{
    Bench,
    driver::request_of,
    measure::timed,
    report::{Row, Unit},
};

const SMALL: u32 = 100_000;
const LARGE: u32 = 10_000_000;
const LARGE_IF_QUICK: u32 = 1_000_000;
const APPEND_EVENTS: u32 = 100;
/// What is appended between the full backup and the next.
const NEW_EVENTS: u32 = 10_000;
const STREAM_EVENTS: u32 = 100;

const RESULTS: [(&str, Unit); 7] = [
    ("backup", Unit::Rate("events/s")),
    ("backup-verify", Unit::Rate("events/s")),
    ("restore", Unit::Rate("events/s")),
    ("copy", Unit::Rate("events/s")),
    ("transform", Unit::Rate("events/s")),
    ("backup-size", Unit::Cost("bytes/event")),
    ("backup-next", Unit::Cost("ms")),
];

pub fn run(bench: &mut Bench, _: &str) -> Result<Vec<Row>> {
    let large = if bench.options.quick { LARGE_IF_QUICK } else { LARGE };
    let small = measure(bench, SMALL)?;
    let figures = measure(bench, large)?.into_iter().zip(small);
    let row = |((name, unit), figures): ((&str, Unit), (f64, f64))| {
        let row = Row::new(name, unit, &["100,000"], <[f64; 2]>::from(figures));
        if matches!(unit, Unit::Rate(_)) { row.target(0.7) } else { row }
    };
    Ok(RESULTS.into_iter().zip(figures).map(row).collect())
}

/// A figure for each of [`RESULTS`].
fn measure(bench: &Bench, events: u32) -> Result<[f64; 7]> {
    let (folder, runtime) = (bench.scratch.join("backups"), &bench.runtime);
    let rate = |elapsed: Duration| f64::from(events) / elapsed.as_secs_f64();
    eprintln!("Loading {events} events");
    let writer = runtime.block_on(Store::open(folder.join("source")))?;
    load(bench, &writer, 0..events, events / STREAM_EVENTS)?;
    let seal = runtime.block_on(writer.seal(&SigningKey::generate()?))?;
    let source = runtime.block_on(Store::open_for(folder.join("source"), Access::Read))?;

    let backup = Backup::at(folder.join("backup"));
    let (_, full) = timed(|| Ok(runtime.block_on(backup.update(&source))?))?;
    let size_bytes = disk_bytes(&folder.join("backup"))?;
    let (_, verify) = timed(|| Ok(runtime.block_on(backup.verify())?))?;
    let fill = |transfer: Transfer, is_exact: bool| -> Result<f64> {
        let path: &Path = &folder.join("target");
        let target = runtime.block_on(Store::open_for(path, Access::Fill))?;
        let (report, elapsed) = timed(|| Ok(runtime.block_on(transfer.run(&target))?))?;
        ensure!(report.events == u64::from(events), "the target has {} events", report.events);
        if is_exact {
            runtime.block_on(target.verify_seal(&seal))?;
        }
        runtime.block_on(target.close())?;
        fs::remove_dir_all(path)?;
        Ok(rate(elapsed))
    };
    let restore = fill(runtime.block_on(Transfer::restore(&backup, None))?, true)?;
    let copy = fill(Transfer::copy(&source), true)?;
    let transform = fill(Transfer::transform(&source, "same", |it| Ok(vec![it.given])), false)?;

    load(bench, &writer, events..events + NEW_EVENTS, events / STREAM_EVENTS)?;
    let (report, next) = timed(|| Ok(runtime.block_on(backup.update(&source))?))?;
    ensure!(report.added == u64::from(NEW_EVENTS), "the next backup added {}", report.added);
    runtime.block_on(writer.close())?;
    fs::remove_dir_all(&folder)?;
    let (size, next) = (size_bytes as f64 / f64::from(events), next.as_secs_f64() * 1e3);
    Ok([rate(full), rate(verify), restore, copy, transform, size, next])
}

/// Appends the events with these numbers, going round `streams` streams.
fn load(bench: &Bench, store: &Store, numbers: Range<u32>, streams: u32) -> Result<()> {
    let event = |number| bench.generator.event(number % streams, u64::from(number / streams) + 1);
    for first in numbers.step_by(APPEND_EVENTS as usize) {
        let events: Vec<_> = (first..first + APPEND_EVENTS).map(event).collect();
        bench.runtime.block_on(store.append(request_of(&events, true)))?;
    }
    Ok(())
}
