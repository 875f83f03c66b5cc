//! Where a keyed view's rows came from, so that an erasure refolds only those that it concerns.
//!
//! A key may be computed from a personal value, and then cannot be computed again once that is
//! erased. So keys are noted as they are folded, and a trace holds only for a generation that this
//! process has folded from its start. A key that is its event's stream needs no note.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use annal_core::{Checkpoint, Event, Query, limits, sink::Claim};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Reader, consumer::Session};

/// The live generation and the one that is being built.
const TRACED_GENERATIONS: usize = 2;

/// The traces of one view's generations.
#[derive(Default)]
pub struct Traces {
    is_wanted: AtomicBool,
    generations: Mutex<Vec<(u64, Arc<Trace>)>>,
}

impl Traces {
    /// Most views are never reached by an erasure, and are spared the memory.
    pub(super) fn expect_erasures(&self) {
        self.is_wanted.store(true, Relaxed);
    }

    /// The trace of a generation's rows, unless another process has had a hand in them.
    pub(super) fn of(&self, generation: u64, checkpoint: Checkpoint) -> Option<Arc<Trace>> {
        let generations = self.generations.lock();
        let (_, trace) = generations.iter().rfind(|(id, _)| *id == generation)?;
        (*trace.committed.lock() == checkpoint).then(|| trace.clone())
    }

    pub(super) fn open(&self, claim: &Claim) -> Option<Arc<Trace>> {
        let kept = self.of(claim.generation, claim.checkpoint);
        if kept.is_some() || claim.checkpoint != Checkpoint::START || !self.is_wanted.load(Relaxed)
        {
            return kept;
        }
        let (mut generations, trace) = (self.generations.lock(), Arc::<Trace>::default());
        generations.push((claim.generation, trace.clone()));
        let stale = generations.len().saturating_sub(TRACED_GENERATIONS);
        generations.drain(..stale);
        Some(trace)
    }
}

/// It may list more than went into the rows, and never less.
#[derive(Default)]
pub(super) struct Trace {
    committed: Mutex<Checkpoint>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// By a key's hash, the other streams that its row has events of.
    streams: HashMap<u64, HashSet<Box<str>>>,
    /// By subject, the keys that its events gave.
    keys: HashMap<String, HashSet<Box<str>>>,
}

fn add(names: &mut HashSet<Box<str>>, name: &str) {
    if !names.contains(name) {
        names.insert(name.into());
    }
}

impl Trace {
    pub fn note(&self, key: &str, event: Event<'_>) {
        if key != event.stream() {
            let mut notes = self.notes.lock();
            add(notes.streams.entry(xxh3_64(key.as_bytes())).or_default(), event.stream());
            for (_, subject) in event.personal() {
                add(notes.keys.entry(subject.to_owned()).or_default(), key);
            }
        }
    }

    pub fn committed(&self, checkpoint: Checkpoint) {
        *self.committed.lock() = checkpoint;
    }

    pub fn keys_of(&self, subject: &str) -> Vec<String> {
        let notes = self.notes.lock();
        notes.keys.get(subject).into_iter().flatten().map(|key| key.to_string()).collect()
    }

    /// Queries that between them match all the events of these rows, each once and in an order
    /// that is right for each row.
    pub fn sources(&self, keys: &HashSet<String>, query: &Query) -> Vec<Query> {
        let notes = self.notes.lock();
        let others = keys.iter().filter_map(|key| notes.streams.get(&xxh3_64(key.as_bytes())));
        let mut streams: BTreeSet<&str> = others.flatten().map(|stream| &**stream).collect();
        let are_apart = streams.is_empty();
        let own = keys.iter().filter(|key| limits::check_name("stream", key).is_ok());
        streams.extend(own.map(String::as_str));
        let at_once = (limits::QUERY_ITEMS / query.items.len().max(1)).max(1);
        if streams.len() > at_once && !are_apart {
            return vec![query.clone()];
        }
        let narrowed = |streams: &[&str]| {
            let items =
                Vec::from_iter(streams.iter().flat_map(|stream| query.items_within(stream)));
            (!items.is_empty()).then_some(Query { items, system: query.system })
        };
        Vec::from_iter(streams).chunks(at_once).filter_map(narrowed).collect()
    }
}

/// Erasures that a fold has passed.
pub struct Erased<'a> {
    pub(super) session: &'a Session,
    pub(super) query: &'a Query,
    pub(super) subjects: &'a [String],
    /// How far the fold has got.
    pub(super) through: Checkpoint,
}

impl Erased<'_> {
    pub(super) fn read(&self, query: Query) -> Reader {
        let reader = self.session.store.read(query).resume(self.through);
        reader.after(0).before(self.through.position + 1)
    }

    /// What the view reads of a subject's events.
    pub(super) fn events_of(&self, subject: &str) -> Reader {
        let mut query = self.query.clone();
        query.items.iter_mut().for_each(|item| _ = item.subject.get_or_insert(subject.into()));
        self.read(query)
    }
}
