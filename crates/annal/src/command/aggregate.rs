//! State that is a fold over events.

use std::cell::Cell;

use annal_core::{Clock, Error, Event, Result, SystemClock, Timestamp, Uuid, is_system};
use serde::{Serialize, de::DeserializeOwned};

use crate::DomainEvent;

/// What decisions need to know, folded from events. It starts as its `Default`.
///
/// `PartialEq` lets Annal check that a snapshot gives back the state that it was made from.
pub trait Aggregate:
    Default + Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// The events that it is folded from.
    type Event: DomainEvent;

    /// Its streams are named `CATEGORY-id`. It holds no `-`.
    const CATEGORY: &str;

    /// The number of events between snapshots, or 0 for no snapshots.
    const SNAPSHOT_EVERY: u64 = 300;

    /// Keeps snapshots from one build of the program to the next. Whoever sets this must change it
    /// with every change to the state's fields, to `apply`, or to how its events are read.
    const SNAPSHOT_VERSION: Option<u32> = None;

    /// Takes in what happened. It depends on nothing but the state and the event.
    fn apply(&mut self, event: &Self::Event);

    /// What Annal calls for each event. Override it to see the event's id and times as well.
    #[inline]
    fn apply_stamped(&mut self, event: &Self::Event, _stamp: &Stamp<'_>) {
        self.apply(event);
    }
}

/// Refuses a name that could not be the category of an application's streams.
#[inline]
pub(crate) fn check_category(field: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.contains('-') || is_system(name) {
        let rule = "must not be empty, hold a '-' or begin with '$'";
        return Err(Error::invalid(field, format!("{name:?} {rule}")));
    }
    Ok(())
}

/// What the store knows about an event beside its data.
pub struct Stamp<'a>(Origin<'a>);

enum Origin<'a> {
    Stored(Event<'a>),
    Unstored(&'a Unstored<'a>),
}

/// An event that is folded before the store has given it an id and a time.
pub(crate) struct Unstored<'a> {
    pub stream: &'a str,
    pub occurred_at: Option<Timestamp>,
    /// The stand-in for the store's time. The default is the system's.
    pub recorded_at: Option<Timestamp>,
    /// Set once a stand-in has been looked at, after which the state is not the one a replay gives.
    pub guessed: Cell<bool>,
}

impl<'a> Stamp<'a> {
    #[inline]
    pub(crate) fn stored(event: Event<'a>) -> Self {
        Self(Origin::Stored(event))
    }

    #[inline]
    pub(crate) fn unstored(event: &'a Unstored<'a>) -> Self {
        Self(Origin::Unstored(event))
    }

    /// The event's stream.
    pub fn stream(&self) -> &'a str {
        match self.0 {
            Origin::Stored(event) => event.stream(),
            Origin::Unstored(event) => event.stream,
        }
    }

    /// The event's id.
    pub fn id(&self) -> Uuid {
        match self.0 {
            Origin::Stored(event) => event.id(),
            Origin::Unstored(_) => annal_core::Mark::random().event_id(self.recorded_at(), 0),
        }
    }

    /// When the store accepted the event.
    pub fn recorded_at(&self) -> Timestamp {
        match self.0 {
            Origin::Stored(event) => event.recorded_at(),
            Origin::Unstored(event) => {
                event.guessed.set(true);
                event.recorded_at.unwrap_or_else(|| SystemClock.now())
            }
        }
    }

    /// When it happened in the business.
    pub fn occurred_at(&self) -> Timestamp {
        match self.0 {
            Origin::Stored(event) => event.occurred_at(),
            Origin::Unstored(event) => event.occurred_at.unwrap_or_else(|| self.recorded_at()),
        }
    }
}
