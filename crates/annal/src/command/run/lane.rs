//! The queue of commands for one stream.
//!
//! A command that finds the queue idle runs the loop inside its own future, which saves a task. The
//! loop moves to a task as soon as anyone else depends on it, so a caller that is dropped, or is no
//! longer polled, never holds up the rest.

use std::{
    collections::VecDeque,
    mem,
    task::{Context, Waker},
};

use annal_core::Error;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};

use super::{
    Answer,
    job::Job,
    run_alone,
    runner::{CHAIN_COMMANDS, Runner},
    spawn,
};
use crate::{Boundary, Store};

const WAITING_COMMANDS: usize = 100_000;

type Work = BoxFuture<'static, ()>;

pub struct Lane<B: Boundary>(Mutex<Queue<B>>);

struct Queue<B: Boundary> {
    waiting: VecDeque<Job<B>>,
    is_running: bool,
    /// Where the loop runs.
    runtime: Option<runtime::Id>,
    /// Counts the times that the loop was started, so that a leader touches only its own.
    run: u64,
    /// Whether the loop belongs in a task.
    is_detached: bool,
    /// The loop between its leader's polls, and how to tell the leader that it has moved.
    parked: Option<(Work, Waker)>,
}

impl<B: Boundary> Default for Lane<B> {
    fn default() -> Self {
        let waiting = VecDeque::new();
        Self(Mutex::new(Queue {
            waiting,
            is_running: false,
            runtime: None,
            run: 0,
            is_detached: false,
            parked: None,
        }))
    }
}

impl<B: Boundary> Lane<B> {
    /// Queues the job. If that starts the loop, the caller must drive it.
    pub(super) fn submit(&self, store: &Store, boundary: &B, job: Job<B>) -> Option<Leader<'_, B>> {
        let (run, job) = self.join(store, boundary, job)?;
        let work = Box::pin(drain(store.clone(), Running(Some(boundary.clone())), [job].into()));
        Some(Leader { lane: self, run, unpolled: Some(work), is_parked: false })
    }

    /// Queues the job, or gives it back to start the loop with.
    fn join(&self, store: &Store, boundary: &B, job: Job<B>) -> Option<(u64, Job<B>)> {
        let runtime = Handle::try_current().ok().map(|runtime| runtime.id());
        let mut queue = self.0.lock();
        if !queue.is_running {
            (queue.is_running, queue.is_detached, queue.runtime) = (true, false, runtime);
            queue.run += 1;
            return Some((queue.run, job));
        }
        // Another runtime may stand still for ever, as one does between calls of `block_on`.
        if queue.runtime != runtime {
            drop(queue);
            run_alone(store, boundary, job);
            return None;
        }
        if queue.waiting.len() >= WAITING_COMMANDS {
            drop(queue);
            let full = format!("{WAITING_COMMANDS} commands are already waiting for this stream");
            job.answer(Answer::Failed(Error::unavailable(full)));
            return None;
        }
        queue.waiting.push_back(job);
        queue.is_detached = true;
        let parked = queue.parked.take();
        drop(queue);
        if let Some((work, leader)) = parked {
            spawn(work);
            leader.wake();
        }
        None
    }

    /// Called from the loop, to have it moved to a task when it next waits.
    pub(super) fn detach(&self) {
        self.0.lock().is_detached = true;
    }

    /// Tops `jobs` up. If there are none, the loop is over.
    fn refill(&self, jobs: &mut VecDeque<Job<B>>) {
        let mut queue = self.0.lock();
        let count = queue.waiting.len().min(CHAIN_COMMANDS.saturating_sub(jobs.len()));
        jobs.extend(queue.waiting.drain(..count));
        if jobs.is_empty() {
            queue.is_running = false;
            queue.waiting.shrink_to_fit();
        }
    }
}

async fn drain<B: Boundary>(store: Store, mut running: Running<B>, jobs: VecDeque<Job<B>>) {
    if let Some(boundary) = &running.0
        && let Some(lane) = boundary.lane()
    {
        let mut runner = Runner::new(&store, boundary, jobs);
        while !runner.jobs.is_empty() {
            if runner.round().await > 1 {
                // Lets those just answered send their next commands in time for the next chain.
                tokio::task::yield_now().await;
            }
            lane.refill(&mut runner.jobs);
        }
    }
    running.0 = None;
}

/// Frees the lane if its loop is dropped before the end, as when a runtime shuts down.
struct Running<B: Boundary>(Option<B>);

impl<B: Boundary> Drop for Running<B> {
    fn drop(&mut self) {
        let Some(lane) = self.0.as_ref().and_then(B::lane) else { return };
        let mut queue = lane.0.lock();
        queue.is_running = false;
        let waiting = mem::take(&mut queue.waiting);
        drop(queue);
        for job in waiting {
            job.answer(Answer::Failed(Error::unavailable("the stream's queue was stopped")));
        }
    }
}

/// The caller that started the loop.
pub(super) struct Leader<'a, B: Boundary> {
    lane: &'a Lane<B>,
    run: u64,
    unpolled: Option<Work>,
    is_parked: bool,
}

impl<B: Boundary> Leader<'_, B> {
    /// Polls the loop if it is still this caller's, and says whether it remains so.
    pub fn drive(&mut self, context: &mut Context<'_>) -> bool {
        let Some(mut work) = self.take() else { return false };
        if work.as_mut().poll(context).is_ready() {
            return false;
        }
        let mut queue = self.lane.0.lock();
        if queue.is_detached {
            drop(queue);
            spawn(work);
        } else {
            queue.parked = Some((work, context.waker().clone()));
            self.is_parked = true;
        }
        self.is_parked
    }

    fn take(&mut self) -> Option<Work> {
        if !mem::take(&mut self.is_parked) {
            return self.unpolled.take();
        }
        let mut queue = self.lane.0.lock();
        let is_own = queue.run == self.run;
        queue.parked.take_if(|_| is_own).map(|(work, _)| work)
    }
}

impl<B: Boundary> Drop for Leader<'_, B> {
    fn drop(&mut self) {
        if let Some(work) = self.take() {
            spawn(work);
        }
    }
}
