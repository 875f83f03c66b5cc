//! What a decision depends on, and how several such things make one.

use annal_core::{Checkpoint, Condition, Event, Result};

use super::run::{Draft, Lane};
use crate::Store;

/// What a decision reads and may write. Its events are stored only if none of it has changed.
///
/// | Boundary | The decision gets | and gives |
/// |---|---|---|
/// | [`Target<A>`](super::Target) | `Arc<A>` | `Vec<A::Event>` |
/// | [`Matching<A>`](super::Matching) | `Arc<A>` | `()` |
/// | A tuple of two to four boundaries | a tuple | a tuple |
/// | A `Vec` of boundaries | a `Vec` | a `Vec` of the same length |
///
/// These are the only implementations.
pub trait Boundary: Clone + Send + Sync + 'static {
    /// What the decision is given.
    type State: Send + Sync;
    /// What it gives back.
    type Events: Send;
    /// The version of each stream.
    type Version: Send;

    /// The state, with where in the log it stands.
    #[doc(hidden)]
    type Seen: Clone + Send + Sync;

    /// Shows each stream and query to `visit`.
    #[doc(hidden)]
    fn parts<'a>(&'a self, store: &Store, visit: &mut impl FnMut(Part<'a>)) -> Result<()>;

    /// The queue, which only a single stream has.
    #[doc(hidden)]
    fn lane(&self) -> Option<&Lane<Self>> {
        None
    }

    /// What was last seen in this process, which may be stale.
    #[doc(hidden)]
    fn cached(&self) -> Option<Self::Seen>;

    #[doc(hidden)]
    fn load(&self, store: &Store, position: u64)
    -> impl Future<Output = Result<Self::Seen>> + Send;

    #[doc(hidden)]
    fn remember(&self, store: &Store, seen: &Self::Seen);

    #[doc(hidden)]
    fn state(seen: &Self::Seen) -> Self::State;

    #[doc(hidden)]
    fn version(seen: &Self::Seen) -> Self::Version;

    /// Adds the conditions under which `seen` is the latest.
    #[doc(hidden)]
    fn guard(&self, seen: &Self::Seen, conditions: &mut Vec<Condition>);

    /// Adds `events` to `draft` and folds them, and leaves them as readers will see them.
    #[doc(hidden)]
    fn advance(
        &self,
        seen: &mut Self::Seen,
        events: &mut Self::Events,
        draft: &mut Draft<'_>,
    ) -> Result<()>;

    /// Says where the events that `advance` folded were stored.
    #[doc(hidden)]
    fn settle(seen: &mut Self::Seen, stored: Checkpoint);

    /// The typed form of a stored append.
    #[doc(hidden)]
    fn decode(&self, stored: &[Event<'_>]) -> Result<Self::Events>;
}

/// One stream or query of a boundary.
pub struct Part<'a> {
    pub stream: Option<&'a str>,
    pub gates: &'a [usize],
}

macro_rules! tuple {
    ($($member:ident $index:tt),*) => {
        impl<$($member: Boundary),*> Boundary for ($($member,)*) {
            type State = ($($member::State,)*);
            type Events = ($($member::Events,)*);
            type Version = ($($member::Version,)*);
            type Seen = ($($member::Seen,)*);

            fn parts<'a>(&'a self, store: &Store, visit: &mut impl FnMut(Part<'a>)) -> Result<()> {
                $(self.$index.parts(store, visit)?;)*
                Ok(())
            }

            fn cached(&self) -> Option<Self::Seen> {
                Some(($(self.$index.cached()?,)*))
            }

            async fn load(&self, store: &Store, position: u64) -> Result<Self::Seen> {
                tokio::try_join!($(self.$index.load(store, position)),*)
            }

            fn remember(&self, store: &Store, seen: &Self::Seen) {
                $(self.$index.remember(store, &seen.$index);)*
            }

            fn state(seen: &Self::Seen) -> Self::State {
                ($($member::state(&seen.$index),)*)
            }

            fn version(seen: &Self::Seen) -> Self::Version {
                ($($member::version(&seen.$index),)*)
            }

            fn guard(&self, seen: &Self::Seen, conditions: &mut Vec<Condition>) {
                $(self.$index.guard(&seen.$index, conditions);)*
            }

            fn advance(
                &self,
                seen: &mut Self::Seen,
                events: &mut Self::Events,
                draft: &mut Draft<'_>,
            ) -> Result<()> {
                $(self.$index.advance(&mut seen.$index, &mut events.$index, draft)?;)*
                Ok(())
            }

            fn settle(seen: &mut Self::Seen, stored: Checkpoint) {
                $($member::settle(&mut seen.$index, stored);)*
            }

            fn decode(&self, stored: &[Event<'_>]) -> Result<Self::Events> {
                Ok(($(self.$index.decode(stored)?,)*))
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);

impl<B: Boundary> Boundary for Vec<B> {
    type State = Vec<B::State>;
    type Events = Vec<B::Events>;
    type Version = Vec<B::Version>;
    type Seen = Vec<B::Seen>;

    fn parts<'a>(&'a self, store: &Store, visit: &mut impl FnMut(Part<'a>)) -> Result<()> {
        self.iter().try_for_each(|member| member.parts(store, visit))
    }

    fn cached(&self) -> Option<Self::Seen> {
        self.iter().map(B::cached).collect()
    }

    async fn load(&self, store: &Store, position: u64) -> Result<Self::Seen> {
        let mut seen = Vec::with_capacity(self.len());
        for member in self {
            seen.push(member.load(store, position).await?);
        }
        Ok(seen)
    }

    fn remember(&self, store: &Store, seen: &Self::Seen) {
        self.iter().zip(seen).for_each(|(member, seen)| member.remember(store, seen));
    }

    fn state(seen: &Self::Seen) -> Self::State {
        seen.iter().map(B::state).collect()
    }

    fn version(seen: &Self::Seen) -> Self::Version {
        seen.iter().map(B::version).collect()
    }

    fn guard(&self, seen: &Self::Seen, conditions: &mut Vec<Condition>) {
        self.iter().zip(seen).for_each(|(member, seen)| member.guard(seen, conditions));
    }

    fn advance(
        &self,
        seen: &mut Self::Seen,
        events: &mut Self::Events,
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        if events.len() != self.len() {
            let message = format!("{} lists were given for {} targets", events.len(), self.len());
            return Err(annal_core::Error::invalid("events", message));
        }
        let mut members = self.iter().zip(seen).zip(events);
        members.try_for_each(|((member, seen), events)| member.advance(seen, events, draft))
    }

    fn settle(seen: &mut Self::Seen, stored: Checkpoint) {
        seen.iter_mut().for_each(|seen| B::settle(seen, stored));
    }

    fn decode(&self, stored: &[Event<'_>]) -> Result<Self::Events> {
        self.iter().map(|member| member.decode(stored)).collect()
    }
}
