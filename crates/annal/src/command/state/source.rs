//! One stream or query, with what this process remembers of it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use annal_core::{Condition, Conflict, Error, Expected, Query, Read, Result, limits};
use parking_lot::Mutex;

use super::{AsOf, Folded, cache::BASE_BYTES, snapshot};
use crate::{
    Aggregate, Store, Target,
    command::run::Lane,
    schema::{TypedQuery, notices},
};

/// Where an `A` is folded from.
pub(in crate::command) struct Source<A: Aggregate> {
    /// A stream's name, or a query as text.
    pub name: String,
    /// `None` for a stream.
    query: Option<TypedQuery<A::Event>>,
    /// Why it cannot be used. Naming a source cannot fail, so that only awaiting needs a `?`.
    problem: Option<Box<Error>>,
    cache_id: u64,
    pub gates: Vec<usize>,
    pub lane: Lane<Target<A>>,
    kept: Mutex<Kept<A>>,
    /// For a query by type, what shows that it has missed no event through a rename.
    rename_guards: Mutex<Vec<Condition>>,
}

#[derive(Default)]
struct Kept<A> {
    latest: Option<Folded<A>>,
    /// The last state that was asked for in the past. A job that is run again repeats its commands
    /// in order, and each answer then goes on from the one before.
    past: Option<Folded<A>>,
    snapshot_version: u64,
    /// What the cache takes one state to weigh.
    state_bytes: u64,
    /// `folded_bytes` when that was measured.
    measured_at_bytes: u64,
}

impl<A: Aggregate> Source<A> {
    pub fn of(store: &Store, name: String, query: Option<Query>) -> Arc<Self> {
        store.commands().cache.get_or_create(name, |name| {
            let checked =
                query.as_ref().map_or_else(|| limits::check_name("stream", name), Query::check);
            checked.map_err(|problem| Arc::new(Self::invalid(store, problem)))?;
            let tags = query.iter().flat_map(|query| &query.items).flat_map(|item| &item.tags);
            let gates = &store.commands().gates;
            let gates = tags.map(String::as_str).chain([name]).map(|name| gates.of(name)).collect();
            Ok(Arc::new(Self {
                name: name.to_owned(),
                query: query.clone().map(TypedQuery::new),
                gates,
                ..Self::blank(store)
            }))
        })
    }

    pub fn invalid(store: &Store, problem: Error) -> Self {
        Self { problem: Some(Box::new(problem)), ..Self::blank(store) }
    }

    fn blank(store: &Store) -> Self {
        Self {
            name: String::new(),
            query: None,
            problem: None,
            cache_id: store.commands().cache.id,
            gates: Vec::new(),
            lane: Lane::default(),
            kept: Mutex::default(),
            rename_guards: Mutex::default(),
        }
    }

    pub fn check(&self, store: &Store) -> Result<()> {
        match &self.problem {
            Some(problem) => Err(Error::clone(problem)),
            None if self.cache_id == store.commands().cache.id => Ok(()),
            None => Err(Error::invalid("target", format!("{:?} is in another store", self.name))),
        }
    }

    pub fn stream(&self) -> Option<&str> {
        self.query.is_none().then_some(&self.name)
    }

    pub fn cached(&self) -> Option<Folded<A>> {
        self.kept.lock().latest.clone()
    }

    /// Adds the conditions under which `seen` is the latest.
    pub fn guard(&self, seen: &Folded<A>, conditions: &mut Vec<Condition>) {
        conditions.push(match &self.query {
            Some(query) => Condition::NoMatch {
                query: query.stored().clone(),
                after: seen.checkpoint.position,
            },
            None => Condition::Stream {
                stream: self.name.clone(),
                expected: Expected::Version(seen.version),
            },
        });
        if seen.version > 0 {
            conditions.push(Condition::History(seen.checkpoint));
        }
        if self.query.is_some() {
            conditions.extend_from_slice(&self.rename_guards.lock());
        }
        seen.exposure.guard(conditions);
    }

    /// The state that a replay gives, got from the nearest one that the log still bears out.
    pub async fn load(self: &Arc<Self>, store: &Store, as_of: AsOf) -> Result<Folded<A>> {
        let query =
            self.query.clone().unwrap_or_else(|| TypedQuery::new(Query::stream(&self.name)));
        if as_of.occurred_by.is_some() {
            return Folded::default().catch_up(store, &query, as_of).await;
        }
        if as_of == AsOf::NOW && query.stored().items.iter().any(|item| !item.types.is_empty()) {
            let guards = Box::pin(notices::guards::<A::Event>(store, query.stored())).await?;
            *self.rename_guards.lock() = guards;
        }
        let folded = self.fold(store, &query, as_of).await?;
        // A state from the past must not pass for the latest, and so displace a newer snapshot.
        if as_of == AsOf::NOW || self.cached().is_some() {
            self.remember(store, &folded);
        } else {
            self.kept.lock().past = Some(folded.clone());
            self.weigh(store, &folded);
        }
        Ok(folded)
    }

    async fn fold(
        &self,
        store: &Store,
        query: &TypedQuery<A::Event>,
        as_of: AsOf,
    ) -> Result<Folded<A>> {
        let start = {
            let kept = self.kept.lock();
            kept.latest.iter().chain(&kept.past).find(|folded| as_of.allows(folded)).cloned()
        };
        match self.fold_from(start.unwrap_or_default(), store, query, as_of).await {
            Err(Error::Conflict(Conflict::History(_))) => {}
            answer => {
                let mut folded = answer?;
                if folded.exposure.still_holds(&**store.backend()).await? {
                    return Ok(folded);
                }
            }
        }
        // The history has changed, or one of its subjects is forgotten.
        *self.kept.lock() = Kept::default();
        store.vault().notice_erasures(store).await?;
        self.fold_from(Folded::default(), store, query, as_of).await
    }

    async fn fold_from(
        &self,
        mut start: Folded<A>,
        store: &Store,
        query: &TypedQuery<A::Event>,
        as_of: AsOf,
    ) -> Result<Folded<A>> {
        start.exposure.prepare(store);
        // Most states are a short read away, and looking for a snapshot would double the cost.
        if A::SNAPSHOT_EVERY > 0 {
            let nearby = Read {
                after: start.checkpoint.position,
                before: as_of.position.saturating_add(1),
                limit: A::SNAPSHOT_EVERY,
                history: start.checkpoint,
                ..Read::new(query.stored().clone())
            };
            let page = store.read_page(&nearby).await?;
            let mut version = start.version;
            if !page.more && (page.events.len() as u64) < A::SNAPSHOT_EVERY {
                start.fold(query, &page.events, &mut version, as_of)?;
                return Ok(start);
            }
            if let Some(folded) = self.fold_from_snapshot(store, query, version, as_of).await? {
                return Ok(folded);
            }
        }
        start.catch_up(store, query, as_of).await
    }

    async fn fold_from_snapshot(
        &self,
        store: &Store,
        query: &TypedQuery<A::Event>,
        above_version: u64,
        as_of: AsOf,
    ) -> Result<Option<Folded<A>>> {
        let Some(saved) = snapshot::find::<A>(store, &self.name, as_of).await else {
            return Ok(None);
        };
        let version = saved.version;
        if version <= above_version {
            return Ok(None);
        }
        match saved.catch_up(store, query, as_of).await {
            Err(Error::Conflict(Conflict::History(_))) => Ok(None),
            answer => {
                let mut kept = self.kept.lock();
                kept.snapshot_version = kept.snapshot_version.max(version);
                answer.map(Some)
            }
        }
    }

    /// Keeps a state whose events are all stored, and has a snapshot taken if one is due.
    pub fn remember(self: &Arc<Self>, store: &Store, folded: &Folded<A>) {
        let mut kept = self.kept.lock();
        if kept.latest.as_ref().is_some_and(|latest| latest.version > folded.version) {
            kept.past = Some(folded.clone());
            return;
        }
        let _replaced = kept.latest.replace(folded.clone());
        let period = |version: u64| version.checked_div(A::SNAPSHOT_EVERY);
        if period(folded.version) > period(kept.snapshot_version)
            && snapshot::take(store, &self.name, folded)
        {
            kept.snapshot_version = folded.version;
        }
        drop(kept);
        self.weigh(store, folded);
    }

    /// Measuring only after data in proportion to its weight keeps the cost in step with the events.
    fn weigh(self: &Arc<Self>, store: &Store, folded: &Folded<A>) {
        let mut kept = self.kept.lock();
        let (weighed_bytes, grown_bytes) =
            (kept.state_bytes, folded.folded_bytes.abs_diff(kept.measured_at_bytes));
        if grown_bytes < BASE_BYTES + weighed_bytes / 4 {
            return;
        }
        kept.measured_at_bytes = folded.folded_bytes;
        drop(kept);
        let state_bytes = memory_bytes(&*folded.state).unwrap_or(weighed_bytes + grown_bytes);
        if state_bytes.abs_diff(weighed_bytes) > BASE_BYTES / 2 {
            self.kept.lock().state_bytes = state_bytes;
            store.commands().cache.reweigh(&self.name, self.clone(), state_bytes);
        }
    }
}

/// An estimate: strings and collections take about twice their JSON.
fn memory_bytes<A: Aggregate>(state: &A) -> Option<u64> {
    let json = catch_unwind(AssertUnwindSafe(|| serde_json::to_vec(state))).ok()?.ok()?;
    Some((size_of::<A>() + 2 * json.len()) as u64)
}
