//! A store, the workers on it, and the harm that can be done to them.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use annal::{
    Access, KeyedView, Selection, SqliteSink, Store,
    postgres::PostgresSink,
    sink::{RowSink, Rows},
};
use annal_test_servers::{Proxy, Server, unused_address};
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::{Setup, bank::Subtotal};
use crate::program::{self, Running};

pub const WORKERS: usize = 3;
/// A lease lasts ten seconds. A paused process that holds a lock on a SQLite file is never replaced.
const LONGEST_STALL: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillWorker,
    PauseWorker,
    /// The view's owner is paused in the middle of a fold, until another has taken over.
    StallOwner,
    Rebuild,
    CutConnections,
    /// Requests arrive and answers do not, and then the connections are cut.
    LoseAnswers,
    KillServer,
    PauseServer,
}

enum Host {
    None,
    Annal(SocketAddr, Option<Running>),
    Postgres(Box<Server>),
}

pub struct Cluster {
    setup: Setup,
    folder: PathBuf,
    seed: u64,
    workers: Vec<Running>,
    started: u64,
    proxy: Option<Proxy>,
    host: Host,
}

impl Cluster {
    pub async fn new(setup: Setup, folder: &Path, seed: u64) -> Self {
        let (host, proxy) = match setup {
            Setup::Embedded => (Host::None, None),
            Setup::Postgres => {
                let server = Server::start();
                let proxy = Proxy::to(server.address()).await;
                (Host::Postgres(server.into()), Some(proxy))
            }
            _ => {
                let address = unused_address();
                (Host::Annal(address, None), Some(Proxy::to(address).await))
            }
        };
        Self { setup, folder: folder.into(), seed, workers: Vec::new(), started: 0, proxy, host }
    }

    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let mut faults = vec![KillWorker, KillWorker, PauseWorker, Rebuild];
        faults.extend(match self.host {
            Host::None => &[KillWorker, KillWorker][..],
            _ => &[CutConnections, LoseAnswers, KillServer, PauseServer],
        });
        faults
    }

    /// The store itself, past any proxy and server of Annal's.
    pub async fn open(&self, access: Access) -> annal::Result<Store> {
        match &self.host {
            Host::Postgres(server) => Store::open_for(server.url(), access).await,
            _ => Store::open_for(self.folder.join("store"), access).await,
        }
    }

    pub async fn rows(&self) -> Result<Option<Rows>> {
        let sink: Box<dyn RowSink> = match &self.host {
            Host::Postgres(server) => Box::new(PostgresSink::open(&server.url()).await?),
            _ => Box::new(SqliteSink::open(self.folder.join("view.sqlite")).await?),
        };
        Ok(sink.select(Subtotal::NAME, &Selection::all()).await?)
    }

    pub fn start(&mut self) -> Result<()> {
        self.start_server()?;
        (0..WORKERS).try_for_each(|slot| self.start_worker(slot))
    }

    fn start_server(&mut self) -> Result<()> {
        let Host::Annal(address, server) = &mut self.host else { return Ok(()) };
        // The old one must be gone before the new one can have the store.
        *server = None;
        let mut command = program::annal()?;
        command.arg("--store").arg(self.folder.join("store"));
        command.args(["serve", "--log", "warn", "--listen", &address.to_string()]);
        *server = Some(Running::start(&mut command, &self.folder.join("messages"))?);
        Ok(())
    }

    fn start_worker(&mut self, slot: usize) -> Result<()> {
        let mut command = program::trials()?;
        let setup = self.setup.to_possible_value().context("a setup with no name")?;
        command.args(["worker", setup.get_name()]).arg(&self.folder);
        match (&self.host, &self.proxy) {
            (Host::Postgres(_), Some(proxy)) => command.arg(proxy.url()),
            (_, Some(proxy)) => command.arg(format!("http://{}", proxy.address())),
            (_, None) => command.arg(self.folder.join("store")),
        };
        command.args([self.seed, slot as u64, self.started].map(|number| number.to_string()));
        self.started += 1;
        self.workers.insert(slot, Running::start(&mut command, &self.folder.join("messages"))?);
        Ok(())
    }

    /// No fault may end a process, other than by killing it.
    pub fn check_alive(&mut self) -> Result<()> {
        let server = match &mut self.host {
            Host::Annal(_, server) => server.as_mut(),
            _ => None,
        };
        for Running(child) in self.workers.iter_mut().chain(server) {
            if let Some(status) = child.try_wait()? {
                bail!(
                    "a process ended with {status}: {}",
                    fs::read_to_string(self.folder.join("messages"))?
                );
            }
        }
        Ok(())
    }

    /// Says whether the fault came about.
    pub async fn inflict(&mut self, fault: Fault, random: &mut Rng) -> Result<bool> {
        // Half the time it is the first worker, which is an embedded store's writer.
        let slot = random.usize(..=WORKERS) % WORKERS;
        let a_while = sleep(Duration::from_millis(random.u64(20..400)));
        match (fault, &mut self.host, &self.proxy) {
            (Fault::KillWorker, ..) => {
                self.workers.remove(slot);
                a_while.await;
                self.start_worker(slot)?;
            }
            (Fault::PauseWorker, ..) => {
                let worker = self.workers.get(slot).context("no such worker")?;
                worker.signal("STOP");
                a_while.await;
                worker.signal("CONT");
            }
            (Fault::StallOwner, ..) => {
                let replaced = timeout(LONGEST_STALL, self.stall_until_replaced()).await;
                _ = fs::remove_file(self.folder.join("tripwire"));
                self.workers.iter().for_each(|worker| worker.signal("CONT"));
                return Ok(replaced.ok().transpose()?.is_some());
            }
            (Fault::Rebuild, ..) => {
                self.open(Access::Read).await?.consumers().rebuild(Subtotal::NAME).await?
            }
            (Fault::CutConnections, _, Some(proxy)) => proxy.cut(),
            (Fault::LoseAnswers, _, Some(proxy)) => {
                proxy.lose_answers();
                a_while.await;
                proxy.cut();
            }
            (Fault::KillServer, Host::Postgres(server), _) => {
                server.kill();
                server.resume();
            }
            (Fault::KillServer, ..) => self.start_server()?,
            (Fault::PauseServer, Host::Postgres(server), _) => {
                server.signal_all("STOP");
                a_while.await;
                server.signal_all("CONT");
            }
            (Fault::PauseServer, Host::Annal(_, Some(server)), _) => {
                server.signal("STOP");
                a_while.await;
                server.signal("CONT");
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    async fn stall_until_replaced(&self) -> Result<()> {
        let (tripwire, poll) = (self.folder.join("tripwire"), Duration::from_millis(200));
        fs::write(&tripwire, "")?;
        while tripwire.exists() {
            sleep(poll).await;
        }
        let position = async || {
            anyhow::Ok(self.rows().await?.map_or(0, |rows| rows.generation.checkpoint.position))
        };
        sleep(poll).await;
        let stalled_at = position().await?;
        // Far enough for the rows that the stale owner holds to be ones that nobody writes again.
        while position().await? < stalled_at + 256 {
            sleep(poll).await;
        }
        Ok(())
    }
}
