//! Fairness within a process. Conditions alone keep commands right, but under them a transfer would
//! lose every race against a busy account. Gates make the busy one wait its turn.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use annal_core::NewEvent;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Names share gates, which costs two of them some waiting when one is contended.
const GATES: usize = 1024;
/// The longest that a direct append gives way for. Its caller may be what a command is waiting on.
const COURTESY: Duration = Duration::from_millis(100);

pub(crate) struct Gates {
    gates: Arc<[RwLock<()>]>,
    hasher: RandomState,
    /// The claims, held or waiting, that close gates. Nearly always none, and then nobody looks.
    closing: AtomicUsize,
    urgent: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// Takes turns with those who close the gate.
    Shared,
    /// Closes it to other commands.
    Exclusive,
    /// Closes it to direct appends too.
    Urgent,
}

#[derive(Default)]
pub(super) struct Held<'a> {
    shared: Vec<RwLockReadGuard<'a, ()>>,
    exclusive: Vec<RwLockWriteGuard<'a, ()>>,
    counted: Vec<&'a AtomicUsize>,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.counted.iter().for_each(|count| _ = count.fetch_sub(1, Relaxed));
    }
}

impl Default for Gates {
    fn default() -> Self {
        Self {
            gates: (0..GATES).map(|_| RwLock::new(())).collect(),
            hasher: RandomState::new(),
            closing: 0.into(),
            urgent: 0.into(),
        }
    }
}

impl Gates {
    /// The gate of a stream or tag.
    pub(in crate::command) fn of(&self, name: &str) -> usize {
        self.hasher.hash_one(name) as usize % GATES
    }

    pub(super) fn all_open(&self) -> bool {
        self.closing.load(Relaxed) == 0
    }

    pub(super) fn are_open(&self, indexes: &[usize]) -> bool {
        indexes
            .iter()
            .filter_map(|&index| self.gates.get(index))
            .all(|gate| gate.try_read().is_ok())
    }

    pub(super) async fn hold(&self, mut indexes: Vec<usize>, claim: Claim) -> Held<'_> {
        let mut held = Held::default();
        held.counted.extend((claim != Claim::Shared).then_some(&self.closing));
        held.counted.extend((claim == Claim::Urgent).then_some(&self.urgent));
        held.counted.iter().for_each(|count| _ = count.fetch_add(1, Relaxed));
        // One order for all rules out deadlock.
        indexes.sort_unstable();
        indexes.dedup();
        for index in indexes {
            match self.gates.get(index) {
                Some(gate) if claim == Claim::Shared => held.shared.push(gate.read().await),
                Some(gate) => held.exclusive.push(gate.write().await),
                None => {}
            }
        }
        held
    }

    /// Holds a direct append back for a moment if a command keeps losing to appends like it.
    pub async fn give_way(&self, events: &[NewEvent]) {
        if self.urgent.load(Relaxed) == 0 {
            return;
        }
        let names = events.iter().flat_map(|event| event.tags.iter().chain([&event.stream]));
        let closed = names.map(|name| self.of(name)).find(|&index| !self.are_open(&[index]));
        let (Some(index), Ok(runtime)) = (closed, tokio::runtime::Handle::try_current()) else {
            return;
        };
        let gates = self.gates.clone();
        // In a task, because a place in the gate's queue must not depend on the caller's polling.
        let waiting = runtime.spawn(async move {
            if let Some(gate) = gates.get(index) {
                _ = tokio::time::timeout(COURTESY, gate.read()).await;
            }
        });
        _ = waiting.await;
    }
}
