//! Random requests that a seed replays.

use std::collections::VecDeque;

use fastrand::Rng;

use super::Model;
use crate::{
    Append, Checkpoint, Condition, Expected, NewEvent, PersonalField, Query, QueryItem, Read,
    TermKind, TermList, Timestamp, Uuid, category_of,
};

// The pools are small so that requests meet, and share names so that kinds of term cannot be
// mixed up unnoticed.
const STREAMS: &[&str] =
    &["a-1", "a-2", "a-10", "a", "a-b-1", "ab-1", "b-1", "é-1", "-1", "$own-1", "$own"];
const CATEGORIES: &[&str] = &["a", "ab", "b", "é", "many", "$own", "unused"];
const TYPES: &[&str] = &["Opened", "Open", "Closed", "a", "a-1"];
const TAGS: &[&str] = &["red", "green", "blue", "a", "a-1", "$own"];
const SUBJECTS: &[&str] = &["ann", "bob", "a"];
/// How many earlier appends are kept to be sent again.
const REMEMBERED: usize = 64;

/// A seeded source of appends, reads and lists of names. It looks at a [`Model`] only to make
/// conditions that often hold, so it can go on after a crash has cost the model its tail.
pub struct Workload {
    random: Rng,
    sent: VecDeque<Append>,
    /// Pools of keys, ids and streams grow with this, so that some are always unused.
    appends: u64,
    largest_bytes: usize,
}

impl Workload {
    /// The workload of this seed.
    pub fn new(seed: u64) -> Self {
        let random = Rng::with_seed(seed);
        Self { random, sent: VecDeque::new(), appends: 0, largest_bytes: 20_000 }
    }

    /// Sets the size of the largest data, which is otherwise 20,000 bytes. Most is far smaller.
    #[must_use]
    pub fn largest_bytes(mut self, size_bytes: usize) -> Self {
        self.largest_bytes = size_bytes;
        self
    }

    /// One to four appends, for a log that is like `model`. About a third are refused or repeats.
    pub fn chain(&mut self, model: &Model) -> Vec<Append> {
        let length = if self.one_in(3) { self.random.usize(2..=4) } else { 1 };
        let mut chain = Vec::new();
        for _ in 0..length {
            let append = self.append(model, &chain);
            chain.push(append);
        }
        chain
    }

    /// A read of a log that is like `model`. A few are invalid or from another history.
    pub fn read(&mut self, model: &Model) -> Read {
        let from_match = self.one_in(4).then(|| self.random.u64(1..12));
        let mut read = match from_match {
            Some(_) if !self.one_in(20) => {
                let mut item = QueryItem::default();
                self.narrow(&mut item);
                Read::new(Query { items: vec![item], system: self.one_in(3) })
            }
            _ => Read::new(self.query()),
        };
        read.from_match = from_match;
        read.backwards = self.one_in(3);
        if self.one_in(3) {
            read.after = self.position(model);
        }
        if self.one_in(3) {
            read.before = self.position(model);
        }
        if self.one_in(3) {
            read.limit = self.random.u64(0..8);
        }
        if self.one_in(5) {
            read.history = self.checkpoint(model);
        }
        read
    }

    /// A request for names.
    pub fn term_list(&mut self) -> TermList {
        TermList {
            kind: [TermKind::Stream, TermKind::Category, TermKind::Type][self.random.usize(..3)],
            prefix: self.pick(&["", "", "", "a", "a-1", "many-1", "Open", "$", "é", "z"]),
            after: self.one_in(3).then(|| self.pick(&["", "a", "a-1", "Open", "many-2", "z"])),
            limit: if self.one_in(2) { self.random.usize(0..5) } else { usize::MAX },
        }
    }

    fn append(&mut self, model: &Model, earlier: &[Append]) -> Append {
        if !self.sent.is_empty() && self.one_in(10) {
            let mut again = self.sent[self.random.usize(..self.sent.len())].clone();
            again.allow_repeated_ids ^= self.one_in(5);
            return again;
        }
        self.appends += 1;
        let count = match self.random.u8(..20) {
            0 => 0,
            1 => self.random.usize(5..30),
            2..8 => self.random.usize(2..5),
            _ => 1,
        };
        let with_ids = self.one_in(4);
        let mut append = Append::new((0..count).map(|_| self.event(with_ids)));
        append.allow_repeated_ids = self.one_in(8);
        for _ in 0..self.random.usize(..3) {
            let condition = self.condition(model, earlier, &append);
            append.conditions.push(condition);
        }
        if self.one_in(3) {
            append = append.key(format!("key-{}", self.random.u64(..self.appends + 4)));
        }
        self.sent.truncate(REMEMBERED - 1);
        self.sent.push_front(append.clone());
        append
    }

    fn event(&mut self, with_id: bool) -> NewEvent {
        let size_bytes = match self.random.u8(..40) {
            0 => self.largest_bytes,
            1..8 => self.largest_bytes.min(600),
            _ => self.largest_bytes.min(30),
        };
        let size_bytes = self.random.usize(..=size_bytes);
        let mut event = NewEvent::new(self.stream(), self.pick(TYPES), "");
        if self.one_in(5) {
            let mut bytes = vec![0; size_bytes];
            self.random.fill(&mut bytes);
            event.data = bytes.into();
            if self.one_in(2) {
                event = event.content_type("application/octet-stream");
            }
        } else {
            let (cents, note) = (self.random.u32(..), "note ".repeat(size_bytes / 5));
            event.data = format!(r#"{{"cents":{cents}.00,"note":"{note}"}}"#).into();
            while self.one_in(6) {
                let subject = self.pick(SUBJECTS);
                event.personal.push(PersonalField { pointer: "/note".into(), subject });
            }
        }
        event.tags = (0..self.random.usize(..4)).map(|_| self.pick(TAGS)).collect();
        event.metadata = self.pick(&["", "", r#"{"user":"ann"}"#, "not JSON"]).into();
        event.schema_version = if self.one_in(8) { self.random.u32(1..) } else { 1 };
        event.id = with_id.then(|| Uuid::from_u64_pair(0, self.random.u64(..self.appends + 8)));
        event.occurred_at =
            self.one_in(4).then(|| Timestamp::from_micros(self.random.i64(-1 << 50..1 << 52)));
        event
    }

    fn condition(&mut self, model: &Model, earlier: &[Append], append: &Append) -> Condition {
        let chained = || earlier.iter().flat_map(|append| &append.events);
        match self.random.u8(..10) {
            0 => Condition::History(self.checkpoint(model)),
            1..5 => {
                let head = model.head().position + chained().count() as u64;
                let after = match self.random.u8(..8) {
                    0 => self.position(model),
                    1..4 => head.saturating_sub(self.random.u64(1..5)),
                    _ => head,
                };
                Condition::NoMatch { query: self.query(), after }
            }
            _ => {
                let stream = match append.events.first() {
                    Some(event) if !self.one_in(4) => event.stream.clone(),
                    _ => self.stream(),
                };
                let version = model.log.version(&stream)
                    + chained().filter(|event| event.stream == stream).count() as u64;
                let expected = match self.random.u8(..12) {
                    0 => Expected::Exists,
                    1 => Expected::Version(self.random.u64(..version + 2)),
                    _ => Expected::Version(version),
                };
                Condition::Stream { stream, expected }
            }
        }
    }

    fn query(&mut self) -> Query {
        let count = if self.one_in(3) { self.random.usize(2..5) } else { 1 };
        let mut items = vec![QueryItem::default(); count];
        for item in &mut items {
            for _ in 0..[0, 1, 1, 1, 1, 2, 2, 2, 3, 4][self.random.usize(..10)] {
                self.narrow(item);
            }
        }
        Query { items, system: self.one_in(4) }
    }

    fn narrow(&mut self, item: &mut QueryItem) {
        match self.random.u8(..10) {
            0..2 => item.stream = Some(self.stream()),
            2..4 => {
                let of_stream = item.stream.as_deref().map(category_of);
                item.category = match of_stream.filter(|name| !name.is_empty()) {
                    Some(name) if self.one_in(2) => Some(name.to_owned()),
                    _ => Some(self.pick(CATEGORIES)),
                }
            }
            4..6 => item.types.push(self.pick(TYPES)),
            6..9 => item.tags.push(self.pick(TAGS)),
            _ => item.subject = Some(self.pick(SUBJECTS)),
        }
    }

    fn stream(&mut self) -> String {
        if self.one_in(5) {
            return format!("many-{}", self.random.u64(..self.appends / 4 + 2));
        }
        self.pick(STREAMS)
    }

    /// Up to a little beyond the head.
    fn position(&mut self, model: &Model) -> u64 {
        if self.one_in(40) { u64::MAX } else { self.random.u64(..model.head().position + 3) }
    }

    fn checkpoint(&mut self, model: &Model) -> Checkpoint {
        let event = model.events().get(self.random.usize(..=model.events().len()));
        let mut checkpoint = event.map_or(Checkpoint::START, |event| event.checkpoint());
        match self.random.u8(..12) {
            0 => checkpoint.mark.0 ^= 1,
            1 => checkpoint.position += 1,
            _ => {}
        }
        checkpoint
    }

    fn pick(&mut self, pool: &[&str]) -> String {
        pool[self.random.usize(..pool.len())].to_owned()
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }
}
