//! The loop that gets a consumer's lease, runs its work, and decides what follows a failure.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use annal_core::Result;
use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{
    CrashWatch, Failure, HandlerError, Lease, Registration, Remedy, Session, session::Report,
};
use crate::personal::Reach;

/// How often a runner looks at its orders and its lease.
pub(crate) const TICK: Duration = Duration::from_millis(250);
/// How long work under way may take to finish at a shutdown.
const GRACE: Duration = Duration::from_secs(10);
const HANDLER_ATTEMPTS: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(50);
/// Short enough that the lease outlasts it.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// What sets one kind of consumer apart from the others.
#[async_trait]
pub(crate) trait Work: Send + Sync + 'static {
    /// Processes take turns if their scopes are the same.
    fn scope(&self) -> String;

    /// Which erasures its queries must wait for.
    fn reach(&self) -> Option<Arc<Reach>> {
        None
    }

    /// Publishes the progress that is stored, which another process may be making.
    async fn observe(&self, session: &Session) -> Result<(), Failure>;

    /// Follows the log until the session is told to stop. It may be dropped at any point.
    async fn run(&self, session: &Session) -> Result<(), Failure>;
}

/// The delay after the `attempt`th failure: doubling, bounded, and spread so that retries part ways.
pub(crate) fn back_off(attempt: u32, first: Duration, longest: Duration) -> Duration {
    let delay = first.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1))).min(longest);
    delay - (delay / 4).mul_f64(fastrand::f64())
}

pub(super) struct Runner {
    pub work: Arc<dyn Work>,
    pub session: Session,
    /// Set, or closed, when the application wants the consumer to end.
    pub shutdown: watch::Receiver<bool>,
    /// Rung by whoever waits, so that it need not sit out a tick.
    pub nudge: Arc<Notify>,
    pub lease: Option<Lease>,
    /// How many times running the failure on show has happened.
    pub attempts: u32,
}

impl Runner {
    pub async fn run(mut self) {
        while !self.is_shutting_down() {
            if let Err(failure) = self.step().await {
                self.respond_to(failure).await;
            }
        }
        self.release().await;
    }

    async fn step(&mut self) -> Result<(), Failure> {
        self.take_orders().await?;
        let scope = self.work.scope();
        if scope != self.session.scope {
            // Its sink was replaced, and processes that started since then take turns in this one.
            self.release().await;
            self.session.scope = scope;
        }
        let report = self.report();
        if self.session.orders.value.paused || report.gave_up {
            self.release().await;
        } else if let Some(lease) = &mut self.lease {
            if !lease.keep(report).await? {
                self.lease = None;
            }
        } else {
            let Session { store, scope, .. } = &self.session;
            self.lease = Lease::acquire(store, self.session.name(), scope, report).await?;
        }
        if self.lease.is_some() { self.work_under_lease().await } else { self.stand_by().await }
    }

    async fn take_orders(&mut self) -> Result<()> {
        let orders = Registration::load(&self.session.store, self.session.name()).await?;
        if orders.revision != self.report().orders {
            self.attempts = 0;
            self.session.publish(|progress| {
                let position = progress.report.position;
                progress.report = Report { position, orders: orders.revision, ..Report::default() };
                progress.is_current = false;
                progress.halted = None;
            });
        }
        self.session.orders = orders;
        Ok(())
    }

    async fn stand_by(&mut self) -> Result<(), Failure> {
        let session = &self.session;
        self.work.observe(session).await?;
        let report = self.report();
        let runs_elsewhere = report.gave_up
            && Lease::all(&session.store, session.name()).await?.iter().any(|lease| lease.is_held);
        let halted = match &report.failure {
            _ if session.orders.value.paused => Some("it is paused".to_owned()),
            Some(failure) if report.gave_up && !runs_elsewhere => {
                Some(format!("it has stopped: {failure}"))
            }
            _ => None,
        };
        session.publish(|progress| progress.halted = halted);
        settle(session, &report);
        tokio::select! {
            () = tick(&self.nudge) => {}
            () = shutting_down(&mut self.shutdown) => {}
        }
        Ok(())
    }

    async fn work_under_lease(&mut self) -> Result<(), Failure> {
        self.session.stop = watch::Sender::new(false);
        self.session.publish(|progress| progress.halted = None);
        let Self { work, session, shutdown, nudge, lease, .. } = self;
        let stop_in_time = async {
            shutting_down(shutdown).await;
            session.stop.send_replace(true);
            sleep(GRACE).await;
        };
        let outcome = tokio::select! {
            ended = AssertUnwindSafe(work.run(session)).catch_unwind() => {
                ended.unwrap_or_else(|payload| Err(Failure::stop(HandlerError::of_panic(payload))))
            }
            lost = supervise(session, lease, nudge) => lost.map_err(Failure::from),
            () = stop_in_time => Ok(()),
        };
        CrashWatch::acquit(session).await;
        // A failure that only concerned a rebuild does not outlive the session.
        session.publish(|progress| progress.report.gave_up = false);
        outcome
    }

    async fn respond_to(&mut self, failure: Failure) {
        let report = self.report();
        let is_repeat = report.failure.is_some_and(|last| last.event == failure.event);
        self.attempts = if is_repeat { self.attempts.saturating_add(1) } else { 1 };
        let gives_up = match failure.remedy {
            Remedy::BeginAgain | Remedy::KeepTrying => false,
            Remedy::TryAFewTimes => self.attempts >= HANDLER_ATTEMPTS,
            Remedy::Stop => true,
        };
        if report.gave_up {
            // It cannot even stand by, so nothing else will tell those who wait.
            let halted = Some(format!("it has stopped: {failure}"));
            self.session.publish(|progress| progress.halted = halted);
        } else if failure.remedy != Remedy::BeginAgain {
            let (consumer, attempt) = (self.session.name(), self.attempts);
            match gives_up {
                true => tracing::error!(consumer, %failure, "stopped"),
                false => tracing::warn!(consumer, %failure, attempt, "will try again"),
            }
            self.session.publish(|progress| {
                (progress.report.failure, progress.report.gave_up) = (Some(failure), gives_up);
            });
        }
        let delay = match (gives_up, report.gave_up) {
            (true, false) => return self.release().await,
            (_, true) => TICK,
            (false, false) => back_off(self.attempts, FIRST_DELAY, LONGEST_DELAY),
        };
        tokio::time::timeout(delay, shutting_down(&mut self.shutdown)).await.ok();
    }

    async fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release(self.report()).await;
        }
    }

    fn report(&self) -> Report {
        self.session.progress.borrow().report.clone()
    }

    fn is_shutting_down(&self) -> bool {
        *self.shutdown.borrow() || self.shutdown.has_changed().is_err()
    }
}

/// Keeps the lease, and tells the session to stop when its orders change. Ends if the lease is lost.
async fn supervise(session: &Session, held: &mut Option<Lease>, nudge: &Notify) -> Result<()> {
    while let Some(lease) = held {
        tick(nudge).await;
        let progress = session.progress.borrow().clone();
        if !lease.keep(progress.report.clone()).await? {
            *held = None;
        } else if progress.is_current {
            settle(session, &progress.report);
        }
        let orders = Registration::load(&session.store, session.name()).await?;
        if orders.revision != session.orders.revision {
            session.stop.send_replace(true);
        }
    }
    Ok(())
}

fn settle(session: &Session, report: &Report) {
    session.publish(|progress| {
        progress.settled = progress.is_current.then_some((report.orders, report.position));
    });
}

async fn tick(nudge: &Notify) {
    tokio::time::timeout(TICK, nudge.notified()).await.ok();
}

async fn shutting_down(shutdown: &mut watch::Receiver<bool>) {
    shutdown.wait_for(|wanted| *wanted).await.ok();
}
