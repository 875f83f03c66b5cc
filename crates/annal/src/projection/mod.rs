//! Read models: folds of the log that commit their checkpoint with their rows.

mod check;
mod generations;
mod inspect;
mod keyed;
mod lane;
mod leftovers;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod row;
pub(crate) mod sqlite;
mod trace;
mod view;

use std::sync::Arc;

use annal_core::{
    Batch, Checkpoint, Error, Event, Query, Result,
    sink::{Claim, Sink},
};
use async_trait::async_trait;

pub use self::{
    check::{CheckReport, Difference},
    row::KeyedView,
    sqlite::{SqliteSink, SqliteView},
    view::{View, Watch},
};
use self::{
    generations::Generations,
    trace::{Erased, Traces},
};
use crate::{
    Consumer, ConsumerKind, DomainEvent, Failure, Reader, Store,
    consumer::Registration,
    schema::{TypedQuery, is_in_use, notices::InUse},
};

const NAME_BYTES: usize = 48;

/// What a projection is, apart from how it changes its rows.
#[derive(Clone, Debug)]
pub struct Projection {
    name: String,
    query: Query,
    version: Option<u32>,
    /// Whatever else calls for a rebuild when it changes.
    shape: String,
    is_in_use: InUse,
}

/// How a projection changes one kind of database. Implement it to give hand-written projections a
/// new home; a keyed view needs only a [`RowSink`](crate::sink::RowSink).
#[async_trait]
pub trait Projector: Send + Sync + 'static {
    /// Where the generations are.
    fn sink(&self) -> &dyn Sink;

    /// Makes ready to fold the events that follow the claim's checkpoint.
    async fn open(&self, claim: &Claim) -> Result<Box<dyn Fold>>;

    /// What lets a keyed view outlast an erasure without a rebuild.
    #[doc(hidden)]
    fn traces(&self) -> Option<&Traces> {
        None
    }
}

/// Changes on their way into one generation. Dropping it abandons those not yet committed, and it
/// is not used again after an error.
#[async_trait]
pub trait Fold: Send {
    /// Folds events, with the application's code inside [`Failure::guard`]. Queries see no change.
    async fn apply(&mut self, claim: &Claim, events: &Batch) -> Result<(), Failure>;

    /// Whether it holds so much that it should commit before it takes more.
    fn is_full(&self) -> bool;

    /// Stores the changes together with `checkpoint`, if the claim still holds.
    async fn commit(&mut self, claim: &Claim, checkpoint: Checkpoint) -> Result<()>;

    /// Folds anew the rows that erased data went into. Only a generation with a trace is asked.
    #[doc(hidden)]
    async fn refold(&mut self, claim: &Claim, _: Erased<'_>) -> Result<(), Failure> {
        Err(lane::fenced(&claim.projection))
    }
}

impl Projection {
    /// A projection of the events that match `query`. Its name is up to 48 small letters, digits,
    /// `_` and `-`, so that every database can name something after it.
    pub fn new(name: impl Into<String>, query: impl Into<Query>) -> Self {
        let (name, query) = (name.into(), query.into());
        Self { name, query, version: None, shape: String::new(), is_in_use: |_| true }
    }

    /// Keeps the rows across builds of the program, until `version` or the query changes. Without
    /// it, each new build rebuilds them, so that a changed fold can never meet old rows.
    #[must_use]
    pub fn version(mut self, version: u32) -> Self {
        self.version = Some(version);
        self
    }

    /// For a projector that handles events as `E`: the projection, which now also reads their
    /// former names, and the query that decodes them.
    pub fn reading<E: DomainEvent>(mut self) -> (Self, TypedQuery<E>) {
        let typed = TypedQuery::new(self.query);
        self.query = typed.stored().clone();
        self.is_in_use = is_in_use::<E>;
        (self, typed)
    }

    /// Runs it with a projector of the caller's own.
    pub async fn start(self, store: &Store, projector: Arc<dyn Projector>) -> Result<Consumer> {
        self.start_as(ConsumerKind::Projection, store, projector).await
    }

    async fn start_as(
        &self,
        kind: ConsumerKind,
        store: &Store,
        projector: Arc<dyn Projector>,
    ) -> Result<Consumer> {
        check_name(&self.name)?;
        Registration::register(store, &self.name, kind, &self.query, "", Vec::new()).await?;
        let work = Generations::new(self.clone(), kind, projector).await?;
        Consumer::spawn(store, &self.name, Arc::new(work)).await
    }
}

fn check_name(name: &str) -> Result<()> {
    let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    if (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(plain) {
        return Ok(());
    }
    let message = format!("{name:?} must be 1 to {NAME_BYTES} small letters, digits, '_' and '-'");
    Err(Error::invalid("name", message))
}

/// Runs `work` on a thread that may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|ended| match ended.try_into_panic() {
        // Only the application's own code can panic, and that belongs to its caller.
        Ok(payload) => std::panic::resume_unwind(payload),
        Err(cancelled) => Error::unavailable(cancelled),
    })
}

impl Reader {
    /// Folds the events into an answer on demand, and stores nothing.
    pub async fn fold<S, E: DomainEvent>(
        mut self,
        mut state: S,
        mut apply: impl FnMut(&mut S, E, Event<'_>),
    ) -> Result<S> {
        let (query, (after, before)) = (self.reading::<E>(), self.range());
        while let Some(batch) = self.next().await? {
            for stored in batch.iter() {
                query.decode(stored)?.for_each(|event| apply(&mut state, event, stored));
            }
        }
        self.refuse_missed::<E>(after, before).await?;
        Ok(state)
    }
}
