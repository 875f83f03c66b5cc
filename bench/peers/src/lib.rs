//! The stores that Annal is measured beside, each made into an event store.

mod committer;
mod fjall;
mod kurrent_client;
mod record;
mod redb;
mod sqlite;
mod umadb;
mod umadb_server;
mod writers;

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use bench_contract::{Contender, Digest, Event};
pub use kurrent_client::KurrentClient;
use tokio::runtime::Handle;
pub use umadb_server::UmaDbServer;
pub use writers::{SetUp, Writers};

use crate::committer::Committer;

/// More than any of the stores grows to.
const CACHE_BYTES: usize = 2 << 30;

/// Creates every peer, each in a folder of its own under `parent`. Writers run on `runtime`.
pub fn create_all(parent: &Path, runtime: &Handle) -> Result<Vec<Box<dyn Contender>>> {
    Ok(vec![
        create::<umadb::UmaDb>(parent, runtime)?,
        create::<sqlite::Sqlite>(parent, runtime)?,
        create::<fjall::Fjall>(parent, runtime)?,
        create::<redb::Redb>(parent, runtime)?,
    ])
}

fn create<P: Peer>(parent: &Path, runtime: &Handle) -> Result<Box<dyn Contender>> {
    let folder = parent.join(P::NAME);
    fs::create_dir(&folder)?;
    Ok(Box::new(Committer { peer: P::create(&folder)?, folder, runtime: runtime.clone() }))
}

/// A store with one writer at a time.
trait Peer: Sized + 'static {
    const NAME: &str;

    fn create(folder: &Path) -> Result<Self>;

    /// Checks and stores a group of appends in one durable transaction.
    fn commit(&mut self, group: &[&[Event]]) -> Result<()>;

    /// As [`Contender::finish_load`].
    fn finish_load(&mut self, folder: &Path) -> Result<u64>;

    fn read(&self, stream: &str, digest: &mut Digest) -> Result<()>;

    fn scan(&self, digest: &mut Digest) -> Result<()>;
}

/// Refuses `event` if it has a condition that `is_at_version` denies.
fn check_condition(event: &Event, is_at_version: impl FnOnce(u64) -> Result<bool>) -> Result<()> {
    if let Some(expected) = event.expected {
        ensure!(is_at_version(expected)?, "{} is not at version {expected}", event.stream);
    }
    Ok(())
}
