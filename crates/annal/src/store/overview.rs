//! What a store holds, from its index alone.

use std::cmp::Reverse;

use annal_core::{Result, TermCount, TermKind, TermList, Timestamp};
use serde::Serialize;

use super::Store;

const PAGE_NAMES: usize = 10_000;
const LARGEST_NAMES: usize = 100;

/// An overview of the whole log, Annal's own streams included.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The number of events.
    pub events: u64,
    /// The number of streams.
    pub streams: u64,
    /// The number of categories.
    pub categories: u64,
    /// The number of types.
    pub types: u64,
    /// When the first event was recorded.
    pub first_recorded_at: Option<Timestamp>,
    /// When the last was.
    pub last_recorded_at: Option<Timestamp>,
    /// The hundred categories with the most events, largest first.
    pub largest_categories: Vec<TermCount>,
    /// The hundred types with the most events, largest first.
    pub largest_types: Vec<TermCount>,
}

/// A list of names in progress, fetched a page at a time.
#[must_use = "nothing is read until `next` is awaited"]
pub struct Names {
    store: Store,
    /// `None` at the end.
    list: Option<TermList>,
}

impl Names {
    /// The next names in byte order, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<TermCount>>> {
        let Some(list) = &mut self.list else { return Ok(None) };
        let page = self.store.terms(list).await?;
        list.after = page.last().map(|last| last.name.clone());
        if page.len() < PAGE_NAMES {
            self.list = None;
        }
        Ok((!page.is_empty()).then_some(page))
    }
}

impl Store {
    /// Starts a list of all the names of one kind that begin with `prefix`.
    pub fn names(&self, kind: TermKind, prefix: impl Into<String>) -> Names {
        let list = TermList { kind, prefix: prefix.into(), after: None, limit: PAGE_NAMES };
        Names { store: self.clone(), list: Some(list) }
    }

    /// Counts what the store holds. Beside a writer, later counts may include later events.
    pub async fn stats(&self) -> Result<Stats> {
        let events = self.head().await?.position;
        let (categories, largest_categories) = self.census(TermKind::Category).await?;
        let (types, largest_types) = self.census(TermKind::Type).await?;
        Ok(Stats {
            events,
            streams: self.census(TermKind::Stream).await?.0,
            categories,
            types,
            first_recorded_at: self.recorded_at(events.min(1)).await?,
            last_recorded_at: self.recorded_at(events).await?,
            largest_categories,
            largest_types,
        })
    }

    async fn census(&self, kind: TermKind) -> Result<(u64, Vec<TermCount>)> {
        let (mut names, mut count, mut largest) = (self.names(kind, ""), 0, Vec::new());
        while let Some(page) = names.next().await? {
            count += page.len() as u64;
            largest.extend(page);
            largest.sort_by_key(|name| Reverse(name.count));
            largest.truncate(LARGEST_NAMES);
        }
        Ok((count, largest))
    }
}
