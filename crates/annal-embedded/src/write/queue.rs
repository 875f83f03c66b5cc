//! Group commit: requests wait in one queue, and one thread at a time commits all that wait.

use std::time::{Duration, Instant};

use annal_core::{Error, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::{Answers, Work, Writer};

/// Handing work to another thread and back costs as much as a fast sync. While syncs are faster
/// than this, a caller commits on its own thread.
const FAST_SYNC: Duration = Duration::from_micros(200);
/// The most that a caller takes on, which holds its thread for about a millisecond.
const CALLER_WEIGHT: usize = 1 << 20;
/// An event takes about as long as this many bytes of data do.
const EVENT_WEIGHT: usize = 512;
/// A group waits for callers a third as long as a sync takes, in all, and at most this long.
const LONGEST_GATHER: Duration = Duration::from_micros(250);
/// How many groups go without waiting after a wait that brought nobody.
const GROUPS_WITHOUT_GATHER: u32 = 8;
/// After so many groups of one in a row, a caller looks for company only once in as many.
const LONE_GROUPS: u64 = 8;
const HEAD_SYNC_INTERVAL: Duration = Duration::from_secs(1);
const MOST_WAITING: usize = 1 << 18;

struct Request {
    work: Work,
    /// The work goes back too: memory is freed several times faster by the thread that took it.
    reply: oneshot::Sender<(Answers, Work)>,
}

#[derive(Default)]
struct State {
    waiting: Vec<Request>,
    waiting_weight: usize,
    /// Some thread is committing, and will see to what waits when it is done.
    is_busy: bool,
    syncs_are_fast: bool,
    /// How many more callers the next group may hope for: those that the last one answered.
    returning: usize,
    groups_without_gather: u32,
    /// How many groups in a row have had one caller.
    lone_groups: u64,
    is_closed: bool,
}

impl State {
    fn suits_caller(&self) -> bool {
        self.syncs_are_fast && self.waiting_weight <= CALLER_WEIGHT
    }

    fn expects_company(&self) -> bool {
        self.lone_groups < LONE_GROUPS || self.lone_groups.is_multiple_of(LONE_GROUPS)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Committing {
    Caller,
    OwnThread,
}

pub(super) struct Queue {
    state: Mutex<State>,
    arrival: Condvar,
    pub writer: Mutex<Writer>,
    indexer: std::thread::Thread,
}

/// Wakes the committing thread if anything is left waiting, also when a caller's future is dropped.
struct SeeToWaiting<'a>(&'a Queue);

impl Drop for SeeToWaiting<'_> {
    fn drop(&mut self) {
        let state = self.0.state.lock();
        if !state.is_busy && (!state.waiting.is_empty() || state.is_closed) {
            self.0.arrival.notify_one();
        }
    }
}

impl Queue {
    pub fn new(writer: Writer, indexer: std::thread::Thread) -> Self {
        Self {
            state: Mutex::default(),
            arrival: Condvar::new(),
            writer: Mutex::new(writer),
            indexer,
        }
    }

    pub async fn submit(&self, work: Work) -> Answers {
        let (reply, answers) = oneshot::channel();
        match self.enqueue(Request { work, reply }) {
            Ok(Committing::OwnThread) => {}
            Ok(Committing::Caller) => {
                let in_any_case = SeeToWaiting(self);
                // The runtime's other tasks get their turn first, and so join the group. The first
                // caller to come back commits for all.
                let expects_company = self.state.lock().expects_company();
                if expects_company {
                    tokio::task::yield_now().await;
                }
                if answers.is_empty() {
                    let mut state = self.state.lock();
                    if !state.is_busy && !state.waiting.is_empty() && state.suits_caller() {
                        self.commit_waiting(&mut state, Committing::Caller);
                    }
                } else {
                    // Whatever waits now has callers of its own.
                    std::mem::forget(in_any_case);
                }
            }
            Err(error) => return vec![Err(error)],
        }
        let stopped = |_| vec![Err(Error::outcome_unknown("the writer stopped"))];
        answers.await.map_or_else(stopped, |(answers, _)| answers)
    }

    /// The committing thread's work, until the queue is closed and empty.
    pub fn serve(&self) {
        let mut head_sync_due = Instant::now() + HEAD_SYNC_INTERVAL;
        let mut state = self.state.lock();
        loop {
            if !state.is_busy && !state.waiting.is_empty() {
                self.commit_waiting(&mut state, Committing::OwnThread);
            } else if !state.is_busy && state.is_closed {
                return;
            } else {
                self.arrival.wait_until(&mut state, head_sync_due);
            }
            if Instant::now() >= head_sync_due {
                // A failure stops the writer, and the next append reports it.
                MutexGuard::unlocked(&mut state, || _ = self.writer.lock().sync_head());
                head_sync_due = Instant::now() + HEAD_SYNC_INTERVAL;
            }
        }
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.arrival.notify_all();
    }

    fn enqueue(&self, request: Request) -> Result<Committing> {
        let weight = weight_of(&request.work);
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Error::unavailable("the store is closed"));
        }
        if state.waiting.len() >= MOST_WAITING {
            return Err(Error::unavailable(format!("{MOST_WAITING} appends are already waiting")));
        }
        state.waiting.push(request);
        state.waiting_weight = state.waiting_weight.saturating_add(weight);
        let was_last_awaited = state.returning == 1;
        state.returning = state.returning.saturating_sub(1);
        if !state.is_busy && state.suits_caller() {
            return Ok(Committing::Caller);
        }
        if !state.is_busy || (was_last_awaited && !state.syncs_are_fast) {
            self.arrival.notify_one();
        }
        Ok(Committing::OwnThread)
    }

    fn commit_waiting(&self, state: &mut MutexGuard<'_, State>, by: Committing) {
        state.is_busy = true;
        let mut group = Vec::with_capacity(state.waiting.len() + state.returning);
        let mut writer = MutexGuard::unlocked(state, || self.writer.lock());
        let mut patience = (writer.sync_time() / 3).min(LONGEST_GATHER);
        loop {
            let (arrived, is_last) = (std::mem::take(&mut state.waiting), state.returning == 0);
            state.waiting_weight = 0;
            MutexGuard::unlocked(state, || {
                group.extend(
                    arrived
                        .into_iter()
                        .map(|mut request| (writer.stage(&mut request.work), request)),
                );
            });
            if is_last
                || !self.gather(state, &mut patience)
                || (by == Committing::Caller && !state.suits_caller())
            {
                break;
            }
        }
        let (settled, sync_time) = MutexGuard::unlocked(state, || {
            let settled = writer.settle();
            if std::mem::take(&mut writer.has_work_for_indexer) {
                self.indexer.unpark();
            }
            let sync_time = writer.sync_time();
            drop(writer);
            (settled, sync_time)
        });
        (state.returning, state.syncs_are_fast, state.is_busy) =
            (group.len(), sync_time < FAST_SYNC, false);
        state.lone_groups = if group.len() == 1 { state.lone_groups + 1 } else { 0 };
        MutexGuard::unlocked(state, || {
            for (answers, request) in group {
                let answers = settled.clone().map_or_else(|error| vec![Err(error)], |()| answers);
                _ = request.reply.send((answers, request.work));
            }
        });
    }

    /// Waits a moment for callers that were just answered, and says whether any has come. Busy
    /// writers otherwise split into two halves that take turns, each waiting out the other's sync.
    fn gather(&self, state: &mut MutexGuard<'_, State>, patience: &mut Duration) -> bool {
        if state.waiting.is_empty() && state.groups_without_gather > 0 {
            state.groups_without_gather -= 1;
            return false;
        }
        let deadline = Instant::now() + *patience;
        while state.waiting.is_empty() && Instant::now() < deadline {
            if state.syncs_are_fast {
                // Going to sleep would take longer than this may.
                MutexGuard::unlocked(state, || (0..16).for_each(|_| std::hint::spin_loop()));
            } else {
                self.arrival.wait_until(state, deadline);
            }
        }
        *patience = deadline.saturating_duration_since(Instant::now());
        if state.waiting.is_empty() && !state.syncs_are_fast {
            state.groups_without_gather = GROUPS_WITHOUT_GATHER;
        }
        !state.waiting.is_empty()
    }
}

fn weight_of(work: &Work) -> usize {
    let Work::Chain(chain) = work else { return usize::MAX };
    let events = chain.iter().flat_map(|append| &append.events);
    events.map(|event| event.size_bytes() + EVENT_WEIGHT).sum()
}
