//! The two things that a decision can depend on: a stream, and a query.

use std::{
    fmt::{Display, Write},
    sync::Arc,
};

use annal_core::{Checkpoint, Condition, Error, Event, Query, Result, is_system};

use super::{
    Aggregate, Boundary, Stamp,
    aggregate::{Unstored, check_category},
    boundary::Part,
    run::{Draft, Lane},
    state::{AsOf, Folded, Source},
};
use crate::{Store, personal, store::check_users_event, typed};

/// One aggregate, which a decision reads and may add events to.
#[derive(Clone)]
pub struct Target<A: Aggregate>(pub(super) Arc<Source<A>>);

/// State folded from the events that match a query. A decision only reads it, and its events are
/// stored only if no other event has come to match.
#[derive(Clone)]
pub struct Matching<A: Aggregate>(Arc<Source<A>>);

impl<A: Aggregate> Target<A> {
    pub(super) fn with_id(store: &Store, id: impl Display) -> Self {
        let category = A::CATEGORY;
        let mut stream = String::with_capacity(category.len() + 40);
        stream.extend([category, "-"]);
        let problem = if write!(stream, "{id}").is_err() || stream.len() == category.len() + 1 {
            Error::invalid("id", "must not be empty")
        } else if let Err(problem) = check_category("category", category) {
            problem
        } else {
            return Self::in_stream(store, stream);
        };
        Self(Arc::new(Source::invalid(store, problem)))
    }

    /// The aggregate in any stream, whatever its category. It may be one of Annal's own.
    pub(crate) fn in_stream(store: &Store, stream: String) -> Self {
        Self(Source::of(store, stream, None))
    }
}

impl<A: Aggregate> Matching<A> {
    pub(super) fn new(store: &Store, query: Query) -> Self {
        // No stream's name holds a line break.
        let name = format!("{}\n{}", serde_json::json!(query.items), query.system);
        Self(Source::of(store, name, Some(query)))
    }
}

/// What a stream and a query do alike.
macro_rules! from_source {
    () => {
        type State = Arc<A>;
        type Seen = Folded<A>;

        fn parts<'a>(&'a self, store: &Store, visit: &mut impl FnMut(Part<'a>)) -> Result<()> {
            self.0.check(store)?;
            visit(Part { stream: self.0.stream(), gates: &self.0.gates });
            Ok(())
        }

        fn cached(&self) -> Option<Folded<A>> {
            self.0.cached()
        }

        async fn load(&self, store: &Store, position: u64) -> Result<Folded<A>> {
            self.0.load(store, AsOf { position, ..AsOf::NOW }).await
        }

        fn remember(&self, store: &Store, seen: &Folded<A>) {
            self.0.remember(store, seen);
        }

        fn state(seen: &Folded<A>) -> Arc<A> {
            seen.state.clone()
        }

        fn guard(&self, seen: &Folded<A>, conditions: &mut Vec<Condition>) {
            self.0.guard(seen, conditions);
        }
    };
}

impl<A: Aggregate> Boundary for Target<A> {
    type Events = Vec<A::Event>;
    type Version = u64;

    from_source!();

    fn lane(&self) -> Option<&Lane<Self>> {
        Some(&self.0.lane)
    }

    fn version(seen: &Folded<A>) -> u64 {
        seen.version
    }

    fn advance(
        &self,
        seen: &mut Folded<A>,
        events: &mut Self::Events,
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        let stream = &self.0.name;
        let occurred_at = draft.occurred_at;
        let stamp = Unstored { stream, occurred_at, recorded_at: None, guessed: false.into() };
        draft.events.reserve(events.len());
        for event in events {
            let within =
                |error: Error| error.within(format_args!("events[{}]", draft.events.len()));
            let (mut new, read_back) =
                typed::encode_and_read_back(stream.clone(), event).map_err(within)?;
            *event = read_back;
            new.occurred_at = occurred_at;
            new.metadata = draft.metadata.clone();
            if !is_system(stream) {
                check_users_event(&new).map_err(within)?;
            } else {
                personal::check(&new).map_err(within)?;
            }
            Arc::make_mut(&mut seen.state).apply_stamped(event, &Stamp::unstored(&stamp));
            seen.version += 1;
            seen.folded_bytes += new.data.as_bytes().len() as u64;
            seen.is_ahead = true;
            new.personal.iter().for_each(|field| seen.exposure.note(&field.subject));
            draft.events.push(new);
        }
        draft.needs_replay |= stamp.guessed.get();
        Ok(())
    }

    fn settle(seen: &mut Folded<A>, stored: Checkpoint) {
        if std::mem::take(&mut seen.is_ahead) {
            seen.checkpoint = stored;
        }
    }

    fn decode(&self, stored: &[Event<'_>]) -> Result<Self::Events> {
        let mut events = Vec::new();
        for &event in stored.iter().filter(|event| event.stream() == self.0.name) {
            events.extend(typed::decode(event)?);
        }
        Ok(events)
    }
}

impl<A: Aggregate> Boundary for Matching<A> {
    type Events = ();
    type Version = ();

    from_source!();

    fn version(_: &Folded<A>) {}

    fn advance(&self, _: &mut Folded<A>, (): &mut (), draft: &mut Draft<'_>) -> Result<()> {
        // The decision's own events may match.
        draft.needs_replay = true;
        Ok(())
    }

    fn settle(_: &mut Folded<A>, _: Checkpoint) {}

    fn decode(&self, _: &[Event<'_>]) -> Result<()> {
        Ok(())
    }
}
