//! A fuzz target for each parser. The seeded tests and libFuzzer call the same functions.

mod backups;
mod imports;
mod proofs;
mod queries;
mod requests;
mod texts;
mod wire;

use std::{path::Path, sync::Arc};

use annal::{
    Append, NewEvent, Query, Store, StoredEvent, Timestamp, Uuid,
    export::Export,
    proof::{Seal, SigningKey},
    transfer::{Backup, Transfer},
};
use annal_core::{ManualClock, Memory};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub struct Target {
    pub name: &'static str,
    /// Inputs that are accepted.
    pub seeds: fn(&Fixture) -> Vec<Vec<u8>>,
    /// Says whether the input was accepted, and panics if a property fails.
    pub run: fn(&Fixture, &[u8]) -> bool,
}

pub const TARGETS: &[Target] = &[
    queries::QUERIES,
    texts::TIMES,
    texts::POINTERS,
    texts::POSTGRES_URLS,
    texts::FILTERS,
    imports::TABLES,
    imports::TEMPLATES,
    imports::EXPORTS,
    backups::BACKUPS,
    proofs::PROOFS,
    wire::WIRE,
    requests::HTTP,
    requests::GRPC,
];

/// A small store with some of everything, which no target changes.
pub struct Fixture {
    store: Store,
    /// The same log on disk.
    embedded: Store,
    /// Its events, as they are stored.
    log: Vec<StoredEvent>,
    seal: Seal,
    backup: Vec<backups::File>,
    _folder: TempDir,
    runtime: Runtime,
}

impl Default for Fixture {
    fn default() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (store, folder) = (empty(), TempDir::new().unwrap());
        let backup = folder.path().join("backup");
        let (embedded, log, seal) = runtime.block_on(async {
            for append in appends() {
                store.append(append).await.unwrap();
            }
            let embedded = Store::open(folder.path().join("store")).await.unwrap();
            Transfer::copy(&store).run(&embedded).await.unwrap();
            Backup::at(&backup).update(&store).await.unwrap();
            let seal = store.seal(&SigningKey::generate().unwrap()).await.unwrap();
            (embedded, log_of(&store).await, seal)
        });
        let backup = backups::take_apart(&backup, Path::new(""));
        Self { store, embedded, log, seal, backup, _folder: folder, runtime }
    }
}

impl Fixture {
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Runs the target that the first byte chooses on the rest.
    pub fn run_any(&self, input: &[u8]) {
        if let Some((target, input)) = choose(TARGETS, input) {
            (target.run)(self, input);
        }
    }
}

fn appends() -> Vec<Append> {
    let deposit = NewEvent::new("account-1", "Deposited", r#"{"cents":700.00}"#);
    let named = NewEvent::new("customer-7", "Named", r#"{"name":"Zoë","age":41}"#);
    vec![
        Append::from(deposit.clone().tag("red").id(Uuid::from_u64_pair(0, 1))).key("first"),
        Append::new([
            NewEvent::new("account-2", "Opened", " {\r\n \"a\": [1]\n}\n").tag("red").tag("big"),
            deposit.metadata(r#"{"user":"ann"}"#).occurred_at(Timestamp::from_micros(1 << 40)),
        ]),
        named.personal("/name", "zoe").into(),
        NewEvent::new("scan", "Uploaded", [0xff, 0]).content_type("image/png").into(),
    ]
}

fn empty() -> Store {
    let clock = Arc::new(ManualClock::new(Timestamp::from_micros(1 << 50)));
    Store::on(Arc::new(Memory::with_clock(clock)))
}

async fn log_of(store: &Store) -> Vec<StoredEvent> {
    store.read(Query::all().with_system()).encrypted().collect().await.unwrap()
}

async fn bytes_of(mut export: Export) -> annal::Result<Vec<u8>> {
    let mut file = Vec::new();
    while let Some(bytes) = export.next().await? {
        file.extend_from_slice(bytes);
    }
    Ok(file)
}

/// The one of `all` that the first byte stands for, and the rest of the input.
fn choose<'a, 'b, T>(all: &'a [T], input: &'b [u8]) -> Option<(&'a T, &'b [u8])> {
    let (first, rest) = input.split_first()?;
    Some((&all[usize::from(*first) % all.len()], rest))
}

/// The input for which [`choose`] gives the one at `index`, and `rest`.
fn chosen(index: usize, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [&[index as u8][..], rest.as_ref()].concat()
}

/// The first line, if it is text, and what follows it.
fn first_line(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = input.iter().position(|byte| *byte == b'\n')?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}

fn owned(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}
