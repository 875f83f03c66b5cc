//! The events that a reactor has read and not yet dealt with, in a queue for each lane.
//!
//! A lane is what is handled in order: a stream or, in an unordered reactor, one event.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    ops::Range,
};

use annal_core::{Checkpoint, Event, OwnedEvent};
use foldhash::{HashMap, HashSet};

use super::{
    ledger::{Hold, Ledger, Parked},
    relay::{Convoy, Pace},
};

pub(super) const EVENTS: usize = 4096;
const BYTES: usize = 32 << 20;
const SPARE_EVENTS: usize = 4;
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
    /// The memory of short queues that have emptied. Most lanes last for one event.
    spare_queues: Vec<(String, VecDeque<OwnedEvent>)>,
    queued_events: usize,
    queued_bytes: usize,
    /// The lanes with events queued and none being handled.
    ready: VecDeque<String>,
    holds: HashMap<String, Hold>,
    changed_holds: HashSet<String>,
    /// The held lanes that are not parked, by the position that each is handled up to.
    resuming: BTreeSet<(u64, String)>,
    /// The resuming lanes with nothing queued.
    starved: VecDeque<String>,
}

impl Window {
    pub fn new(ledger: &Ledger, holds: impl Iterator<Item = Hold>, is_ordered: bool) -> Self {
        let holds: HashMap<_, _> = holds.map(|hold| (hold.lane.clone(), hold)).collect();
        let resuming: BTreeSet<_> = holds
            .values()
            .filter_map(|hold| Some((hold.resume_after?, hold.lane.clone())))
            .collect();
        Self {
            is_ordered,
            through: ledger.through,
            inherited_through: ledger.through.position,
            unread: ledger.pending.iter().copied().collect(),
            starved: resuming.iter().map(|(_, lane)| lane.clone()).collect(),
            resuming,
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
        let resuming = self.resuming.first().map(|(after, _)| *after);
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
    pub fn admit(&mut self, events: impl Iterator<Item = OwnedEvent>, through: Checkpoint) {
        for owned in events {
            let event = owned.get();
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
                self.enqueue(lane, owned);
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
        let hold = self.holds.get(&self.starved.pop_front()?)?;
        Some((hold.clone(), hold.resume_after?))
    }

    /// Gives a starved lane its next events. With none, it has caught up, and its hold ends.
    pub fn refill<'a>(&mut self, lane: String, events: impl Iterator<Item = Event<'a>>) {
        events.for_each(|event| self.enqueue(lane.clone(), event.into()));
        if !self.queues.contains_key(&lane) {
            self.move_hold(&lane, None);
            self.holds.remove(&lane);
        }
    }

    fn enqueue(&mut self, lane: String, event: OwnedEvent) {
        self.queued_events += 1;
        self.queued_bytes += event.get().body().len();
        if let Some(queue) = self.queues.get_mut(&lane) {
            return queue.push_back(event);
        }
        let (mut name, mut queue) = self.spare_queues.pop().unwrap_or_default();
        name.clone_from(&lane);
        queue.push_back(event);
        self.queues.insert(name, queue);
        self.ready.push_back(lane);
    }

    /// The lanes that can be handled now, each with its first events, which stay queued.
    pub fn take_ready(&mut self, count: usize) -> impl Iterator<Item = (Vec<OwnedEvent>, String)> {
        let queues = &self.queues;
        self.ready.drain(..).filter_map(move |lane| {
            Some((queues.get(&lane)?.iter().take(count).cloned().collect(), lane))
        })
    }

    /// As many of those as make one of a relay's batches, the lanes that have waited longest first.
    pub fn take_convoy(&mut self, pace: Pace) -> Option<Convoy> {
        let mut convoy = Convoy::default();
        while convoy.events.len() < pace.batch_events
            && let Some(lane) = self.ready.pop_front()
            && let Some(queue) = self.queues.get(&lane)
        {
            let room = pace.stream_events.min(pace.batch_events - convoy.events.len());
            convoy.events.extend(queue.iter().take(room).cloned());
            convoy.lanes.push((lane, queue.len().min(room)));
        }
        (!convoy.events.is_empty()).then_some(convoy)
    }

    /// Notes that the lane's first `count` events are handled.
    pub fn handled(&mut self, lane: String, count: usize) {
        let last = self.dequeue(&lane, 0..count);
        self.move_hold(&lane, last);
        if self.queues.contains_key(&lane) {
            self.ready.push_back(lane);
        } else if self.holds.contains_key(&lane) {
            self.starved.push_back(lane);
        }
    }

    /// Lets go of the events behind a stream's `first`, which has failed, so that they leave room
    /// for other streams. They are read again when it has been handled.
    pub fn set_back(&mut self, lane: &str, first: Event<'_>) {
        if lane != first.stream() {
            return;
        }
        self.dequeue(lane, 1..usize::MAX);
        self.pending.remove(&first.position());
        self.hold(lane, Parked { event: first.into(), cause: String::new(), attempts: 0 });
        self.move_hold(lane, Some(first.position() - 1));
    }

    /// Parks the lane's first event, unless too many are parked.
    pub fn park(&mut self, lane: &str, parked: Parked) -> bool {
        if self.holds.len() >= HOLDS + self.resuming.len() {
            return false;
        }
        self.dequeue(lane, 0..usize::MAX);
        self.hold(lane, parked);
        true
    }

    fn hold(&mut self, lane: &str, parked: Parked) {
        self.move_hold(lane, None);
        self.changed_holds.insert(lane.to_owned());
        let (is_whole_stream, lane) = (lane == parked.event.stream, lane.to_owned());
        self.holds.insert(lane.clone(), Hold { lane, parked, is_whole_stream, resume_after: None });
    }

    /// Changes where the lane resumes, if it is held.
    fn move_hold(&mut self, lane: &str, resume_after: Option<u64>) {
        let Some(hold) = self.holds.get_mut(lane) else { return };
        if let Some(before) = mem::replace(&mut hold.resume_after, resume_after) {
            self.resuming.remove(&(before, lane.to_owned()));
        }
        self.resuming.extend(resume_after.map(|after| (after, lane.to_owned())));
        self.changed_holds.insert(lane.to_owned());
    }

    /// Gives the position of the last event that it took.
    fn dequeue(&mut self, lane: &str, places: Range<usize>) -> Option<u64> {
        let queue = self.queues.get_mut(lane)?;
        let mut last = None;
        for event in queue.drain(places.start..places.end.min(queue.len())) {
            self.queued_events -= 1;
            self.queued_bytes -= event.get().body().len();
            self.pending.remove(last.insert(event.get().position()));
        }
        if queue.is_empty() {
            let emptied = self.queues.remove_entry(lane);
            self.spare_queues.extend(emptied.filter(|(_, queue)| queue.capacity() <= SPARE_EVENTS));
        }
        last
    }
}
