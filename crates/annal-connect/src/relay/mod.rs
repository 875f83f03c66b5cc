//! Publishing: which events leave the store, and in what shape.

mod destination;
mod shape;

use std::{sync::Arc, time::Duration};

use annal::{Consumer, Delivery, DomainEvent, Error, Event, Query, Reactor, Result, Start, Store};

pub(crate) use self::destination::{Outgoing, Transport, refuse};
use self::shape::Shape;
pub use self::{destination::Destination, shape::Message};

type Filter = Arc<dyn Fn(Event<'_>) -> bool + Send + Sync>;

/// Publishes the events that match a query as CloudEvents: each at least once, and in order within
/// its stream. Unless told otherwise it sends their data, less personal fields.
#[must_use = "nothing runs until it is started"]
pub struct Relay {
    reactor: Reactor,
    shape: Shape,
    filters: Vec<Filter>,
    concurrency: Option<usize>,
}

impl Relay {
    /// A relay of the events that match `query`. `start` counts only the first time that this name
    /// is started on a store.
    pub fn new(name: &str, query: impl Into<Query>, start: Start) -> Self {
        let reactor = Reactor::new(name, query, start);
        Self { reactor, shape: Shape::new(name), filters: Vec::new(), concurrency: None }
    }

    /// Passes over the events for which `is_wanted` is false. This is for what a query cannot say,
    /// such as a time, and must give the same answer in every process.
    pub fn filter(mut self, is_wanted: impl Fn(Event<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Arc::new(is_wanted));
        self
    }

    /// Sends no data: only each event's type, id, stream, version and times.
    pub fn notification(mut self) -> Self {
        self.shape.has_data = false;
        self
    }

    /// Lets the personal field with this JSON pointer leave.
    pub fn personal(mut self, pointer: impl Into<String>) -> Self {
        self.shape.released.push(pointer.into());
        self
    }

    /// Lets tags and metadata leave.
    pub fn metadata(mut self) -> Self {
        self.shape.has_metadata = true;
        self
    }

    /// Sends what `translate` makes of each event, and nothing for `None`. To it, the personal
    /// fields that may not leave read as forgotten.
    pub fn translate<E: DomainEvent>(
        mut self,
        translate: impl Fn(E, Event<'_>) -> Option<Message> + Send + Sync + 'static,
    ) -> Self {
        let (reactor, query) = self.reactor.reading::<E>();
        self.shape.translate = Some(Box::new(move |stored| {
            Ok(query.decode(stored)?.filter_map(|event| translate(event, stored)).collect())
        }));
        Self { reactor, ..self }
    }

    /// How many requests or batches are under way at once, in place of 16 for a webhook and 8 for
    /// a broker.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: Some(concurrency), ..self }
    }

    /// How many times a refused event is tried before it is parked, in place of 10.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { reactor: self.reactor.attempts(attempts), ..self }
    }

    /// The delay before a refused event is tried again, which doubles from `first` to `longest`,
    /// in place of 0.2 to 30 s.
    pub fn back_off(self, first: Duration, longest: Duration) -> Self {
        Self { reactor: self.reactor.back_off(first, longest), ..self }
    }

    /// Starts it, whether or not the destination can be reached yet. Where it begins is on disk
    /// when this returns.
    pub async fn start(self, store: &Store, destination: Destination) -> Result<Consumer> {
        let Self { reactor, shape, filters, concurrency } = self;
        let is_pointer = |text: &&String| text.is_empty() || text.starts_with('/');
        if let Some(text) = shape.released.iter().find(|text| !is_pointer(text)) {
            let message = format!("{text:?} is not a JSON pointer, which begins with '/'");
            return Err(Error::invalid("personal", message));
        }
        let (shape, Destination { transport, timeout }) = (Arc::new(shape), destination);
        let (pace, usual_concurrency) = transport.pace();
        let send = move |mut batch: Vec<Delivery>| {
            let places = (!filters.is_empty()).then(|| keep_wanted(&mut batch, &filters));
            let (shape, transport) = (shape.clone(), transport.clone());
            async move {
                let (messages, mut refusals) = shape.messages(&batch);
                if !messages.is_empty() {
                    refusals.extend(transport.send(messages, timeout).await?);
                }
                for (place, _) in &mut refusals {
                    *place =
                        places.as_ref().and_then(|all| all.get(*place)).map_or(*place, |it| *it);
                }
                Ok(refusals)
            }
        };
        // A transport keeps to its time-out for each step, since it must then let go of its connection.
        let reactor = reactor.timeout(timeout.saturating_mul(4));
        reactor
            .concurrency(concurrency.unwrap_or(usual_concurrency))
            .start_relay(store, pace, send)
            .await
    }
}

/// Keeps the events that pass every filter, and gives the places that they had.
fn keep_wanted(batch: &mut Vec<Delivery>, filters: &[Filter]) -> Vec<usize> {
    let is_wanted = |(_, it): &(usize, Delivery)| filters.iter().all(|passes| passes(it.event()));
    let places;
    (places, *batch) = std::mem::take(batch).into_iter().enumerate().filter(is_wanted).unzip();
    places
}
