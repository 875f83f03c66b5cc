//! Deciding whether an append may happen. Nothing here changes what the store holds.

use std::collections::{HashMap, HashSet};

use annal_core::{Append, Batch, Condition, Conflict, Error, Event, Receipt, Replica};

use super::Writer;
use crate::{
    fault::Outcome,
    index::{Cursor, Direction, Kind, Term, id_name, key_name},
};

impl Writer {
    /// The first receipt if the append is a repeat, or `None` if it may go ahead. The tail then
    /// knows the version of each stream that it writes.
    pub(super) fn check_append(&mut self, append: &Append) -> Outcome<Option<Receipt>> {
        if let Some(key) = &append.key
            && let Some(earlier) = self.append_with_key(&key.key)?
        {
            return Ok(Some(key.answer(&earlier)?));
        }
        for event in append.events.iter().filter(|_| !append.allow_repeated_ids) {
            let Some(id) = event.id else { continue };
            let term = Term::new(Kind::Id, id_name(event.stream.as_bytes(), id));
            let is_it = |stored: Event<'_>| {
                stored.envelope().id == Some(id) && stored.stream() == event.stream
            };
            if let Some(earlier) = self.append_with(term, is_it)? {
                return Ok(Some(append.answer_known_id(id, &earlier)?));
            }
        }
        append.conditions.iter().try_for_each(|condition| self.check_condition(condition))?;
        for run in append.events.chunk_by(|one, next| one.stream == next.stream) {
            run.first().map(|event| self.version(&event.stream)).transpose()?;
        }
        Ok(None)
    }

    pub(super) fn check_replica(&mut self, replica: &Replica) -> Outcome<()> {
        if replica.after != self.staged_head() {
            return Err(Error::from(Conflict::History(replica.after)).into());
        }
        replica.check(self.earliest_time())?;
        let (mut versions, mut keys) = (HashMap::new(), HashSet::new());
        for event in &replica.events {
            let current = match versions.insert(&event.given.stream, event.version) {
                Some(version) => version,
                None => self.version(&event.given.stream)?,
            };
            let key_is_used = match &event.key {
                Some(key) => !keys.insert(&key.key) || self.append_with_key(&key.key)?.is_some(),
                None => false,
            };
            event.check_follows(current, key_is_used)?;
        }
        Ok(())
    }

    fn check_condition(&self, condition: &Condition) -> Outcome<()> {
        match condition {
            Condition::Stream { stream, expected } => {
                Ok(expected.check(stream, self.version(stream)?)?)
            }
            &Condition::NoMatch { ref query, after } => {
                let later = after.saturating_add(1)..=self.last.position;
                match Cursor::new(&self.snapshot.index, query, later, Direction::Forwards).next()? {
                    Some(position) => Err(Error::from(Conflict::Query { after, position }).into()),
                    None => Ok(()),
                }
            }
            // Nobody can have seen a staged event, so the durable log is enough.
            Condition::History(seen) => self.snapshot.check_history(*seen),
            Condition::KeyKept { .. } => Ok(()),
        }
    }

    fn version(&self, stream: &str) -> Outcome<u64> {
        if let Some(version) = self.tail.read().version(stream.as_bytes()) {
            return Ok(version);
        }
        let version = self.snapshot.index.version(stream)?;
        self.tail.write().remember_version(stream.as_bytes(), version);
        Ok(version)
    }

    fn append_with_key(&mut self, key: &str) -> Outcome<Option<Batch>> {
        let is_it = |stored: Event<'_>| {
            stored.envelope().key.is_some_and(|(stored, _)| stored == key.as_bytes())
        };
        self.append_with(Term::new(Kind::Key, key_name(key.as_bytes())), is_it)
    }

    /// The first append with an event that has the hashed `term` and really `is_it`.
    fn append_with(
        &mut self,
        term: Term,
        is_it: impl Fn(Event<'_>) -> bool,
    ) -> Outcome<Option<Batch>> {
        let mut from = 1;
        while let Some(position) =
            Cursor::of_term(&self.snapshot.index, term.clone(), from..=self.last.position).next()?
        {
            if position > self.snapshot.head.position {
                // A repeat within one group is rare, and simplest to answer from the disk.
                self.flush()?;
            }
            let earlier = self.snapshot.append_around(position)?;
            if earlier.iter().any(|event| event.position() == position && is_it(event)) {
                return Ok(Some(earlier));
            }
            from = position + 1;
        }
        Ok(None)
    }
}
