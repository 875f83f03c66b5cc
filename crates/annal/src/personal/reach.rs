//! Which erasures reach a read model.
//!
//! Rows never pass the record of an erasure while they hold what it erased: either they are folded
//! anew, or their projection reads the record. So to be past it is to be rid of the data.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use annal_core::{Checkpoint, Conflict, Error, Query, QueryItem, Read, Result, limits, sink::Sink};
use parking_lot::Mutex;

use super::{ERASURES, SubjectForgotten, forget};
use crate::{
    ConsumerKind, DomainEvent, Store,
    consumer::{Lease, Registration, Standing},
};

pub(crate) struct Reach {
    query: Query,
    /// Whether its rows are folded anew, rather than mended by its own handler.
    refolds: bool,
    /// The last erasure that was looked at, and the position of the last that reaches it.
    found: Mutex<(Checkpoint, u64)>,
    /// The position of the last erasure after which this process has purged the sink.
    purged: AtomicU64,
}

impl Reach {
    pub fn new(kind: ConsumerKind, query: &Query) -> Self {
        let refolds = kind == ConsumerKind::View || !is_told(query);
        Self { query: query.clone(), refolds, found: Mutex::default(), purged: 0.into() }
    }

    /// The position of the last erasure of a subject whose events it reads, or 0. `head` saves a
    /// read, if the caller has just seen it.
    pub async fn look(&self, store: &Store, head: Option<Checkpoint>) -> Result<u64> {
        let newest = store.vault().era(store, head).await?.began;
        let (seen, last) = *self.found.lock();
        if newest == seen {
            return Ok(last);
        }
        let found = match self.search(store, seen, newest).await {
            Err(Error::Conflict(Conflict::History(_))) => {
                self.purged.store(0, Relaxed);
                (newest, self.search(store, Checkpoint::START, newest).await?.unwrap_or(0))
            }
            // Another task has looked further meanwhile.
            Ok(_) if newest.position < seen.position => return Ok(last),
            later => (newest, later?.unwrap_or(last)),
        };
        let mut kept = self.found.lock();
        if kept.0 == seen || kept.0.position < newest.position {
            *kept = found;
        }
        Ok(found.1)
    }

    /// The position of the last erasure of any subject, as of the last look.
    pub fn newest(&self) -> u64 {
        self.found.lock().0.position
    }

    /// The erasure that rows must have been begun after or refolded for, as of the last look.
    pub fn refolded_for(&self) -> u64 {
        if self.refolds { self.found.lock().1 } else { 0 }
    }

    /// Whether only a rebuild will rid `sink` of all that is erased, where its rows were begun after
    /// the erasure at `begun_after`.
    pub fn has_tainted(&self, sink: &dyn Sink, begun_after: u64) -> bool {
        sink.keeps_replaced_rows() && self.refolded_for() > begun_after
    }

    /// Clears what a sink keeps of deleted rows, once its live ones have passed an erasure. `life`
    /// is from the erasure that they were begun after to their position.
    pub async fn purge(
        &self,
        sink: &dyn Sink,
        projection: &str,
        life: RangeInclusive<u64>,
    ) -> Result<()> {
        let last = self.found.lock().1;
        if last <= *life.end() && last > self.purged.load(Relaxed) {
            sink.purge(projection, (last > *life.start()).then_some(last)).await?;
            self.purged.store(last, Relaxed);
        }
        Ok(())
    }

    async fn search(
        &self,
        store: &Store,
        seen: Checkpoint,
        newest: Checkpoint,
    ) -> Result<Option<u64>> {
        let at_once = (limits::QUERY_ITEMS / self.query.items.len().max(1)).max(1);
        let mut read = Read {
            after: seen.position,
            before: newest.position + 1,
            backwards: true,
            history: seen,
            ..Read::new(SubjectForgotten::query())
        };
        loop {
            let page = store.backend().read(&read).await?;
            read.advance(&page);
            for erasures in forget::subjects(&page.events)?.chunks(at_once) {
                // Most read models hold no personal data, so many are ruled out at once.
                if erasures.len() == 1 || reads_any(store, &self.query, erasures).await? {
                    for erasure in erasures {
                        if reads_any(store, &self.query, std::slice::from_ref(erasure)).await? {
                            return Ok(Some(erasure.0));
                        }
                    }
                }
            }
            if !page.more {
                return Ok(None);
            }
        }
    }
}

/// `query`, with erasures if `E` has a type for them. Asking for that type alone would find none.
pub(crate) fn told_if_expecting<E: DomainEvent>(query: Query) -> Query {
    let is_erasure = |name| SubjectForgotten::TYPES.iter().any(|kind| kind.name == name);
    match E::TYPES.iter().any(|kind| is_erasure(kind.name)) && !is_told(&query) {
        true => query.or(SubjectForgotten::query()),
        false => query,
    }
}

fn is_told(query: &Query) -> bool {
    query.items.iter().any(|item| item.stream.as_deref() == Some(ERASURES))
}

/// Whether `query` matches an event of any of these subjects, from before the newest's erasure.
async fn reads_any(store: &Store, query: &Query, erasures: &[(u64, String)]) -> Result<bool> {
    let of_subject = |(_, subject): &(u64, String)| {
        let subject = Some(subject.clone());
        query.items.iter().map(move |item| QueryItem { subject: subject.clone(), ..item.clone() })
    };
    let query =
        Query { items: erasures.iter().flat_map(of_subject).collect(), system: query.system };
    let before = erasures.iter().map(|(position, _)| *position).max().unwrap_or(0);
    Ok(!store
        .backend()
        .read(&Read { before, limit: 1, ..Read::new(query) })
        .await?
        .events
        .is_empty())
}

/// The consumers that have yet to act on the erasure at `position`.
pub(super) async fn behind(store: &Store, subject: &str, position: u64) -> Result<Vec<String>> {
    let (consumers, mut names) = (store.consumers(), Vec::new());
    for consumer in consumers.list().await? {
        let is_behind = if consumer.kind.has_side_effects() {
            let holds_it_back = |parked: &crate::Parked| {
                parked.event.stream == ERASURES && parked.event.position <= position
            };
            is_told(&consumer.query)
                && (consumer.position < position
                    || consumers.parked(&consumer.name).await?.iter().any(holds_it_back))
        } else {
            // Until a rebuild ends there are other rows, which another query may have filled.
            Lease::all(store, &consumer.name).await?.iter().any(Standing::is_rebuilding)
                || (consumer.position < position
                    && (Registration::load(store, &consumer.name).await?.value.had_other_query
                        || reads_any(store, &consumer.query, &[(position, subject.to_owned())])
                            .await?))
        };
        names.extend(is_behind.then_some(consumer.name));
    }
    Ok(names)
}
