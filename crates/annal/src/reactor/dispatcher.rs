//! A reactor's session: reads into the window, sends couriers out, and keeps the ledger.

use std::{sync::Arc, time::Duration};

use annal_core::{Batch, CellGuard, CellWrite, OwnedEvent, Read, Result};
use async_trait::async_trait;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use super::{
    Reactor,
    courier::{Courier, Outcome, Place, Recipient, Tries},
    fleet::Fleet,
    ledger::{Hold, Ledger, RESET_ADVICE},
    relay::Convoy,
    subscription::Subscription,
    window::{self, Window},
};
use crate::{
    ConsumerKind, Failure,
    consumer::{
        CrashWatch, Remedy, Session, Work,
        cells::{self, Kept},
    },
};

/// The least time between syncs of the ledger. A kill repeats what was handled within it.
const SAVE_INTERVAL: Duration = Duration::from_millis(50);
/// The same, when the reactor has only passed events that it does not read.
const QUIET_SAVE_INTERVAL: Duration = Duration::from_secs(1);
const REFILL_EVENTS: u64 = 256;

pub(super) struct Dispatch {
    pub reactor: Arc<Reactor>,
    pub recipient: Arc<dyn Recipient>,
}

async fn load_ledger(session: &Session) -> Result<Kept<Ledger>, Failure> {
    let ledger = Ledger::load(&session.store, session.name()).await?;
    if !session.store.log_holds(ledger.value.through).await? {
        session.publish(|progress| (progress.report.position, progress.is_current) = (0, false));
        return Err(Failure::stop(format!(
            "history changed: the log no longer holds the event that it had reached at position {}; {RESET_ADVICE}",
            ledger.value.through.position
        )));
    }
    Ok(ledger)
}

#[async_trait]
impl Work for Dispatch {
    fn scope(&self) -> String {
        String::new()
    }

    async fn observe(&self, session: &Session) -> Result<(), Failure> {
        let ledger = load_ledger(session).await?.value;
        session.publish(|progress| {
            progress.report.position = ledger.position;
            progress.is_current = ledger.orders == session.orders.revision;
        });
        Ok(())
    }

    async fn run(&self, session: &Session) -> Result<(), Failure> {
        let Kept { revision, value: ledger, .. } = load_ledger(session).await?;
        let holds = Hold::all(&session.store, session.name()).await?;
        let holds = holds.into_iter().map(|hold| hold.value);
        let window = Window::new(&ledger, holds, self.reactor.is_ordered);
        // The recipients of groups and relays are elsewhere, and hold their events for as long as they like.
        let crashes = match self.reactor.kind {
            ConsumerKind::Group | ConsumerKind::Relay => CrashWatch::default(),
            _ => CrashWatch::begin(session, "events", window.position()).await?,
        };
        let courier = Arc::new(Courier {
            session: session.clone(),
            reactor: self.reactor.clone(),
            recipient: self.recipient.clone(),
            crashes,
        });
        let (after, history) = (window.read_after(), window.through);
        let subscription = Subscription::open(session, &self.reactor.query).await?;
        let mut dispatcher = Dispatcher {
            session,
            courier,
            read: Read { after, history, ..Read::new(subscription.query()) },
            subscription,
            window,
            deliveries: JoinSet::new(),
            fleet: Fleet::default(),
            ledger_revision: revision,
            saved_at: Instant::now(),
            saved_through: 0,
            has_unsaved_work: false,
            failure: None,
        };
        dispatcher.save().await?;
        session.recovered(|_| false);
        dispatcher.run().await
    }
}

/// The lanes of a delivery, each with how it went.
type Attempt = (Vec<(String, Outcome)>, Box<dyn Place>);

struct Dispatcher<'a> {
    session: &'a Session,
    courier: Arc<Courier>,
    subscription: Subscription<'a>,
    read: Read,
    window: Window,
    deliveries: JoinSet<Attempt>,
    /// A relay's first attempts. Its retries are among the deliveries.
    fleet: Fleet,
    ledger_revision: u64,
    saved_at: Instant,
    saved_through: u64,
    has_unsaved_work: bool,
    /// What the session ends with, once the deliveries under way have finished.
    failure: Option<Failure>,
}

impl Dispatcher<'_> {
    async fn run(mut self) -> Result<(), Failure> {
        let session = self.session;
        while !(session.is_stopping() && self.deliveries.is_empty() && self.fleet.is_idle()) {
            let goes_on = !session.is_stopping();
            if goes_on {
                if let Err(failure) = self.refill().await {
                    self.fail(failure);
                }
                self.send_couriers();
            }
            let mut save_due = self.save_due();
            if save_due.take_if(|due| *due <= Instant::now()).is_some() {
                self.save().await?;
            }
            self.publish();
            let has_room = goes_on && !self.window.is_full();
            tokio::select! {
                Some(finished) = self.deliveries.join_next() => {
                    self.settle(finished);
                    while let Some(finished) = self.deliveries.try_join_next() {
                        self.settle(finished);
                    }
                }
                due = self.fleet.until_due(), if !self.fleet.is_idle() => {
                    due.unwrap_or_else(|error| self.fail(Failure::stop(error)));
                }
                woken = session.store.backend().wait(self.read.after), if has_room => {
                    if let Err(failure) = async { woken?; self.read_page().await }.await {
                        self.fail(failure);
                    }
                }
                () = sleep_until(save_due.unwrap_or(self.saved_at)), if save_due.is_some() => {}
                () = session.stopping(), if goes_on => {}
                else => {}
            }
            self.note_all(self.fleet.collect());
        }
        self.save().await?;
        self.publish();
        self.failure.map_or(Ok(()), Err)
    }

    async fn read_page(&mut self) -> Result<(), Failure> {
        let page = self.subscription.read(&self.read).await?;
        self.read.advance(&page);
        let events = OwnedEvent::each_of(&page.events);
        let wanted = events.filter(|event| self.courier.recipient.wants(event.get()));
        self.window.admit(wanted, page.through);
        Ok(())
    }

    /// Reads the events that waited behind one that failed.
    async fn refill(&mut self) -> Result<(), Failure> {
        while let Some((hold, after)) = self.window.take_starved() {
            let mut events = Batch::default();
            if let Some(mut read) = hold.read(&self.read.query, after, self.window.through) {
                // A page of nothing but skipped events is not the lane's end.
                while events.is_empty() && read.after + 1 < read.before {
                    read.limit = REFILL_EVENTS;
                    let page = self.subscription.read(&read).await?;
                    read.advance(&page);
                    let wanted =
                        page.events.iter().filter(|event| self.courier.recipient.wants(*event));
                    events = wanted.collect();
                }
            }
            self.window.refill(hold.lane, events.iter());
            self.has_unsaved_work = true;
        }
        Ok(())
    }

    fn send_couriers(&mut self) {
        if let Some(pace) = self.courier.reactor.pace {
            return self.fleet.send(&self.courier, &mut self.window, pace);
        }
        let ready: Vec<_> = self.window.take_ready(self.courier.reactor.batch_events).collect();
        for (events, lane) in ready {
            self.send(lane, events, Tries::FIRST, Duration::ZERO);
        }
    }

    fn send(&mut self, lane: String, events: Vec<OwnedEvent>, tries: Tries, delay: Duration) {
        let (courier, Some(first)) = (self.courier.clone(), events.first().cloned()) else {
            return;
        };
        // Here and not in the task, so that a group's workers find events in the log's order.
        let place = delay.is_zero().then(|| courier.recipient.line_up(&first));
        let delivery = async move {
            let mut place = match place {
                Some(place) => place,
                None => {
                    courier.session.rest(delay).await;
                    courier.recipient.line_up(&first)
                }
            };
            let outcomes = match courier.reactor.pace {
                Some(_) => {
                    let convoy = Convoy { lanes: vec![(lane, events.len())], events };
                    courier.carry(&mut *place, convoy, tries).await
                }
                None => vec![(lane, courier.deliver(&mut *place, events, tries).await)],
            };
            (outcomes, place)
        };
        self.deliveries.spawn(delivery.in_current_span());
    }

    fn settle(&mut self, finished: Result<Attempt, JoinError>) {
        match finished {
            Ok((outcomes, _place)) => self.note_all(outcomes),
            Err(error) => self.fail(Failure::stop(error)),
        }
    }

    fn note_all(&mut self, outcomes: Vec<(String, Outcome)>) {
        outcomes.into_iter().for_each(|(lane, outcome)| self.note(lane, outcome));
    }

    fn note(&mut self, lane: String, outcome: Outcome) {
        self.has_unsaved_work = true;
        match outcome {
            Outcome::Handled(count) => self.window.handled(lane, count),
            Outcome::Retry { first, tries, delay } => {
                self.window.set_back(&lane, first.get());
                self.send(lane, vec![first], tries, delay);
            }
            Outcome::Park(parked) => {
                if !self.window.park(&lane, parked.clone()) {
                    let (limit, cause) = (window::HOLDS, parked.cause);
                    let cause = format!("{cause} (not parked, because {limit} events already are)");
                    self.fail(Failure {
                        event: Some(parked.event),
                        cause,
                        remedy: Remedy::KeepTrying,
                    });
                }
            }
            Outcome::Left => {}
            Outcome::Failed(failure) => self.fail(failure),
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        self.session.stop.send_replace(true);
    }

    fn save_due(&self) -> Option<Instant> {
        if self.has_unsaved_work {
            let is_wary = self.courier.crashes.is_wary();
            return Some(self.saved_at + if is_wary { Duration::ZERO } else { SAVE_INTERVAL });
        }
        let has_moved = self.window.through.position != self.saved_through;
        has_moved.then(|| self.saved_at + QUIET_SAVE_INTERVAL)
    }

    async fn save(&mut self) -> Result<()> {
        let name = self.session.name();
        let ledger = self.window.ledger(self.session.orders.revision);
        let mut writes = vec![ledger.write(name, CellGuard::Revision(self.ledger_revision))?];
        for (hold, lane) in self.window.take_changed_holds() {
            let key = cells::key::<Hold>(name, &lane);
            writes.push(match hold {
                Some(hold) => cells::set(&key, hold, CellGuard::Any)?,
                None => CellWrite::delete(key, CellGuard::Any),
            });
        }
        self.ledger_revision = cells::write::<Ledger>(&self.session.store, writes).await?;
        (self.saved_at, self.saved_through) = (Instant::now(), ledger.through.position);
        self.has_unsaved_work = false;
        Ok(())
    }

    /// Whoever waited may exit at once, so work is announced only when it is on disk.
    fn publish(&self) {
        if !self.has_unsaved_work {
            let position = self.window.position();
            self.session.publish(|progress| {
                (progress.report.position, progress.is_current) = (position, true);
            });
        }
    }
}
