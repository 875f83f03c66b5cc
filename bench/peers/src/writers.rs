//! How the servers' writers are run. Every contender is measured in each way, and counts with its best.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use anyhow::Result;
use bench_contract::Script;
use tokio::runtime::{Builder, Handle};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetUp {
    /// On all cores, over one connection where the protocol allows it.
    Shared,
    /// The same on one thread, which sends more requests at a time.
    OneThread,
    /// On all cores, with a connection each.
    Apart,
}

impl SetUp {
    pub const ALL: [Self; 3] = [Self::Shared, Self::OneThread, Self::Apart];
}

/// Clones share the choice of set-up.
#[derive(Clone)]
pub struct Writers {
    all_cores: Handle,
    one_thread: Handle,
    set_up: Arc<AtomicUsize>,
}

impl Writers {
    pub fn new(all_cores: &Handle) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (all_cores, one_thread) = (all_cores.clone(), runtime.handle().clone());
        thread::spawn(move || runtime.block_on(pending::<()>()));
        Ok(Self { all_cores, one_thread, set_up: Arc::default() })
    }

    pub fn choose(&self, set_up: SetUp) {
        self.set_up.store(set_up as usize, Relaxed);
    }

    fn is(&self, set_up: SetUp) -> bool {
        self.set_up.load(Relaxed) == set_up as usize
    }

    /// Has a task `write` each script, through a client from `connect`.
    pub fn run<C: Clone, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        scripts: &Arc<[Script]>,
        connect: impl AsyncFn() -> Result<C>,
        write: impl Fn(C, Arc<[Script]>, usize) -> F,
    ) -> Result<()> {
        let runtime = if self.is(SetUp::OneThread) { &self.one_thread } else { &self.all_cores };
        let connections = if self.is(SetUp::Apart) { scripts.len() } else { 1 };
        let clients = (0..connections).map(|_| runtime.block_on(connect()));
        let clients = clients.collect::<Result<Vec<_>>>()?.into_iter().cycle();
        let spawn = |(number, client)| runtime.spawn(write(client, scripts.clone(), number));
        let running: Vec<_> = (0..scripts.len()).zip(clients).map(spawn).collect();
        running.into_iter().try_for_each(|task| runtime.block_on(task)?)
    }
}
