//! The threads around the writer. Whatever waits while one group is synced becomes the next group,
//! so no timer delays a commit.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use annal_core::{Error, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::{Answers, Work, Writer};
use crate::{engine::Engine, open::WriterLock};

/// Handing a lone append to another thread costs as much as a fast sync. While syncs are faster
/// than this, it is committed on its caller's thread.
const FAST_SYNC: Duration = Duration::from_micros(200);
const SMALL_WORK_BYTES: usize = 16 << 10;
const HEAD_SYNC_INTERVAL: Duration = Duration::from_secs(1);
const INDEXER_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MOST_WAITING: usize = 1 << 18;
/// Closing waits for merges up to this size, so that short-lived writers keep the index tidy too.
const CLOSING_MERGE_EVENTS: u64 = 1 << 20;

struct Request {
    work: Work,
    is_small: bool,
    /// The work goes back too: memory is freed several times faster by the thread that took it.
    reply: oneshot::Sender<(Answers, Work)>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<Request>,
    /// Some thread is committing, and will see to what waits when it is done.
    is_busy: bool,
    /// The last commit was of one request, and fast.
    suits_caller: bool,
    is_closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    arrival: Condvar,
    writer: Mutex<Writer>,
    indexer: thread::Thread,
}

struct Running {
    committer: JoinHandle<()>,
    indexer: JoinHandle<()>,
    indexer_is_closing: Arc<AtomicBool>,
    _lock: WriterLock,
}

pub(crate) struct Committer {
    shared: Arc<Shared>,
    running: Mutex<Option<Running>>,
}

impl Committer {
    pub fn start(writer: Writer, lock: WriterLock) -> Result<Self> {
        let (engine, indexer_is_closing) =
            (writer.engine.clone(), Arc::new(AtomicBool::new(false)));
        let is_closing = indexer_is_closing.clone();
        let indexer = spawn("annal-index", move || tend_index(&engine, &is_closing))?;
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            arrival: Condvar::new(),
            writer: Mutex::new(writer),
            indexer: indexer.thread().clone(),
        });
        let served = shared.clone();
        let committer = spawn("annal-commit", move || served.serve())
            .inspect_err(|_| indexer_is_closing.store(true, Ordering::SeqCst))?;
        let running = Running { committer, indexer, indexer_is_closing, _lock: lock };
        Ok(Self { shared, running: Mutex::new(Some(running)) })
    }

    pub async fn submit(&self, work: Work) -> Answers {
        let (reply, answers) = oneshot::channel();
        match self.shared.enqueue(Request { is_small: is_small(&work), work, reply }) {
            Ok(false) => {}
            Ok(true) => {
                let _in_any_case = SeeToWaiting(&self.shared);
                // Other tasks get their turn first, or a busy runtime would never form a group.
                tokio::task::yield_now().await;
                let mut queue = self.shared.queue.lock();
                if !queue.is_busy && matches!(queue.waiting.as_slice(), [only] if only.is_small) {
                    self.shared.commit_waiting(&mut queue);
                }
            }
            Err(error) => return vec![Err(error)],
        }
        let stopped = |_| vec![Err(Error::outcome_unknown("the writer stopped"))];
        answers.await.map_or_else(stopped, |(answers, _)| answers)
    }

    /// Blocks until what waits is committed and the lock is free.
    pub fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        let Some(running) = running.take() else { return Ok(()) };
        self.shared.queue.lock().is_closed = true;
        self.shared.arrival.notify_all();
        _ = running.committer.join();
        let closed = self.shared.writer.lock().close();
        running.indexer_is_closing.store(true, Ordering::SeqCst);
        self.shared.indexer.unpark();
        _ = running.indexer.join();
        closed
    }
}

/// Wakes the committing thread if anything is left waiting, also when a caller's future is dropped.
struct SeeToWaiting<'a>(&'a Shared);

impl Drop for SeeToWaiting<'_> {
    fn drop(&mut self) {
        let queue = self.0.queue.lock();
        if !queue.waiting.is_empty() || queue.is_closed {
            self.0.arrival.notify_one();
        }
    }
}

impl Shared {
    /// Says whether the caller should see to the request itself.
    fn enqueue(&self, request: Request) -> Result<bool> {
        let mut queue = self.queue.lock();
        if queue.is_closed {
            return Err(Error::unavailable("the store is closed"));
        }
        if queue.waiting.len() >= MOST_WAITING {
            return Err(Error::unavailable(format!("{MOST_WAITING} appends are already waiting")));
        }
        let is_alone = !queue.is_busy && queue.waiting.is_empty();
        let by_caller = is_alone && queue.suits_caller && request.is_small;
        queue.waiting.push(request);
        if !by_caller && !queue.is_busy {
            self.arrival.notify_one();
        }
        Ok(by_caller)
    }

    fn serve(&self) {
        let mut head_sync_due = Instant::now() + HEAD_SYNC_INTERVAL;
        let mut queue = self.queue.lock();
        loop {
            if !queue.is_busy && !queue.waiting.is_empty() {
                self.commit_waiting(&mut queue);
            } else if !queue.is_busy && queue.is_closed {
                return;
            } else {
                self.arrival.wait_until(&mut queue, head_sync_due);
            }
            if Instant::now() >= head_sync_due {
                // A failure stops the writer, and the next append reports it.
                MutexGuard::unlocked(&mut queue, || _ = self.writer.lock().sync_head());
                head_sync_due = Instant::now() + HEAD_SYNC_INTERVAL;
            }
        }
    }

    fn commit_waiting(&self, queue: &mut MutexGuard<'_, Queue>) {
        let mut group = std::mem::take(&mut queue.waiting);
        queue.is_busy = true;
        let (answers, sync_time) = MutexGuard::unlocked(queue, || {
            let mut writer = self.writer.lock();
            let answers = writer.commit(group.iter_mut().map(|request| &mut request.work));
            if std::mem::take(&mut writer.has_work_for_indexer) {
                self.indexer.unpark();
            }
            (answers, writer.sync_time())
        });
        queue.suits_caller = group.len() == 1 && queue.waiting.is_empty() && sync_time < FAST_SYNC;
        queue.is_busy = false;
        MutexGuard::unlocked(queue, || {
            for (request, answers) in group.into_iter().zip(answers) {
                _ = request.reply.send((answers, request.work));
            }
        });
    }
}

fn is_small(work: &Work) -> bool {
    let Work::Chain(chain) = work else { return false };
    let events = chain.iter().flat_map(|append| &append.events);
    let mut sizes = events.scan(0, |total, event| {
        // Each event costs about as much time as a few hundred bytes do.
        *total += event.size_bytes() + 256;
        Some(*total)
    });
    sizes.all(|total| total <= SMALL_WORK_BYTES)
}

fn tend_index(engine: &Engine, is_closing: &AtomicBool) {
    loop {
        let is_last_round = is_closing.load(Ordering::SeqCst);
        let tended = engine.tend_index(1, &mut |events| {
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
