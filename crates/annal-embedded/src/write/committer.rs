//! The two threads around the writer: one commits, one tends the index.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use annal_core::{Error, Result};
use parking_lot::Mutex;

use super::{Answers, Work, Writer, queue::Queue};
use crate::{engine::Engine, open::WriterLock};

const INDEXER_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Closing waits for merges up to this size, so that short-lived writers keep the index tidy too.
const CLOSING_MERGE_EVENTS: u64 = 1 << 20;

struct Running {
    committer: JoinHandle<()>,
    indexer: JoinHandle<()>,
    indexer_is_closing: Arc<AtomicBool>,
    _lock: WriterLock,
}

pub(crate) struct Committer {
    queue: Arc<Queue>,
    running: Mutex<Option<Running>>,
}

impl Committer {
    pub fn start(writer: Writer, lock: WriterLock) -> Result<Self> {
        let (engine, indexer_is_closing) =
            (writer.engine.clone(), Arc::new(AtomicBool::new(false)));
        let is_closing = indexer_is_closing.clone();
        let indexer = spawn("annal-index", move || tend_index(&engine, &is_closing))?;
        let queue = Arc::new(Queue::new(writer, indexer.thread().clone()));
        let served = queue.clone();
        let committer = spawn("annal-commit", move || served.serve())
            .inspect_err(|_| indexer_is_closing.store(true, Ordering::SeqCst))?;
        let running = Running { committer, indexer, indexer_is_closing, _lock: lock };
        Ok(Self { queue, running: Mutex::new(Some(running)) })
    }

    pub async fn submit(&self, work: Work) -> Answers {
        self.queue.submit(work).await
    }

    /// Blocks until what waits is committed and the lock is free.
    pub fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        let Some(running) = running.take() else { return Ok(()) };
        self.queue.close();
        _ = running.committer.join();
        let closed = self.queue.writer.lock().close();
        running.indexer_is_closing.store(true, Ordering::SeqCst);
        running.indexer.thread().unpark();
        _ = running.indexer.join();
        closed
    }
}

fn tend_index(engine: &Engine, is_closing: &AtomicBool) {
    loop {
        let is_last_round = is_closing.load(Ordering::SeqCst);
        let tended = engine.tend_index(&mut |events| {
            if events > CLOSING_MERGE_EVENTS && is_closing.load(Ordering::SeqCst) {
                return Err(Error::unavailable("the store is closing").into());
            }
            Ok(())
        });
        if is_last_round {
            return;
        }
        if is_closing.load(Ordering::SeqCst) {
            continue;
        }
        if let Err(fault) = tended {
            tracing::warn!("the index is behind, and will be tried again: {}", Error::from(fault));
        }
        thread::park_timeout(INDEXER_RETRY_INTERVAL);
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let failed = |cause| Error::unavailable(format!("cannot start a thread: {cause}"));
    thread::Builder::new().name(name.to_owned()).spawn(work).map_err(failed)
}
