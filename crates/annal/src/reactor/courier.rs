//! Getting one lane's next events handled: attempts, time-outs and back-off.

use std::{borrow::Cow, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use annal_core::{Event, OwnedEvent};
use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::{Delivery, Parked, Reactor, Refusals};
use crate::{
    ConsumerKind, Failure, HandlerError, Metadata,
    consumer::{Advice, CrashWatch, Remedy, Session, back_off},
};

type Handling = BoxFuture<'static, Result<Refusals, HandlerError>>;
pub(super) type Turn = Box<dyn FnOnce(Vec<Delivery>) -> Handling + Send>;

/// Who handles a reactor's events.
pub(super) trait Recipient: Send + Sync + 'static {
    /// Whether it wants an event that matches the query.
    fn wants(&self, _: Event<'_>) -> bool {
        true
    }

    /// Puts a delivery that begins with `first` in line.
    fn line_up(&self, first: &OwnedEvent) -> Box<dyn Place>;
}

/// A delivery's place in line, which is kept until the attempt's outcome is acted on.
#[async_trait]
pub(super) trait Place: Send {
    /// Waits until the recipient can take the delivery. `None` if it never will.
    async fn turn(&mut self) -> Option<Turn>;
}

/// A function of the application's, of which only so many calls run at once.
#[derive(Clone)]
pub(super) struct Handler {
    turns: Arc<Semaphore>,
    handle: Arc<dyn Fn(Vec<Delivery>) -> Handling + Send + Sync>,
}

impl Handler {
    pub fn new<F: Future<Output = Result<Refusals, HandlerError>> + Send + 'static>(
        concurrency: usize,
        handle: impl Fn(Vec<Delivery>) -> F + Send + Sync + 'static,
    ) -> Self {
        let handle = Arc::new(move |deliveries| handle(deliveries).boxed());
        Self { turns: Arc::new(Semaphore::new(concurrency)), handle }
    }
}

impl Recipient for Handler {
    fn line_up(&self, _: &OwnedEvent) -> Box<dyn Place> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Place for Handler {
    async fn turn(&mut self) -> Option<Turn> {
        let (permit, handle) =
            (self.turns.clone().acquire_owned().await.ok()?, self.handle.clone());
        Some(Box::new(move |deliveries| handle(deliveries).inspect(|_| drop(permit)).boxed()))
    }
}

/// How an event has fared so far.
#[derive(Clone, Copy)]
pub(super) struct Tries {
    pub attempt: u32,
    /// The failures that were not counted as attempts.
    pub waits: u32,
}

impl Tries {
    pub const FIRST: Self = Self { attempt: 1, waits: 0 };
}

pub(super) enum Outcome {
    /// This many of the events, from the first.
    Handled(usize),
    /// The first is to have this attempt, alone, after the delay.
    Retry {
        first: OwnedEvent,
        tries: Tries,
        delay: Duration,
    },
    Park(Parked),
    /// The session is ending, and the events are left for the next.
    Left,
    /// The session must end.
    Failed(Failure),
}

pub(super) struct Courier {
    pub session: Session,
    pub reactor: Arc<Reactor>,
    pub recipient: Arc<dyn Recipient>,
    pub crashes: CrashWatch,
}

impl Courier {
    /// Makes one attempt.
    pub async fn deliver(
        &self,
        place: &mut dyn Place,
        mut events: Vec<OwnedEvent>,
        tries: Tries,
    ) -> Outcome {
        let Some(stored) = events.first().cloned() else { return Outcome::Handled(0) };
        let (first, Self { session, crashes, .. }) = (stored.get(), self);
        if let Some(failure) = crashes.conviction(first) {
            return self.park(first, failure, CrashWatch::STRIKES);
        }
        if crashes.is_careful(first.position()) {
            events.truncate(1);
        }
        let (turn, plain) = match self.await_turn(place, &events).await {
            Ok(Some(ready)) => ready,
            Ok(None) => return Outcome::Left,
            Err(failure) => return Outcome::Failed(failure),
        };
        let first = plain.first().map_or(first, OwnedEvent::get);
        let handling = self.attempt(turn, &plain, tries.attempt);
        let handling = handling.instrument(self.span(first, tries.attempt));
        let error = match crashes.handle(session, first.position(), handling).await {
            Ok(Ok(_)) => {
                session.recovered(|failed| failed == first.position());
                return Outcome::Handled(events.len());
            }
            Ok(Err(error)) => error,
            Err(error) => return Outcome::Failed(error.into()),
        };
        if self.reactor.kind == ConsumerKind::Group
            && session.is_stopping()
            && error.advice != Advice::Park
        {
            // Its worker was sent away, which is no fault of the event's.
            return Outcome::Left;
        }
        if events.len() > 1 {
            // Any of them may be at fault, so the first has not used an attempt.
            return Outcome::Retry { delay: self.delay(&error, tries), first: stored, tries };
        }
        self.judge(&stored, first, &error, tries)
    }

    /// The recipient's next turn, with `events` as they read then. `None` if the session is ending.
    pub async fn await_turn<'a>(
        &self,
        place: &mut dyn Place,
        events: &'a [OwnedEvent],
    ) -> Result<Option<(Turn, Cow<'a, [OwnedEvent]>)>, Failure> {
        let turn = tokio::select! {
            biased;
            () = self.session.stopping() => return Ok(None),
            Some(turn) = place.turn() => turn,
        };
        // Only now, because an erasure may have come while the events waited.
        Ok(Some((turn, self.session.store.decrypt(events).await?)))
    }

    fn delay(&self, error: &HandlerError, Tries { attempt, waits }: Tries) -> Duration {
        let Reactor { first_delay, longest_delay, .. } = *self.reactor;
        match error.advice {
            Advice::RetryAfter(delay) | Advice::Wait(Some(delay)) => delay,
            _ => back_off(attempt.saturating_add(waits), first_delay, longest_delay),
        }
    }

    /// What follows when the event `stored`, which reads as `first`, has failed.
    pub fn judge(
        &self,
        stored: &OwnedEvent,
        first: Event<'_>,
        error: &HandlerError,
        tries: Tries,
    ) -> Outcome {
        let (Self { session, reactor, .. }, Tries { attempt, waits }) = (self, tries);
        let failure = Failure::of_handler(first, error);
        if failure.remedy == Remedy::Stop {
            return Outcome::Failed(failure);
        }
        let next = match error.advice {
            Advice::Wait(_) => Tries { attempt, waits: waits.saturating_add(1) },
            _ => Tries { attempt: attempt.saturating_add(1), waits },
        };
        if error.advice == Advice::Park || next.attempt > reactor.attempts {
            session.recovered(|failed| failed == first.position());
            return self.park(first, failure, attempt);
        }
        tracing::warn!(consumer = self.session.name(), %failure, attempt, "will try again");
        session.publish(|progress| progress.report.failure = Some(failure));
        Outcome::Retry { first: stored.clone(), tries: next, delay: self.delay(error, tries) }
    }

    pub async fn attempt(
        &self,
        turn: Turn,
        events: &[OwnedEvent],
        attempt: u32,
    ) -> Result<Refusals, HandlerError> {
        // Each batch has a name of its own, or all the cores would fight over one count.
        let name = Arc::<str>::from(self.session.name());
        let delivery = |event: &OwnedEvent| Delivery::new(event.clone(), name.clone(), attempt);
        let deliveries = events.iter().map(delivery).collect();
        let handling = AssertUnwindSafe(async { turn(deliveries).await }).catch_unwind();
        match tokio::time::timeout(self.reactor.timeout, handling).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(payload)) => Err(HandlerError::of_panic(payload)),
            Err(_) => Err(format!("no answer within {:?}", self.reactor.timeout).into()),
        }
    }

    pub fn span(&self, event: Event<'_>, attempt: u32) -> tracing::Span {
        crate::spans::if_heard(|| {
            tracing::info_span!(
                "react",
                reactor = self.session.name(),
                stream = event.stream(),
                position = event.position(),
                attempt,
                correlation_id = Metadata::following(event).correlation_id(),
            )
        })
    }

    fn park(&self, event: Event<'_>, failure: Failure, attempts: u32) -> Outcome {
        tracing::error!(consumer = self.session.name(), %failure, attempts, "parked");
        Outcome::Park(Parked { event: event.into(), cause: failure.cause, attempts })
    }
}
