//! Appending as this protocol does, for all its calls.
//!
//! The first attempt reads nothing. It assumes that each stream is as its writer expects and that
//! nothing has hidden it, and makes both conditions of the append. Only if that is refused are the
//! streams looked at.

mod expect;
mod retry;

use std::cell::LazyCell;

use annal::{Append, Checkpoint, Error, NewEvent, Problem, limits};
use annal_core::is_system;
use quick_cache::sync::Cache;

pub(super) use self::expect::{Expect, State};
use self::retry::{Earlier, by_stream, repeats_an_id};
use super::{
    acl,
    state::{METADATA, Metadata, Rules, owner_of},
};
use crate::{Caller, Outcome, Rejection};

/// Each attempt that fails has lost to another writer.
pub(super) const ATTEMPTS: usize = 1000;
const REMEMBERED_STREAMS: usize = 50_000;

/// For streams that have metadata, its latest event. A stale entry costs an attempt and no more.
pub(crate) struct LastChanges(Cache<String, Checkpoint>);

impl Default for LastChanges {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED_STREAMS))
    }
}

pub(super) struct Check {
    pub stream: String,
    pub expect: Expect,
}

/// Events to store together. Each of their streams must have a check, and no stream two.
#[derive(Default)]
pub(super) struct Write {
    pub events: Vec<NewEvent>,
    pub checks: Vec<Check>,
    size_bytes: usize,
}

pub(super) struct Written {
    pub position: u64,
    pub versions: Vec<(String, u64)>,
}

impl Written {
    pub fn revision(&self, stream: &str) -> Option<u64> {
        self.versions.iter().find(|(name, _)| name == stream)?.1.checked_sub(1)
    }
}

/// The checks that failed, by their index, with what was found.
pub(super) type Violations = Vec<(usize, State)>;

/// Why an event has no room in an append.
pub(super) enum Excess {
    Event { id: String, stream: String, size_bytes: usize },
    Append { size_bytes: usize },
}

impl Write {
    pub fn to(stream: String, expect: Expect) -> Self {
        Self { checks: vec![Check { stream, expect }], ..Self::default() }
    }

    pub fn add(&mut self, event: NewEvent) -> Result<(), Excess> {
        let size_bytes = event.size_bytes();
        self.size_bytes += size_bytes;
        if size_bytes > limits::EVENT_BYTES {
            let id = event.id.unwrap_or_default().to_string();
            return Err(Excess::Event { id, stream: event.stream, size_bytes });
        }
        if self.size_bytes > limits::APPEND_BYTES || self.events.len() == limits::APPEND_EVENTS {
            return Err(Excess::Append { size_bytes: self.size_bytes });
        }
        self.events.push(event);
        Ok(())
    }

    pub async fn commit(&mut self, caller: &Caller) -> Outcome<Result<Written, Violations>> {
        self.admit(caller)?;
        match acl::Notice::of(&self.events) {
            Some(notice) => Box::pin(notice.guard(&caller.service.store, self.store(caller))).await,
            None => self.store(caller).await,
        }
    }

    async fn store(&self, caller: &Caller) -> Outcome<Result<Written, Violations>> {
        let (store, last_changes) = (&caller.service.store, &caller.service.last_changes.0);
        let mut knows_an_id = repeats_an_id(&self.events);
        // What new metadata does depends on the old, which is therefore always read.
        let hope = |Check { stream, expect }: &Check| {
            expect.hope(last_changes.get(stream)).filter(|_| !is_system(stream))
        };
        let mut hoped: Option<Vec<_>> = match knows_an_id || self.events.is_empty() {
            true => None,
            false => self.checks.iter().map(hope).collect(),
        };
        for _ in 0..ATTEMPTS {
            let states = match hoped.take() {
                Some(states) => states,
                None => match Box::pin(self.examine(caller, knows_an_id)).await? {
                    Finding::Allowed(states) => states,
                    Finding::Stored(written) => return Ok(Ok(written)),
                    Finding::Violated(violations) => return Ok(Err(violations)),
                },
            };
            let mut append = self.given(&states)?;
            append.allow_repeated_ids = knows_an_id;
            if knows_an_id {
                // The ids no longer stop a repeat that arrives at the same moment.
                append.key = retry::key(&self.events);
            }
            match send(caller, append).await? {
                Ok(receipt) if receipt.count == 0 => {
                    let streams = self.checks.iter().map(|check| check.stream.clone());
                    let versions = streams.zip(states.iter().map(|it| it.version)).collect();
                    return Ok(Ok(Written { position: store.head().await?.position, versions }));
                }
                Ok(receipt) if !receipt.duplicate => {
                    return Ok(Ok(Written {
                        position: receipt.position,
                        versions: receipt.versions,
                    }));
                }
                Ok(_) | Err(Error::Invalid { problem: Problem::Reused, .. }) => knows_an_id = true,
                Err(Error::Conflict(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(too_contended())
    }

    /// Refuses what the caller may not write, before anything is said of any stream.
    fn admit(&mut self, caller: &Caller) -> Outcome<()> {
        limits::check("checks", self.checks.len(), limits::APPEND_EVENTS / 4, "streams")?;
        self.checks.iter().try_for_each(|check| check_writable(caller, &check.stream))?;
        for event in self.events.iter_mut().filter(|event| is_system(&event.stream)) {
            acl::mark(&Metadata::parse(event.data.as_bytes())?, event);
        }
        Ok(())
    }

    /// The append that is right if the checked streams are in `states`.
    fn given(&self, states: &[State]) -> annal::Result<Append> {
        let (mut append, mut closing) = (Append::default(), Vec::new());
        let events = LazyCell::new(|| by_stream(&self.events));
        let last_of = |stream: &str| events.get(stream).and_then(|events| events.last().copied());
        for (Check { stream, expect }, state) in self.checks.iter().zip(states) {
            state.require(stream, *expect, &mut append.conditions);
            if state.rules.is_soft_deleted && last_of(stream).is_some() {
                append.events.push(state.rules.metadata.truncating(stream, state.version)?);
            }
            // New metadata reopens a deleted stream too, and must not bring its events back.
            if let Some(deleted) = state.owner_deleted
                && let Some((last, owner)) = last_of(stream).zip(owner_of(stream))
            {
                closing.push(Metadata::parse(last.data.as_bytes())?.truncating(owner, deleted)?);
            }
        }
        append.events.extend_from_slice(&self.events);
        append.events.extend(closing);
        Ok(append)
    }

    async fn examine(&self, caller: &Caller, knows_an_id: bool) -> Outcome<Finding> {
        let (store, last_changes) = (&caller.service.store, &caller.service.last_changes.0);
        let events = by_stream(&self.events);
        let (mut states, mut is_violated) = (Vec::new(), Vec::new());
        let mut stored = Written { position: 0, versions: Vec::new() };
        for Check { stream, expect } in &self.checks {
            let mut state = State::load(store, stream).await?;
            let Rules { is_tombstoned, is_soft_deleted, last_change, .. } = state.rules;
            if is_tombstoned || is_soft_deleted || last_change == Checkpoint::START {
                last_changes.remove(stream);
            } else {
                last_changes.insert(stream.clone(), last_change);
            }
            let earlier = match events.get(stream.as_str()) {
                None => Earlier::Nothing,
                Some(_) if is_tombstoned => Earlier::Other,
                Some(events) => Earlier::find(store, events, *expect, &state, knows_an_id).await?,
            };
            if let Earlier::Same { version, position } = earlier {
                stored.position = stored.position.max(position);
                stored.versions.push((stream.clone(), version));
            }
            if earlier != Earlier::Nothing && knows_an_id {
                // The id may have come after the version was read.
                state = State::load(store, stream).await?;
            }
            is_violated.push(earlier != Earlier::Nothing || !state.meets(*expect));
            states.push(state);
        }
        if !events.is_empty() && stored.versions.len() == events.len() {
            return Ok(Finding::Stored(stored));
        }
        if !is_violated.contains(&true) {
            return Ok(Finding::Allowed(states));
        }
        let found = states.into_iter().enumerate().zip(is_violated);
        Ok(Finding::Violated(found.filter_map(|(found, is_so)| is_so.then_some(found)).collect()))
    }
}

enum Finding {
    Allowed(Vec<State>),
    /// The request is a retry.
    Stored(Written),
    Violated(Violations),
}

/// Of the names that begin with `$`, clients may write only those of users' streams' metadata.
pub(super) fn check_writable(caller: &Caller, stream: &str) -> Outcome<()> {
    limits::check_name("stream", stream)?;
    if is_system(stream) && !(stream.starts_with(METADATA) && owner_of(stream).is_some()) {
        return Err(Rejection::Forbidden(format!(
            "{stream:?} begins with '$', which is kept for Annal"
        )));
    }
    caller.grant().check_reaches(stream)
}

pub(super) async fn send(
    caller: &Caller,
    append: Append,
) -> Outcome<annal::Result<annal::Receipt>> {
    let answer = caller.append_chain(vec![append]).await?.pop();
    Ok(answer.unwrap_or_else(|| Err(Error::outcome_unknown("the backend gave no answer"))))
}

pub(super) fn too_contended() -> Rejection {
    Rejection::Busy(format!("other writers came first {ATTEMPTS} times; nothing was written"))
}
