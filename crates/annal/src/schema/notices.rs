//! Keeping an old build's decision from missing the events of a type that a new build has renamed.
//!
//! Before a command stores an event under a new name, it leaves a notice in the log. A decision by
//! type stops if an event of that name would have matched. Being in the log, a notice is covered by
//! the decision's conditions, so none can slip in between its read and its append.

use std::{
    any::TypeId,
    collections::{BTreeSet, HashSet},
    sync::atomic::{AtomicBool, Ordering},
};

use annal_core::{Append, Condition, Error, Query, QueryItem, Read, Result, category_of};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{TypedQuery, query::is_in_use};
use crate::{Aggregate, DomainEvent, EventType, Store, decode, encode};

const STREAM: &str = "$renames";

/// Says that in a category, what was once stored as `former` is now stored as `current`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, crate::Event, Serialize, Deserialize)]
#[event(name = "$TypeRenamed")]
struct Notice {
    category: String,
    former: String,
    current: String,
}

/// The notices that this process's commands call for.
#[derive(Default)]
pub(crate) struct Notices {
    has_unwritten: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    noted: HashSet<(TypeId, &'static str)>,
    unwritten: BTreeSet<Notice>,
}

impl Notices {
    /// Call it for each event that is to be stored, and then [`Self::write`].
    #[inline]
    pub fn note<A: Aggregate>(&self, kind: &EventType) {
        let steps = <A::Event>::upcasters().map_or(&[][..], |upcasters| &upcasters.steps);
        let mut from_others = steps.iter().filter(|step| step.from.0 != kind.name);
        if kind.aliases.is_empty()
            && !from_others.any(|step| step.to.iter().any(|(name, _)| *name == kind.name))
        {
            return;
        }
        let mut state = self.state.lock();
        if state.noted.insert((TypeId::of::<A>(), kind.name)) {
            let renames = TypedQuery::<A::Event>::new(Query::types([kind.name])).renames();
            let notice =
                |(former, current)| Notice { category: A::CATEGORY.into(), former, current };
            state.unwritten.extend(renames.0.into_iter().map(notice));
            self.has_unwritten.store(true, Ordering::Release);
        }
    }

    /// Whether [`Self::write`] has anything to do.
    #[inline]
    pub fn are_due(&self) -> bool {
        self.has_unwritten.load(Ordering::Acquire)
    }

    /// Each is stored once, whichever processes and builds write it.
    pub async fn write(&self, store: &Store) -> Result<()> {
        let notices = self.state.lock().unwritten.clone();
        for notice in &notices {
            let event = encode(STREAM, notice)?;
            let key = format!("$rename/{}", blake3::hash(event.data.as_bytes()));
            match store.backend().append(Append::from(event).key(key)).await {
                // Whatever became of the notice, the command's events are not stored.
                Err(Error::Unavailable { message, .. }) => return Err(Error::unavailable(message)),
                answer => drop(answer?),
            }
        }
        let mut state = self.state.lock();
        state.unwritten.retain(|notice| !notices.contains(notice));
        self.has_unwritten.store(!state.unwritten.is_empty(), Ordering::Release);
        Ok(())
    }
}

/// The conditions under which `query` misses no event through a rename. It is an error if it does.
pub(crate) async fn guards<E: DomainEvent>(store: &Store, query: &Query) -> Result<Vec<Condition>> {
    let (mut reader, mut missed) = (store.read(Query::stream(STREAM)), Vec::new());
    let mut after = 0;
    while let Some(batch) = reader.next().await? {
        for stored in batch.iter() {
            after = stored.position();
            for notice in decode::<Notice>(stored)?.filter(|it| is_in_use::<E>(&it.former)) {
                missed.extend(notice.missed_by(query));
            }
        }
    }
    let mut guards = vec![Condition::NoMatch { query: Query::stream(STREAM).into(), after }];
    for item in missed {
        let read = Read { limit: 1, ..Read::new(item) };
        let page = store.backend().read(&read).await?;
        if let Some(event) = page.events.last() {
            return Err(Error::Unreadable {
                stream: event.stream().to_owned(),
                version: event.version(),
                cause: format!(
                    "{} is a newer build's name for a type that this decision reads",
                    event.event_type()
                ),
            });
        }
        guards.push(Condition::NoMatch { query: read.query, after: 0 });
    }
    Ok(guards)
}

impl Notice {
    /// What `query` would also match, if it knew of this.
    fn missed_by(&self, query: &Query) -> Vec<QueryItem> {
        let category = self.category.as_str();
        let here = query.items.iter().filter(|item| {
            item.category.as_deref().is_none_or(|it| it == category)
                && item.stream.as_deref().is_none_or(|it| category_of(it) == category)
        });
        if here.clone().any(|item| item.types.contains(&self.current)) {
            return Vec::new();
        }
        let renamed = |item: &QueryItem| QueryItem {
            category: Some(self.category.clone()),
            types: vec![self.current.clone()],
            ..item.clone()
        };
        here.filter(|item| item.types.contains(&self.former)).map(renamed).collect()
    }
}
