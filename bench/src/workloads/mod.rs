//! The workloads. To add one, write its file and give it a line in [`ALL`].

mod append;
mod backup;
mod commands;
mod disk;
mod export_sql;
pub mod growth;
mod import;
mod personal;
pub mod postgres;
mod read;
#[cfg(feature = "relays")]
mod relay;
mod scan;
mod seal;
pub mod served;
mod shapes;
mod sinks;
mod slow_append;
mod upcast;
mod views;

use anyhow::Result;

use self::{
    append::{BATCH, LONE, MANY},
    served::Protocol::{Json, Kurrent},
};
use crate::{Bench, report::Row};

type Run = fn(&mut Bench, name: &str) -> Result<Vec<Row>>;

pub struct Workload {
    pub name: &'static str,
    /// Whether it needs the embedded peers' stores loaded.
    pub embedded_peers: bool,
    pub run: Run,
}

/// In the order that they run: those that read the loaded stores come before any that add to them.
pub static ALL: &[Workload] = &[
    beside_peers("disk", disk::run),
    beside_peers("read-100", read::short_streams),
    beside_peers("read-40k", read::long_stream),
    beside_peers("scan", scan::run),
    alone("rebuild", views::rebuild),
    alone("view-delay", views::delay),
    alone("sink-redis", sinks::redis),
    alone("sink-opensearch", sinks::opensearch),
    alone("seal", seal::run),
    beside_peers("append-1", |bench, name| append::run(bench, name, LONE, 1.15)),
    beside_peers("append-64", |bench, name| append::run(bench, name, MANY, 4.0)),
    beside_peers("append-batch", |bench, name| append::run(bench, name, BATCH, 2.5)),
    alone("commands-64", commands::own_accounts),
    alone("commands-hot", commands::one_account),
    alone("upcast", upcast::run),
    alone("personal", personal::run),
    alone("remote-scan", served::scan),
    alone("http-append-1", |bench, name| served::append(bench, name, LONE, Json)),
    alone("http-append-64", |bench, name| served::append(bench, name, MANY, Json)),
    alone("grpc-append-1", |bench, name| served::append(bench, name, LONE, Kurrent)),
    alone("grpc-append-64", |bench, name| served::append(bench, name, MANY, Kurrent)),
    beside_peers("slow-append-1", |bench, name| slow_append::run(bench, name, LONE)),
    beside_peers("slow-append-64", |bench, name| slow_append::run(bench, name, MANY)),
    beside_peers("slow-append-batch", |bench, name| slow_append::run(bench, name, BATCH)),
    alone("shapes", shapes::embedded),
    alone("remote-shapes", shapes::remote),
    alone("cli-shapes", shapes::command_line),
    alone("import", import::run),
    alone("export-sql", export_sql::run),
    alone("backup", backup::run),
    alone("growth", growth::run),
    #[cfg(feature = "relays")]
    alone("relay-kafka", relay::kafka::run),
    #[cfg(feature = "relays")]
    alone("relay-rabbitmq", relay::rabbitmq::run),
    #[cfg(feature = "relays")]
    alone("relay-webhook", relay::webhook::run),
    alone("pg-append-1", |bench, name| Ok(vec![postgres::append(bench, name, LONE, false)?])),
    alone("pg-append-64", postgres::append_64),
    alone("pg-append-64-keyed", |bench, name| Ok(vec![postgres::append(bench, name, MANY, true)?])),
    alone("pg-commands-1", |bench, name| postgres::commands(bench, name, 1, 1.5)),
    alone("pg-commands-64", |bench, name| postgres::commands(bench, name, 64, 8.0)),
    alone("pg-shapes", shapes::postgres),
    alone("pg-processes", postgres::processes::run),
];

const fn beside_peers(name: &'static str, run: Run) -> Workload {
    Workload { name, embedded_peers: true, run }
}

const fn alone(name: &'static str, run: Run) -> Workload {
    Workload { name, embedded_peers: false, run }
}
