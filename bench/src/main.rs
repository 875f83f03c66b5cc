//! Measures Annal beside its peers. Start it with `bench/run`; README.md has the method.

mod driver;
mod latency;
mod measure;
mod options;
mod report;
mod stores;
mod workloads;

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use bench_contract::Generator;
use tokio::runtime::Runtime;

use crate::{options::Options, stores::Stores};

/// What workloads share in a run.
struct Bench {
    options: Options,
    generator: Generator,
    /// A folder on a real disk, which `bench/run` removes afterwards.
    scratch: PathBuf,
    stores: Option<Stores>,
    servers: Option<Stores<workloads::served::AnnalServer>>,
    postgres: Option<workloads::postgres::Database>,
    runtime: Runtime,
}

impl Bench {
    /// The loaded stores. The first workload that asks for them waits for the load.
    fn stores(&mut self) -> Result<&mut Stores> {
        let stores = match self.stores.take() {
            Some(stores) => stores,
            None => Stores::load(self)?,
        };
        Ok(self.stores.insert(stores))
    }
}

fn main() -> Result<()> {
    // sqlx switches tracing's `log` feature on, which slows every span until there is a subscriber.
    tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new())?;
    if let Ok(job) = env::var(workloads::growth::child::JOB_VARIABLE) {
        return workloads::growth::child::run(&job);
    }
    if let Ok(job) = env::var(workloads::postgres::processes::JOB_VARIABLE) {
        return workloads::postgres::processes::child(&job);
    }
    let Some(options) = Options::parse(env::args().skip(1))? else {
        println!("{}", options::usage());
        return Ok(());
    };
    let scratch = env::var_os("BENCH_SCRATCH").context("start this with bench/run")?.into();
    let generator = Generator { seed: options.seed };
    let mut bench = Bench {
        options,
        generator,
        scratch,
        stores: None,
        servers: None,
        postgres: None,
        runtime: Runtime::new()?,
    };

    let mut printer = report::Printer::new(bench.options.json);
    for workload in bench.options.workloads.clone() {
        for row in (workload.run)(&mut bench, workload.name).context(workload.name)? {
            printer.print(&row);
        }
    }
    Ok(())
}
