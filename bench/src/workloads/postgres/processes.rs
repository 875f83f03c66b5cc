//! `pg-processes`: 64 writers shared out over 1, 2 and 4 processes, with fast and with slow syncs.

use std::{
    collections::BTreeMap,
    env,
    io::{BufRead, BufReader, Write, stdin},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use annal::Append;
use anyhow::{Context, Result, ensure};
use bench_contract::{Contender, Depth, Generator, Script};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::Database;
use crate::{
    Bench,
    driver::Annal,
    measure::{self, timed},
    report::{Row, Unit},
    stores::UnusedStreams,
    workloads::{append::MANY, read, slow_append::set_slow},
};

pub const JOB_VARIABLE: &str = "BENCH_POSTGRES_JOB";
const PROCESSES: [usize; 3] = [1, 2, 4];

#[derive(Serialize, Deserialize)]
struct Job {
    url: String,
    seed: u64,
    first_stream: u32,
    writers: usize,
    steps: usize,
}

pub fn run(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let (sample, generator, scratch) =
        (bench.options.sample, bench.generator, bench.scratch.clone());
    let Database { tables, unused, server, .. } = Database::of(bench)?;
    let mut plain = tables.first_mut();
    let mut rows = Vec::new();
    for (is_slow, suffix) in [(false, ""), (true, "-slow")] {
        set_slow(&scratch, is_slow)?;
        let contenders = PROCESSES.len() + usize::from(plain.is_some());
        let rates = measure::rates(contenders, sample, |contender, steps| {
            let elapsed = match (PROCESSES.get(contender), &mut plain) {
                (Some(&count), _) => in_processes(count, &server.url(), generator, unused, steps)?,
                (None, plain) => {
                    MANY.sample(*plain.as_mut().context("no peer")?, generator, unused, steps)?
                }
            };
            ensure!(!is_slow || elapsed.as_millis() >= steps as u128, "the syncs were not slowed");
            Ok(elapsed)
        });
        set_slow(&scratch, false)?;
        let rates: Vec<_> = rates?.iter().map(|steps| steps * MANY.step_events()).collect();
        for (count, &rate) in PROCESSES.iter().zip(&rates) {
            let figures = [rate].into_iter().chain(rates.get(PROCESSES.len()).copied());
            rows.push(Row::new(
                format!("{name}-{count}{suffix}"),
                Unit::Rate("events/s"),
                &["plain"],
                figures,
            ));
        }
    }
    Ok(rows)
}

fn in_processes(
    count: usize,
    url: &str,
    Generator { seed }: Generator,
    unused: &mut UnusedStreams,
    steps: usize,
) -> Result<Duration> {
    let writers = MANY.writers / count;
    let spawn = |_| {
        let job =
            Job { url: url.into(), seed, first_stream: unused.take(writers).start, writers, steps };
        let mut command = Command::new(env::current_exe()?);
        command.env(JOB_VARIABLE, serde_json::to_string(&job)?);
        Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?)
    };
    let mut children: Vec<Child> = (0..count).map(spawn).collect::<Result<_>>()?;
    let hear = |child: &mut Child| {
        let line = BufReader::new(child.stdout.as_mut().context("no pipe")?).lines().next();
        line.context("a writing process failed")??;
        anyhow::Ok(())
    };
    let tell = |child: &mut Child| Ok(writeln!(child.stdin.as_mut().context("no pipe")?)?);
    children.iter_mut().try_for_each(hear)?;
    let ((), elapsed) = timed(|| {
        children.iter_mut().try_for_each(tell).and_then(|()| children.iter_mut().try_for_each(hear))
    })?;
    for mut child in children {
        tell(&mut child)?;
        ensure!(child.wait()?.success(), "a writing process did not read back what it wrote");
    }
    Ok(elapsed)
}

/// Gets ready, writes, and reads back, each when its parent says so.
pub fn child(job: &str) -> Result<()> {
    let Job { url, seed, first_stream, writers, steps } = serde_json::from_str(job)?;
    let runtime = Runtime::new()?;
    let mut annal = Annal::open(url.as_ref(), runtime.handle())?;
    // This makes the writer's connection.
    runtime.block_on(annal.store.append(Append::default()))?;
    let (mut unused, mut written) = (UnusedStreams(first_stream), BTreeMap::new());
    let script = |_| MANY.script(Generator { seed }, &mut unused, steps, &mut written);
    let scripts: Arc<[Script]> = (0..writers).map(script).collect();
    let report_and_wait = || {
        println!();
        stdin().read_line(&mut String::new())
    };
    report_and_wait()?;
    annal.append(&scripts)?;
    report_and_wait()?;
    read::checked(&mut annal, &Vec::from_iter(written), Depth::Whole).map(drop)
}
