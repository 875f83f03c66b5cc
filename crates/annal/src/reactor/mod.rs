//! Side effects: each event at least once, in order within a stream, and never replayed unasked.

mod courier;
mod delivery;
mod dispatcher;
mod fleet;
mod group;
pub(crate) mod ledger;
mod relay;
pub(crate) mod relocate;
mod subscription;
mod window;

use std::{sync::Arc, time::Duration};

use annal_core::{CellGuard, Error, Problem, Query, Result, limits};
use futures_util::TryFutureExt;

use self::{
    courier::{Handler, Recipient},
    dispatcher::Dispatch,
    ledger::Ledger,
};
pub use self::{
    delivery::Delivery,
    group::{Group, Job, Offer},
    ledger::{Parked, Start},
    relay::{Pace, Refusals},
};
use crate::{
    Consumer, ConsumerKind, DomainEvent, HandlerError, Store,
    consumer::Registration,
    schema::{Renames, TypedQuery},
};

/// A named subscription whose handler acts on the world.
///
/// ```
/// # #[tokio::main] async fn main() -> annal::Result<()> {
/// # use annal::{Delivery, Event, Query, Reactor, Start, Store};
/// # #[derive(Event, serde::Serialize, serde::Deserialize)] struct Paid { email: String }
/// # let store = Store::open("memory:").await?;
/// let mailer = Reactor::new("receipts", Query::types(["Paid"]), Start::Now)
///     .start(&store, async |paid: Paid, delivery: Delivery| {
///         println!("mail {} to {}", delivery.key(), paid.email);
///         Ok(())
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until it is started"]
pub struct Reactor {
    pub(crate) kind: ConsumerKind,
    name: String,
    query: Query,
    renames: Renames,
    /// The crate that its handler is in.
    program: Option<&'static str>,
    start: Start,
    concurrency: usize,
    attempts: u32,
    first_delay: Duration,
    longest_delay: Duration,
    timeout: Duration,
    is_ordered: bool,
    batch_events: usize,
    /// Only a relay has one.
    pace: Option<Pace>,
}

impl Reactor {
    /// A reactor to the events that match `query`. `start` counts only the first time that a
    /// reactor of this name is started on a store; after that it goes on where it left off.
    pub fn new(name: impl Into<String>, query: impl Into<Query>, start: Start) -> Self {
        Self {
            kind: ConsumerKind::Reactor,
            name: name.into(),
            query: query.into(),
            renames: Renames::default(),
            program: None,
            start,
            concurrency: 16,
            attempts: 10,
            first_delay: Duration::from_millis(200),
            longest_delay: Duration::from_secs(30),
            timeout: Duration::from_secs(60),
            is_ordered: true,
            batch_events: 1,
            pace: None,
        }
    }

    /// How many streams' events are handled at once, in place of 16.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// How many times an event is tried before it is parked, in place of 10.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// The delay before a retry, which doubles from `first` to `longest`, in place of 0.2 to 30 s.
    pub fn back_off(self, first: Duration, longest: Duration) -> Self {
        Self { first_delay: first, longest_delay: longest, ..self }
    }

    /// How long an attempt may take before it counts as failed, in place of a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Gives up the order within a stream: its events are handled side by side, and a parked one
    /// holds back no other.
    pub fn unordered(self) -> Self {
        Self { is_ordered: false, ..self }
    }

    /// Starts it. Where it begins is on disk when this returns, so await it before the
    /// application takes commands.
    pub async fn start<E, F>(
        self,
        store: &Store,
        handler: impl Fn(E, Delivery) -> F + Send + Sync + 'static,
    ) -> Result<Consumer>
    where
        E: DomainEvent,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let query = crate::personal::told_if_expecting::<E>(self.query);
        let (reactor, query) = Self { query, ..self }.handled_by(&handler).reading::<E>();
        let handler = Arc::new(handler);
        let decoding = move |deliveries: Vec<Delivery>| {
            let (handler, query) = (handler.clone(), query.clone());
            async move {
                for delivery in deliveries {
                    let events = query.decode(delivery.event())?;
                    for (part, event) in events.enumerate() {
                        handler(event, delivery.part(part)).await?;
                    }
                }
                Ok(())
            }
        };
        reactor.start_untyped(store, 1, decoding).await
    }

    /// Makes it read `E`'s former names too. The handler decodes with the query that this gives.
    pub fn reading<E: DomainEvent>(self) -> (Self, Arc<TypedQuery<E>>) {
        let query = TypedQuery::new(self.query);
        (Self { query: query.stored().clone(), renames: query.renames(), ..self }, Arc::new(query))
    }

    /// Starts it with a handler that takes stored events, up to `batch_events` of one stream at a
    /// time. When a batch fails, its first event is tried alone.
    pub async fn start_untyped<F>(
        self,
        store: &Store,
        batch_events: usize,
        handler: impl Fn(Vec<Delivery>) -> F + Send + Sync + 'static,
    ) -> Result<Consumer>
    where
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let reactor = Self { batch_events, ..self }.handled_by(&handler);
        let handler = move |deliveries| handler(deliveries).map_ok(|()| Vec::new());
        let recipient = Handler::new(reactor.concurrency.min(window::EVENTS), handler);
        reactor.launch(store, Arc::new(recipient)).await
    }

    /// Notes where the application's handler is from, before it is wrapped in one of Annal's.
    pub(crate) fn handled_by<H>(self, _: &H) -> Self {
        let path = std::any::type_name::<H>().split("::").next().unwrap_or_default();
        let program = path.rsplit(['<', '&', ' ']).next();
        Self { program: self.program.or(program), ..self }
    }

    async fn launch(self, store: &Store, recipient: Arc<dyn Recipient>) -> Result<Consumer> {
        let counts = [
            ("concurrency", self.concurrency),
            ("attempts", self.attempts as usize),
            ("batch_events", self.batch_events),
        ];
        if let Some((field, _)) = counts.into_iter().find(|(_, count)| *count == 0) {
            return Err(Error::invalid(field, "must be at least 1"));
        }
        limits::check("batch_events", self.batch_events, window::EVENTS, "events")?;
        let name = self.name.clone();
        let _starting = store.roster().starting.lock().await;
        if store.roster().runs(&name) {
            let message = format!("{name:?} already names a consumer that this process runs");
            return Err(Error::problem(Problem::Reused, "name", message));
        }
        let first = Ledger::at(self.start.resolve(store).await?).write(&name, CellGuard::Absent)?;
        let program = self.program.unwrap_or_default();
        Registration::register(store, &name, self.kind, &self.query, program, vec![first]).await?;
        self.renames.record(store, &name).await?;
        // A ledger that has gone missing must stop the application, before it takes commands.
        Ledger::load(store, &name).await?;
        Consumer::spawn(store, &name, Arc::new(Dispatch { reactor: Arc::new(self), recipient }))
            .await
    }
}
