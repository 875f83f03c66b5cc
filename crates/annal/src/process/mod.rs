//! Process managers: an aggregate that is driven by other streams' events and by the clock.
//!
//! A process is one reactor, which supplies its lease, checkpoint, retries and parking. It reads
//! inputs and passed deadlines, which become decisions (`inputs`), and the process's own events,
//! which become steps (`step`). The reactor may repeat any of them, and each instance's cursor
//! (`instance`) makes them count once.

mod bookmark;
pub(crate) mod deadlines;
mod inputs;
mod instance;
mod step;

use std::{marker::PhantomData, sync::Arc, time::Duration};

use annal_core::{Query, Result, Timestamp};

pub use self::step::Step;
use self::{deadlines::Deadlines, instance::Instance};
use crate::{
    Aggregate, Consumer, ConsumerKind, Delivery, DomainEvent, HandlerError, Reactor, Start, Store,
    command::check_category,
};

/// The decisions of a long-running process. Each instance is an aggregate, and each of its events
/// may call for a [`Step`]. Run it with a [`ProcessManager`].
///
/// Like any decision, these may run more than once, so they must have no side effects.
pub trait Process: Aggregate {
    /// The other streams' events that it follows.
    type Input: DomainEvent;

    /// What a step can report back, or `()`.
    type Outcome: Send + 'static;

    /// What each instance is about. With `"order"`, instance `7` gets the inputs that are in the
    /// stream `order-7` or carry the tag `order:7`, in the order of the log.
    const ABOUT: &str;

    /// Which events are inputs. By default, all those of [`Self::Input`]'s types. One that belongs
    /// to no instance is parked.
    fn query() -> impl Into<Query> {
        Query::types(Self::Input::type_names())
    }

    /// Decides what follows from an input that occurred at `time`.
    fn on_input(&self, input: &Self::Input, time: Timestamp) -> Vec<Self::Event>;

    /// Decides what follows from a step's outcome. Inputs may have come since the step began.
    fn on_outcome(&self, _outcome: &Self::Outcome) -> Vec<Self::Event> {
        Vec::new()
    }

    /// When it is next to be woken, if at all. An instance with several deadlines gives the first.
    fn deadline(&self) -> Option<Timestamp> {
        None
    }

    /// Decides what follows from [`Self::deadline`] having passed, once for each time that it gives.
    fn on_deadline(&self, _deadline: Timestamp) -> Vec<Self::Event> {
        Vec::new()
    }
}

/// Runs the instances of a [`Process`] as a named consumer.
#[must_use = "nothing runs until it is started"]
pub struct ProcessManager<P> {
    name: String,
    reactor: Reactor,
    process: PhantomData<fn() -> P>,
}

impl<P: Process> ProcessManager<P> {
    /// `start` counts only the first time that a process of this name is started on a store; after
    /// that it goes on where it left off.
    pub fn new(name: impl Into<String>, start: Start) -> Self {
        let (name, own) = (name.into(), Query::category(P::CATEGORY));
        let query = P::query().into().or(own).or(Query::category(instance::due_category::<P>()));
        let (mut reactor, _) = Reactor::new(&name, query, start).reading::<P::Input>();
        reactor.kind = ConsumerKind::Process;
        Self { name, reactor, process: PhantomData }
    }

    /// As [`Reactor::concurrency`].
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { reactor: self.reactor.concurrency(concurrency), ..self }
    }

    /// As [`Reactor::attempts`].
    pub fn attempts(self, attempts: u32) -> Self {
        Self { reactor: self.reactor.attempts(attempts), ..self }
    }

    /// As [`Reactor::back_off`].
    pub fn back_off(self, first: Duration, longest: Duration) -> Self {
        Self { reactor: self.reactor.back_off(first, longest), ..self }
    }

    /// As [`Reactor::timeout`].
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { reactor: self.reactor.timeout(timeout), ..self }
    }

    /// Starts it. `act` gets each of an instance's own events in turn, does what that calls for,
    /// and may give an outcome for [`Process::on_outcome`].
    ///
    /// Where it begins is on disk when this returns, so await it before the application takes
    /// commands.
    pub async fn start<F>(
        self,
        store: &Store,
        act: impl Fn(P::Event, Step<P>) -> F + Send + Sync + 'static,
    ) -> Result<Consumer>
    where
        F: Future<Output = Result<Option<P::Outcome>, HandlerError>> + Send + 'static,
    {
        check_category("CATEGORY", P::CATEGORY)?;
        check_category("ABOUT", P::ABOUT)?;
        Instance::<P>::query("any").check()?;
        let deadlines = Deadlines::new(store);
        let host = Arc::new(Host { store: store.clone(), name: self.name, deadlines });
        let reactor = self.reactor.handled_by(&act);
        let act = Arc::new(act);
        let handler = move |deliveries: Vec<Delivery>| {
            let (host, act) = (host.clone(), act.clone());
            async move {
                for delivery in deliveries {
                    match instance::id_in(P::CATEGORY, delivery.event().stream()) {
                        Some(id) => step::run(&Instance::new(&host, id), &delivery, &*act).await?,
                        None => inputs::deliver::<P>(&host, delivery.event()).await?,
                    }
                }
                Ok(())
            }
        };
        let consumer = reactor.start_untyped(store, 1, handler).await?;
        deadlines::watch(store, &consumer);
        Ok(consumer)
    }
}

/// What the instances of one running process share.
struct Host {
    store: Store,
    name: String,
    deadlines: Deadlines,
}
