//! What can be read: the log, a stream, or a stream of links that is worked out from the index.

use annal::{Event, Query, TermKind, TermList};
use annal_core::is_system;

use super::{
    beginnings::Beginnings,
    state::{self, owner_of},
};
use crate::{Caller, Outcome};

pub(super) const ALL: &str = "$all";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    All,
    Stream(String),
    Category(String),
    Type(String),
    /// The first event of each stream.
    Streams,
}

/// A position, with how many of a source's events there are up to it.
#[derive(Clone, Copy, Default)]
pub(super) struct Landmark {
    pub position: u64,
    pub count: u64,
}

impl Source {
    pub fn named(name: &str) -> Self {
        let is_category = |name: &str| !name.is_empty() && !name.contains('-') && !is_system(name);
        match name.split_once('-') {
            Some(("$ce", category)) if is_category(category) => Self::Category(category.into()),
            Some(("$et", event_type)) if !event_type.is_empty() => Self::Type(event_type.into()),
            None if name == "$streams" => Self::Streams,
            _ => Self::Stream(name.into()),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::All => ALL.into(),
            Self::Stream(stream) => stream.clone(),
            Self::Category(category) => format!("$ce-{category}"),
            Self::Type(event_type) => format!("$et-{event_type}"),
            Self::Streams => "$streams".into(),
        }
    }

    pub fn is_links(&self) -> bool {
        !matches!(self, Self::All | Self::Stream(_))
    }

    /// What the caller asks the store for.
    pub fn query(&self, caller: &Caller) -> Outcome<Query> {
        let query = match self {
            Self::All => Query::all().with_system(),
            Self::Stream(stream) => Query::stream(stream).into(),
            Self::Category(category) => Query::category(category).into(),
            Self::Type(_) if caller.grant().is_limited() => {
                return Err(caller
                    .grant()
                    .outside("$et- streams, which count over all categories"));
            }
            // The index counts a type's events in Annal's own streams too.
            Self::Type(event_type) => Query::from(Query::types([event_type])).with_system(),
            Self::Streams => Query::all(),
        };
        caller.narrow(query)
    }

    /// Whether an event that matches the query takes a revision.
    pub fn counts(&self, event: Event<'_>) -> bool {
        *self != Self::Streams || event.version() == 1
    }

    /// Whether such an event is given. Annal's own records are, only to those who name their stream.
    pub fn lists(&self, event: Event<'_>) -> bool {
        let stream = event.stream();
        match self {
            Self::Streams => self.counts(event),
            _ if state::is_placeholder(event) => false,
            Self::All | Self::Type(_) => !is_system(stream) || owner_of(stream).is_some(),
            Self::Stream(_) | Self::Category(_) => true,
        }
    }

    /// How many events it has.
    pub async fn count(&self, caller: &Caller) -> Outcome<u64> {
        let store = &caller.service.store;
        let (kind, name) = match self {
            Self::All => return Ok(store.head().await?.position),
            Self::Stream(stream) => return Ok(state::version(store, stream).await?),
            Self::Streams => return Ok(Beginnings::of(caller).await?.rank(u64::MAX)),
            Self::Category(name) => (TermKind::Category, name),
            Self::Type(name) => (TermKind::Type, name),
        };
        let list = TermList { kind, prefix: name.clone(), after: None, limit: 1 };
        Ok(store.terms(&list).await?.iter().find(|it| it.name == *name).map_or(0, |it| it.count))
    }

    /// Where its `nth` event is or, if it has fewer, its last.
    pub async fn seek(&self, caller: &Caller, nth: u64) -> Outcome<Landmark> {
        let count = if nth == 0 { 0 } else { nth.min(self.count(caller).await?) };
        Ok(Landmark { position: self.position_of(caller, count).await?, count })
    }

    async fn position_of(&self, caller: &Caller, nth: u64) -> Outcome<u64> {
        if nth == 0 {
            return Ok(0);
        }
        if *self == Self::Streams {
            let known = Beginnings::of(caller).await?;
            return Ok(known.positions.get(nth as usize - 1).copied().unwrap_or(0));
        }
        let found =
            caller.read(self.query(caller)?)?.encrypted().from_match(nth).limit(1).next().await?;
        Ok(found.and_then(|batch| Some(batch.get(0)?.position())).unwrap_or(0))
    }

    /// How many events it has up to `position`, counted from a landmark if there is one.
    pub async fn rank(
        &self,
        caller: &Caller,
        position: u64,
        near: Option<Landmark>,
    ) -> Outcome<u64> {
        if *self == Self::Streams {
            return Ok(Beginnings::of(caller).await?.rank(position));
        }
        if let Some(near) = near {
            let (low, high) = (near.position.min(position), near.position.max(position));
            let between = self.count_between(caller, low, high + 1).await?;
            return Ok(match position >= near.position {
                true => near.count + between,
                false => near.count.saturating_sub(between),
            });
        }
        let (mut low, mut high) = (0, self.count(caller).await?);
        while low < high {
            let middle = low.midpoint(high) + 1;
            match self.position_of(caller, middle).await? <= position {
                true => low = middle,
                false => high = middle - 1,
            }
        }
        Ok(low)
    }

    async fn count_between(&self, caller: &Caller, after: u64, before: u64) -> Outcome<u64> {
        let reader = caller.read(self.query(caller)?)?.encrypted();
        let (mut reader, mut count) = (reader.after(after).before(before), 0);
        while let Some(batch) = reader.next().await? {
            count += batch.len() as u64;
            tokio::task::yield_now().await;
        }
        Ok(count)
    }
}
