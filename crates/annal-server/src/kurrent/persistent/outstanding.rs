//! The events that consumers have been given and have not answered for, in time or not.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use annal::{Event, HandlerError, Job, Uuid};

pub(super) enum Verdict {
    Handled,
    Retry(String),
    Park(String),
}

/// The id that consumers answer with, and the event's position, since ids may repeat.
type Key = (Uuid, u64);

/// One delivery of an event.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Attempt {
    pub member: u64,
    key: Key,
    serial: u64,
}

#[derive(Default)]
struct Unanswered {
    /// The members that owe an answer for it.
    owing: Vec<u64>,
    /// The attempt that is still in time.
    current: Option<(Attempt, Job)>,
}

#[derive(Default)]
pub(super) struct Outstanding {
    events: BTreeMap<Key, Unanswered>,
    /// The positions of those that were acknowledged between two attempts.
    late_acks: HashSet<u64>,
    attempts: u64,
}

impl Outstanding {
    pub fn lend(&mut self, member: u64, id: Uuid, job: Job) -> Attempt {
        self.attempts += 1;
        let attempt = Attempt { member, key: (id, job.event().position()), serial: self.attempts };
        let event = self.events.entry(attempt.key).or_default();
        if !event.owing.contains(&member) {
            event.owing.push(member);
        }
        event.current = Some((attempt, job));
        attempt
    }

    /// Notes that an attempt is answered or out of time.
    pub fn end(&mut self, attempt: Attempt) {
        if let Some(event) = self.events.get_mut(&attempt.key) {
            event.current.take_if(|(current, _)| *current == attempt);
        }
    }

    /// An ack counts however late it is. A late nack does not, as the time-out has acted for it.
    pub fn settle(&mut self, member: u64, id: Uuid, verdict: &Verdict) {
        let is_held =
            |event: &Unanswered| event.current.as_ref().is_some_and(|it| it.0.member == member);
        let owed = self.events.range_mut((id, 0)..=(id, u64::MAX));
        let owed = owed.filter(|(_, event)| event.owing.contains(&member));
        let Some((&key, event)) = owed.min_by_key(|(_, event)| !is_held(event)) else { return };
        event.owing.retain(|other| *other != member);
        let is_handled = matches!(verdict, Verdict::Handled);
        let job = event.current.take_if(|(it, _)| is_handled || it.member == member).map(|it| it.1);
        if is_handled || event.owing.is_empty() {
            self.events.remove(&key);
        }
        match (verdict, job) {
            (Verdict::Handled, job) => {
                if !job.is_some_and(Job::ack) {
                    self.late_acks.insert(key.1);
                }
            }
            (Verdict::Retry(cause), Some(job)) => job.retry(cause.as_str()),
            (Verdict::Park(cause), Some(job)) => job.park(cause.as_str()),
            (_, None) => {}
        }
    }

    pub fn has_late_acks(&self) -> bool {
        !self.late_acks.is_empty()
    }

    pub fn was_handled(&self, event: Event<'_>) -> bool {
        self.late_acks.contains(&event.position())
    }

    /// Ends the next attempt of an event that [was handled](Self::was_handled).
    pub fn close(&mut self, job: Job) {
        self.late_acks.remove(&job.event().position());
        job.ack();
    }

    /// Takes back what a member that has left was holding.
    pub fn recall(&mut self, member: u64) {
        self.events.retain(|_, event| {
            if let Some((_, job)) = event.current.take_if(|(it, _)| it.member == member) {
                give_back(job);
            }
            event.owing.retain(|other| *other != member);
            !event.owing.is_empty()
        });
    }
}

/// Puts an event back in line without using up an attempt.
pub(super) fn give_back(job: Job) {
    job.retry(HandlerError::busy(Some(Duration::ZERO), "its consumer left").impersonal());
}
