//! One instance of a process: its streams, and the cursor that makes each thing count once.
//!
//! | Stream | Holds |
//! |---|---|
//! | `CATEGORY-id` | The process's own events. |
//! | `$process.CATEGORY-id` | The cursor. It moves in the same append as those events. |
//! | `$due.CATEGORY-id` | The deadlines that have passed. |

use std::{marker::PhantomData, sync::Arc};

use annal_core::{Event, Query, QueryItem, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Host, Process, bookmark::Bookmark};
use crate::{Aggregate, Boundary, Command, Metadata, Target, schema::TypedQuery};

/// How far an instance has got. It covers what an idempotency key cannot: a decision that gave no
/// events leaves no key, and could go another way if it were repeated later.
#[derive(Clone, Copy, Default, PartialEq, crate::Event, Serialize, Deserialize)]
#[event(name = "$ProcessAdvanced")]
pub(super) struct Cursor {
    /// The last input or passed deadline that it decided on.
    pub input: Bookmark,
    /// The last of its own events whose step is recorded, and which part of it.
    pub step: (Bookmark, usize),
    /// The deadline that it was woken for, while it still gives that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub woken: Option<Timestamp>,
}

impl Cursor {
    /// Orders steps.
    pub fn step_place(&self) -> (u64, usize) {
        (self.step.0.at.position, self.step.1)
    }
}

impl Aggregate for Cursor {
    type Event = Self;
    const CATEGORY: &str = "$process";
    const SNAPSHOT_VERSION: Option<u32> = Some(1);

    fn apply(&mut self, event: &Self) {
        *self = *event;
    }
}

pub(super) struct Instance<'a, P> {
    pub host: &'a Host,
    pub id: &'a str,
    process: PhantomData<fn() -> P>,
}

impl<'a, P: Process> Instance<'a, P> {
    pub fn new(host: &'a Host, id: &'a str) -> Self {
        Self { host, id, process: PhantomData }
    }

    /// The inputs and passed deadlines of the instance `id`.
    pub fn query(id: &str) -> Query {
        let Query { items, system } = TypedQuery::<P::Input>::new(P::query()).stored().clone();
        let (stream, tag) = (format!("{}-{id}", P::ABOUT), format!("{}:{id}", P::ABOUT));
        let mut query = Query { items: vec![Query::stream(due_stream::<P>(id))], system };
        for item in items {
            if item.stream.as_ref().is_none_or(|named| *named == stream)
                && item.category.as_ref().is_none_or(|named| named == P::ABOUT)
            {
                query.items.push(QueryItem { stream: Some(stream.clone()), ..item.clone() });
            }
            query.items.push(item.tag(&tag));
        }
        query
    }

    /// Call this before deciding: it first mends a cursor that has come through a transform.
    pub async fn cursor(&self) -> Result<Cursor> {
        let (store, target) = (&self.host.store, self.cursor_target());
        target.parts(store, &mut |_| {})?;
        let found = *Target::state(&target.load(store, u64::MAX).await?);
        // A transform changes every mark, so one tells.
        let at = if found.input == Bookmark::START { found.step.0.at } else { found.input.at };
        if store.log_holds(at).await? {
            return Ok(found);
        }
        let own = Query::stream(format!("{}-{}", P::CATEGORY, self.id));
        let input = found.input.find_again(store, Self::query(self.id)).await?;
        let step = (found.step.0.find_again(store, own.into()).await?, found.step.1);
        let mend = move |cursor: &Arc<Cursor>| {
            Ok(Vec::from_iter((**cursor == found).then_some(Cursor { input, step, ..found })))
        };
        Ok(*store.decide(target, mend).named("process").await?.state)
    }

    /// A decision that moves the cursor, or gives `None` because the cursor is already there.
    pub fn decide(
        &self,
        cause: Event<'_>,
        mut decision: impl FnMut(&P, &mut Cursor) -> Option<Vec<P::Event>> + Send + 'static,
    ) -> Result<Command<(Target<P>, Target<Cursor>)>> {
        let store = &self.host.store;
        let own = store.aggregate::<P>().target(self.id);
        let command = store.decide((own, self.cursor_target()), move |(state, cursor)| {
            let woken = cursor.woken.filter(|woken| state.deadline() == Some(*woken));
            let mut cursor = Cursor { woken, ..**cursor };
            let decided = decision(state, &mut cursor);
            Ok(decided.map(|events| (events, vec![cursor])).unwrap_or_default())
        });
        Ok(command.named("process").metadata(self.metadata(cause)?))
    }

    pub fn metadata(&self, cause: Event<'_>) -> Result<Metadata> {
        Metadata::following(cause).with("process", &self.host.name)
    }

    fn cursor_target(&self) -> Target<Cursor> {
        let stream = format!("{}.{}-{}", Cursor::CATEGORY, P::CATEGORY, self.id);
        Target::in_stream(&self.host.store, stream)
    }
}

pub(super) fn due_category<P: Process>() -> String {
    format!("$due.{}", P::CATEGORY)
}

/// Shorter than the cursor's stream, so any instance that has a cursor can have this too.
pub(super) fn due_stream<P: Process>(id: &str) -> String {
    format!("{}-{id}", due_category::<P>())
}

/// The id in the name of a stream of `category`.
pub(super) fn id_in<'a>(category: &str, stream: &'a str) -> Option<&'a str> {
    stream.strip_prefix(category)?.strip_prefix('-')
}
