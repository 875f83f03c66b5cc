//! Consumer groups: a reactor whose handlers are workers that ask for their next event.

use std::{ops::Deref, sync::Arc};

use annal_core::Result;
use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::sync::{Mutex, mpsc, oneshot};
use tracing::Span;

use super::{
    Delivery, Reactor,
    courier::{Recipient, Turn},
};
use crate::{Consumer, ConsumerKind, HandlerError, Store};

const WAITING_WORKERS: usize = 1024;

type Request = oneshot::Sender<Job>;

impl Reactor {
    /// Starts it as a consumer group. The time-out is how long a worker has to answer, and the
    /// workers set the concurrency.
    pub async fn start_group(self, store: &Store) -> Result<Group> {
        let (requests, waiting) = mpsc::channel(WAITING_WORKERS);
        let workers = Arc::new(Workers(Mutex::new(waiting)));
        let consumer = Self { kind: ConsumerKind::Group, ..self }.launch(store, workers).await?;
        Ok(Group { consumer, requests })
    }
}

/// One subscription that competing workers share, each with a clone. It is also a [`Consumer`].
#[derive(Clone)]
#[must_use = "a group stops when its last handle is dropped"]
pub struct Group {
    consumer: Consumer,
    requests: mpsc::Sender<Request>,
}

impl Deref for Group {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl Group {
    /// Waits for an event that no other worker has, or gives `None` once the group is shut down.
    /// Dropping the future loses no event.
    pub async fn next(&self) -> Option<Job> {
        let (request, job) = oneshot::channel();
        self.requests.send(request).await.ok()?;
        job.await.ok()
    }
}

/// An event in one worker's hands. Dropping it counts as a failed attempt.
#[derive(Debug)]
#[must_use = "the event is delivered again unless it is acknowledged"]
pub struct Job {
    delivery: Delivery,
    span: Span,
    answer: oneshot::Sender<Result<(), HandlerError>>,
}

impl Deref for Job {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}

impl Job {
    /// The tracing span of this attempt, with the event's correlation id, for the worker to work in.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Says that the event is handled. The answer is whether that was in time; if it was not, the
    /// event is delivered again.
    pub fn ack(self) -> bool {
        self.answer.send(Ok(())).is_ok()
    }

    /// Has the event delivered again after a delay, or parked if it has had all its attempts.
    pub fn retry(self, cause: impl Into<HandlerError>) {
        self.answer.send(Err(cause.into())).ok();
    }

    /// Parks the event until an operator retries or discards it.
    pub fn park(self, cause: impl Into<HandlerError>) {
        self.retry(HandlerError::permanent(cause));
    }
}

struct Workers(Mutex<mpsc::Receiver<Request>>);

#[async_trait]
impl Recipient for Workers {
    async fn turn(&self) -> Option<Turn> {
        let mut waiting = self.0.lock().await;
        loop {
            let request = waiting.recv().await?;
            if !request.is_closed() {
                return Some(Box::new(|deliveries| hand_over(request, deliveries).boxed()));
            }
        }
    }
}

async fn hand_over(request: Request, mut deliveries: Vec<Delivery>) -> Result<(), HandlerError> {
    let Some(delivery) = deliveries.pop() else { return Ok(()) };
    let (answer, answered) = oneshot::channel();
    request.send(Job { delivery, span: Span::current(), answer }).ok();
    answered.await.unwrap_or_else(|_| Err("the worker let go of it without an answer".into()))
}
