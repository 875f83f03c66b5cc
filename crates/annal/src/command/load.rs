//! Loading an aggregate, now or in the past.

use std::sync::Arc;

use annal_core::{Error, Problem, Result, Timestamp};
use futures_util::future::BoxFuture;

use super::{Aggregate, Target, state::AsOf};
use crate::Store;

/// A request for an aggregate's state. Its bounds combine. Awaiting it gives `None` if the stream
/// does not exist, or has no events within them.
#[must_use = "nothing is loaded until this is awaited"]
pub struct Load<A: Aggregate> {
    store: Store,
    target: Target<A>,
    as_of: AsOf,
    recorded_by: Option<Timestamp>,
}

/// An aggregate's state, and the last event that went into it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Loaded<A> {
    /// The state.
    pub state: Arc<A>,
    /// That event's version.
    pub version: u64,
}

impl<A: Aggregate> Load<A> {
    pub(super) fn new(store: Store, target: Target<A>) -> Self {
        Self { store, target, as_of: AsOf::NOW, recorded_by: None }
    }

    /// As it was at `version`. A stream that has not come that far is an error.
    pub fn at_version(mut self, version: u64) -> Self {
        self.as_of.version = version;
        self
    }

    /// As it was when the log ended at `position`.
    pub fn at_position(mut self, position: u64) -> Self {
        self.as_of.position = position;
        self
    }

    /// From what the store knew at `time`.
    pub fn recorded_by(mut self, time: Timestamp) -> Self {
        self.recorded_by = Some(time);
        self
    }

    /// From the events that had happened at `time`, whenever they were recorded, in log order.
    pub fn occurred_by(mut self, time: Timestamp) -> Self {
        self.as_of.occurred_by = Some(time);
        self
    }

    async fn run(self) -> Result<Option<Loaded<A>>> {
        let Self { store, target: Target(source), mut as_of, recorded_by } = self;
        source.check(&store)?;
        if let Some(time) = recorded_by {
            as_of.position = as_of.position.min(store.position_at(time).await?);
        }
        let folded = source.load(&store, as_of).await?;
        let (version, wanted) = (folded.version, as_of.version);
        let by_version_alone = as_of != AsOf::NOW && as_of == AsOf { version: wanted, ..AsOf::NOW };
        if by_version_alone && (1..wanted).contains(&version) {
            let message = format!("{:?} is only at version {version}, not {wanted}", source.name);
            return Err(Error::problem(Problem::NotFound, "version", message));
        }
        Ok((version > 0).then_some(Loaded { state: folded.state, version }))
    }
}

impl<A: Aggregate> IntoFuture for Load<A> {
    type Output = Result<Option<Loaded<A>>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
