//! What a reactor has done. Unlike a read model, this cannot be worked out again from the log.

use annal_core::{
    CellGuard, CellWrite, Checkpoint, Durability, Error, Problem, Query, Read, Result,
};
use serde::{Deserialize, Serialize};

use crate::{
    FailedEvent, Store,
    consumer::cells::{self, Kept, Record},
};

/// Where a reactor begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// After the events that the log holds now.
    Now,
    /// At the log's first event.
    Beginning,
    /// After this position.
    After(u64),
}

impl Start {
    pub(crate) async fn resolve(self, store: &Store) -> Result<Checkpoint> {
        let after = match self {
            Self::Now => return store.head().await,
            Self::Beginning => return Ok(Checkpoint::START),
            Self::After(position) => position,
        };
        let read = Read { after, before: after.saturating_add(1), ..Read::new(Query::all()) };
        let reached = store.backend().read(&read).await?.through;
        if reached.position < after {
            let message = format!("{after} is past the log's end at {}", reached.position);
            return Err(Error::problem(Problem::NotFound, "start", message));
        }
        Ok(reached)
    }
}

/// Every event up to `through` is handled, but for those that are pending or behind a [`Hold`].
/// Its cell's revision is the fencing token: each session begins by writing it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub through: Checkpoint,
    pub pending: Vec<u64>,
    /// The position below which nothing is waiting to be handled.
    pub position: u64,
    /// The revision of the orders under which it was written.
    pub orders: u64,
}

impl Record for Ledger {
    const TABLE: &str = "checkpoint";
    const DURABILITY: Durability = Durability::Durable;
}

impl Ledger {
    pub fn at(through: Checkpoint) -> Self {
        Self { through, pending: Vec::new(), position: through.position, orders: 0 }
    }

    pub async fn find(store: &Store, name: &str) -> Result<Option<Kept<Self>>> {
        cells::get(store, &cells::key::<Self>(name, "")).await
    }

    pub async fn load(store: &Store, name: &str) -> Result<Kept<Self>> {
        Self::find(store, name).await?.ok_or_else(|| {
            Error::corrupt(format!("the checkpoint of {name:?} is missing; {RESET_ADVICE}"))
        })
    }

    pub fn write(&self, name: &str, guard: CellGuard) -> Result<CellWrite> {
        cells::set(&cells::key::<Self>(name, ""), self, guard)
    }
}

pub(super) const RESET_ADVICE: &str = "say where it is to go on with `annal consumers reset`";

/// An event that a reactor has set aside. Later events of its stream wait behind it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parked {
    /// The event.
    pub event: FailedEvent,
    /// Why its last attempt failed.
    pub cause: String,
    /// How many times it was tried.
    pub attempts: u32,
}

/// Keeps a lane's events from being handled. They are read again from the log when it resumes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub lane: String,
    pub parked: Parked,
    /// Whether the lane is the event's stream, or the event alone.
    pub is_whole_stream: bool,
    /// The lane is handled up to here. With `None`, it is parked and waits for an operator.
    pub resume_after: Option<u64>,
}

impl Record for Hold {
    const TABLE: &str = "parked";
    const DURABILITY: Durability = Durability::Durable;
}

impl Hold {
    pub async fn all(store: &Store, name: &str) -> Result<Vec<Kept<Self>>> {
        cells::list(store, &cells::key::<Self>(name, "")).await
    }

    /// The read of the lane's events that follow `after`, if `query` can match any.
    pub fn read(&self, query: &Query, after: u64, through: Checkpoint) -> Option<Read> {
        let FailedEvent { stream, position, .. } = &self.parked.event;
        let query = Query { items: query.items_within(stream).collect(), system: query.system };
        let before = 1 + if self.is_whole_stream { through.position } else { *position };
        (!query.items.is_empty()).then(|| Read {
            after,
            before,
            history: through,
            ..Read::new(query)
        })
    }
}
