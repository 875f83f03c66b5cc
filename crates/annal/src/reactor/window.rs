//! The events that a reactor has read and not yet dealt with, in a queue for each lane.
//!
//! A lane is what is handled in order: a stream or, in an unordered reactor, one event.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use annal_core::{Checkpoint, Event, OwnedEvent};

use super::ledger::{Hold, Ledger, Parked};

pub(super) const EVENTS: usize = 4096;
const BYTES: usize = 32 << 20;
/// So many mean that the fault is not in the events, and parking more would not help.
pub(super) const HOLDS: usize = 10_000;

#[derive(Default)]
pub(super) struct Window {
    is_ordered: bool,
    pub through: Checkpoint,
    /// Up to here, an earlier session has dealt with every event but those in `unread`.
    inherited_through: u64,
    unread: BTreeSet<u64>,
    /// The queued events that no hold accounts for.
    pending: BTreeSet<u64>,
    queues: HashMap<String, VecDeque<OwnedEvent>>,
    queued_events: usize,
    queued_bytes: usize,
    /// The lanes with events queued and none being handled.
    ready: Vec<String>,
    holds: HashMap<String, Hold>,
    changed_holds: HashSet<String>,
    resuming: HashSet<String>,
    /// No lane resumes from below this.
    resume_floor: u64,
    /// The resuming lanes with nothing queued.
    starved: Vec<String>,
}

impl Window {
    pub fn new(ledger: &Ledger, holds: impl Iterator<Item = Hold>, is_ordered: bool) -> Self {
        let holds: HashMap<_, _> = holds.map(|hold| (hold.lane.clone(), hold)).collect();
        let resuming = holds.values().filter(|hold| hold.resume_after.is_some());
        let starved: Vec<_> = resuming.map(|hold| hold.lane.clone()).collect();
        Self {
            is_ordered,
            through: ledger.through,
            inherited_through: ledger.through.position,
            unread: ledger.pending.iter().copied().collect(),
            resuming: starved.iter().cloned().collect(),
            resume_floor: holds.values().filter_map(|hold| hold.resume_after).min().unwrap_or(0),
            starved,
            holds,
            ..Self::default()
        }
    }

    /// The position after which reading must begin.
    pub fn read_after(&self) -> u64 {
        self.unread.first().map_or(self.through.position, |first| first.saturating_sub(1))
    }

    /// The position up to which nothing waits to be handled.
    pub fn position(&self) -> u64 {
        let pending = self.pending.first().map(|first| first - 1);
        let resuming = (!self.resuming.is_empty()).then_some(self.resume_floor);
        pending.into_iter().chain(resuming).fold(self.read_after(), u64::min)
    }

    pub fn ledger(&self, orders: u64) -> Ledger {
        let pending = self.pending.union(&self.unread).copied().collect();
        Ledger { through: self.through, pending, position: self.position(), orders }
    }

    /// The lanes whose holds are to be stored, or deleted, with the next ledger.
    pub fn take_changed_holds(&mut self) -> impl Iterator<Item = (Option<&Hold>, String)> {
        self.changed_holds.drain().map(|lane| (self.holds.get(&lane), lane))
    }

    pub fn is_full(&self) -> bool {
        self.queued_events >= EVENTS || self.queued_bytes >= BYTES
    }

    /// Takes in a page of the subscription, which has looked as far as `through`.
    pub fn admit<'a>(&mut self, events: impl Iterator<Item = Event<'a>>, through: Checkpoint) {
        for event in events {
            let position = event.position();
            if position <= self.inherited_through && !self.unread.contains(&position) {
                continue;
            }
            let lane = match self.is_ordered {
                true => event.stream().to_owned(),
                false => format!("{}@{position}", event.stream()),
            };
            if !self.holds.contains_key(&lane) {
                self.pending.insert(position);
                self.enqueue(lane, event);
            }
        }
        self.unread = self.unread.split_off(&(through.position + 1));
        if through.position > self.through.position {
            self.through = through;
        }
    }

    /// A resuming lane that needs its next events from the log, and the position they follow.
    pub fn take_starved(&mut self) -> Option<(Hold, u64)> {
        // An unread event of the lane would be handled a second time once the hold is gone.
        if self.is_full() || !self.unread.is_empty() {
            return None;
        }
        let hold = self.holds.get(&self.starved.pop()?)?;
        Some((hold.clone(), hold.resume_after?))
    }

    /// Gives a starved lane its next events. With none, it has caught up, and its hold ends.
    pub fn refill<'a>(&mut self, lane: String, events: impl Iterator<Item = Event<'a>>) {
        events.for_each(|event| self.enqueue(lane.clone(), event));
        if !self.queues.contains_key(&lane) {
            self.holds.remove(&lane);
            self.resuming.remove(&lane);
            self.changed_holds.insert(lane);
        }
    }

    fn enqueue(&mut self, lane: String, event: Event<'_>) {
        self.queued_events += 1;
        self.queued_bytes += event.body().len();
        let queue = self.queues.entry(lane).or_insert_with_key(|lane| {
            self.ready.push(lane.clone());
            VecDeque::new()
        });
        queue.push_back(event.into());
    }

    /// The lanes that can be handled now, each with its first events, which stay queued.
    pub fn take_ready(&mut self, count: usize) -> impl Iterator<Item = (Vec<OwnedEvent>, String)> {
        let queues = &self.queues;
        self.ready.drain(..).filter_map(move |lane| {
            Some((queues.get(&lane)?.iter().take(count).cloned().collect(), lane))
        })
    }

    /// Notes that the lane's first `count` events are handled.
    pub fn handled(&mut self, lane: String, count: usize) {
        let last = self.dequeue(&lane, count);
        if let Some(hold) = self.holds.get_mut(&lane) {
            hold.resume_after = last;
            self.changed_holds.insert(lane.clone());
        }
        if self.queues.contains_key(&lane) {
            self.ready.push(lane);
        } else if self.resuming.contains(&lane) {
            self.starved.push(lane);
        }
    }

    /// Parks the lane's first event, unless too many are parked.
    pub fn park(&mut self, lane: String, parked: Parked) -> bool {
        if self.holds.len() >= HOLDS && !self.holds.contains_key(&lane) {
            return false;
        }
        self.dequeue(&lane, usize::MAX);
        self.resuming.remove(&lane);
        self.changed_holds.insert(lane.clone());
        let is_whole_stream = lane == parked.event.stream;
        self.holds.insert(lane.clone(), Hold { lane, parked, is_whole_stream, resume_after: None });
        true
    }

    /// Gives the position of the last event that it took.
    fn dequeue(&mut self, lane: &str, count: usize) -> Option<u64> {
        let queue = self.queues.get_mut(lane)?;
        let mut last = None;
        for event in queue.drain(..count.min(queue.len())) {
            self.queued_events -= 1;
            self.queued_bytes -= event.get().body().len();
            self.pending.remove(last.insert(event.get().position()));
        }
        if queue.is_empty() {
            self.queues.remove(lane);
        }
        last
    }
}
