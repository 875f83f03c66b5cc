//! The reference backend: a list of events, searched from end to end. It is meant to be plainly
//! right, so that the others can be held against it.

mod cells;
mod keys;
mod log;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

pub(crate) use self::log::Log;
use self::{cells::MemoryCells, keys::MemoryKeys};
use crate::{
    Append, Backend, Cells, Checkpoint, Clock, Error, KeyStore, Mark, Page, Read, Receipt, Replica,
    Result, SystemClock, TermCount, TermList, Verification, limits,
};

/// A store that lasts as long as the process, for tests.
pub struct Memory {
    log: watch::Sender<Log>,
    cells: MemoryCells,
    keys: Arc<MemoryKeys>,
    clock: Arc<dyn Clock>,
}

impl Memory {
    /// An empty store that takes its times from `clock`.
    pub fn with_clock(clock: Arc<dyn Clock>) -> Self {
        let keys = Arc::new(MemoryKeys(MemoryCells::new(clock.clone())));
        Self { log: watch::Sender::default(), cells: MemoryCells::new(clock.clone()), keys, clock }
    }

    fn change<T: Default>(&self, change: impl FnOnce(&mut Log) -> T) -> T {
        let mut answer = T::default();
        self.log.send_modify(|log| answer = change(log));
        answer
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::with_clock(Arc::new(SystemClock))
    }
}

fn closed() -> Error {
    Error::unavailable("the store is closed")
}

#[async_trait]
impl Backend for Memory {
    async fn append_chain(&self, chain: Vec<Append>) -> Vec<Result<Receipt>> {
        // Real backends wait here, and races that tests look for need other tasks to get a turn.
        tokio::task::yield_now().await;
        self.change(|log| {
            let mut answers = Vec::new();
            for append in chain {
                let answer = log.append(append, self.clock.now(), Mark::random());
                let applied = answer.as_ref().is_ok_and(|receipt| !receipt.duplicate);
                answers.push(answer);
                if !applied {
                    break;
                }
            }
            answers
        })
    }

    async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        self.change(|log| Some(log.replicate(replica))).unwrap_or_else(|| Err(closed()))
    }

    async fn read(&self, read: &Read) -> Result<Page> {
        tokio::task::coop::consume_budget().await;
        self.log.borrow().read(read, limits::PAGE_BYTES)
    }

    async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>> {
        Ok(self.log.borrow().terms(list))
    }

    async fn head(&self) -> Result<Checkpoint> {
        Ok(self.log.borrow().head())
    }

    async fn wait(&self, position: u64) -> Result<()> {
        let passed = |log: &Log| log.head().position > position;
        let mut changes = self.log.subscribe();
        match changes.wait_for(|log| passed(log) || log.closed).await {
            Ok(log) if passed(&log) => Ok(()),
            _ => Err(closed()),
        }
    }

    fn cells(&self) -> &dyn Cells {
        &self.cells
    }

    fn keys(&self) -> Arc<dyn KeyStore> {
        self.keys.clone()
    }

    async fn verify(&self) -> Result<Verification> {
        Ok(Verification { events: self.head().await?.position, ..Verification::default() })
    }

    async fn close(&self) -> Result<()> {
        self.change(|log| log.closed = true);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conformance::Harness;

    struct InMemory;

    #[async_trait]
    impl Harness for InMemory {
        async fn open(&self, clock: Arc<dyn Clock>) -> Arc<dyn Backend> {
            Arc::new(Memory::with_clock(clock))
        }

        fn can_reopen(&self) -> bool {
            false
        }
    }

    crate::conformance_suite!(InMemory);
}
