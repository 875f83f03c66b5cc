//! A request to add events, and its answer.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
};

use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::{
    Batch, Checkpoint, Conflict, Error, Fingerprint, IdempotencyKey, KeyId, Mark, NewEvent, Query,
    Result, Timestamp, limits,
};

/// What a stream must be like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// It has exactly this many events. 0 means that it does not exist.
    Version(u64),
    /// It has at least one event.
    Exists,
}

impl Expected {
    /// Refuses a `stream` whose version, `actual`, is not as expected.
    #[inline]
    pub fn check(self, stream: &str, actual: u64) -> Result<()> {
        match self {
            Self::Version(version) if version == actual => Ok(()),
            Self::Exists if actual > 0 => Ok(()),
            expected => Err(Conflict::Version { stream: stream.into(), expected, actual }.into()),
        }
    }
}

impl From<u64> for Expected {
    fn from(version: u64) -> Self {
        Self::Version(version)
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => write!(formatter, "be at version {version}"),
            Self::Exists => formatter.write_str("exist"),
        }
    }
}

/// Something that must be true of the log for an append to happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// A stream, which the append need not write, is as expected.
    Stream {
        /// Its name.
        stream: String,
        /// What it must be like.
        expected: Expected,
    },
    /// No event that matches `query` has a position above `after`.
    NoMatch {
        /// The events that would change the writer's mind.
        query: Query,
        /// How far the writer had read.
        after: u64,
    },
    /// The log still holds this position with this mark.
    History(Checkpoint),
    /// The key store has this key or its tombstone. Only a backend that a failover can take back
    /// in time needs to look. If the key is lost, the error is [`Error::Unavailable`].
    KeyKept {
        /// Whose it is.
        subject: String,
        /// The key that the append's personal fields are encrypted under.
        key: KeyId,
    },
}

/// Events to store together or not at all. With no events it only checks.
///
/// A backend looks at the key first, then at supplied ids, then at the conditions in order, so a
/// retry gets its first receipt even though its conditions no longer hold. Of the ids that are
/// already in their streams the first counts, and where one was stored twice, its oldest event.
#[derive(Clone, Debug, Default)]
pub struct Append {
    /// The events, over any number of streams.
    pub events: Vec<NewEvent>,
    /// What must be true before them.
    pub conditions: Vec<Condition>,
    /// The request's key. It is stored only with events.
    pub key: Option<IdempotencyKey>,
    /// Stores events even if their supplied ids are already in their streams.
    pub allow_repeated_ids: bool,
}

impl Append {
    /// An append of `events` with no conditions.
    pub fn new(events: impl IntoIterator<Item = NewEvent>) -> Self {
        Self { events: events.into_iter().collect(), ..Self::default() }
    }

    /// Requires `stream` to be at a version, or to exist.
    #[must_use]
    pub fn expect(mut self, stream: impl Into<String>, expected: impl Into<Expected>) -> Self {
        self.conditions
            .push(Condition::Stream { stream: stream.into(), expected: expected.into() });
        self
    }

    /// Requires that no event matching `query` has a position above `after`.
    #[must_use]
    pub fn unless(mut self, query: impl Into<Query>, after: u64) -> Self {
        self.conditions.push(Condition::NoMatch { query: query.into(), after });
        self
    }

    /// Makes the append safe to retry: the same events under this key are stored once.
    #[must_use]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        let fingerprint = Fingerprint::of_events(&self.events);
        self.key = Some(IdempotencyKey { key: key.into(), fingerprint });
        self
    }

    /// Refuses an append that is malformed or past a limit. Every backend calls this.
    pub fn check(&self) -> Result<()> {
        limits::check("conditions", self.conditions.len(), limits::APPEND_EVENTS, "conditions")?;
        check_events(self.events.iter())?;
        if let Some(key) = &self.key {
            limits::check_name("key", &key.key)?;
        }
        for (index, condition) in self.conditions.iter().enumerate() {
            match condition {
                Condition::Stream { stream, .. } => limits::check_name("stream", stream),
                Condition::NoMatch { query, .. } => query.check(),
                Condition::History(_) => Ok(()),
                Condition::KeyKept { subject, .. } => limits::check_name("subject", subject),
            }
            .map_err(|error| error.within(format_args!("conditions[{index}]")))?;
        }
        if self.allow_repeated_ids || self.events.len() < 2 {
            return Ok(());
        }
        let mut seen = HashSet::new();
        let mut ids = self.events.iter().filter_map(|event| Some((&event.stream, event.id?)));
        match ids.find(|&id| !seen.insert(id)) {
            Some((stream, id)) => {
                Err(Error::invalid("id", format!("{id} is given twice for stream {stream:?}")))
            }
            None => Ok(()),
        }
    }
}

/// The refusal of the append at which a chain was cut for being malformed, if it was.
#[must_use]
pub struct Cut(Option<Error>);

impl Cut {
    /// Leaves in `chain` what comes before its first append that fails [`Append::check`].
    pub fn at_first_invalid(chain: &mut Vec<Append>) -> Self {
        let invalid =
            chain.iter().enumerate().find_map(|(index, it)| Some((index, it.check().err()?)));
        chain.truncate(invalid.as_ref().map_or(usize::MAX, |(index, _)| *index));
        Self(invalid.map(|(_, error)| error))
    }

    /// The whole chain's answers, given those to what was left of it.
    pub fn complete(self, mut answers: Vec<Result<Receipt>>) -> Vec<Result<Receipt>> {
        if answers.last().is_none_or(|last| last.as_ref().is_ok_and(|last| !last.duplicate)) {
            answers.extend(self.0.map(Err));
        }
        answers
    }
}

impl From<NewEvent> for Append {
    fn from(event: NewEvent) -> Self {
        Self::new([event])
    }
}

/// Holds the events of one append to the limits.
pub(crate) fn check_events<'a>(events: impl ExactSizeIterator<Item = &'a NewEvent>) -> Result<()> {
    limits::check("events", events.len(), limits::APPEND_EVENTS, "events")?;
    let (mut size_bytes, mut name_bytes) = (0, 0);
    for (index, event) in events.enumerate() {
        event.check().map_err(|error| error.within(format_args!("events[{index}]")))?;
        size_bytes += event.size_bytes();
        name_bytes += event.name_bytes();
    }
    limits::check("events", size_bytes, limits::APPEND_BYTES, "bytes")?;
    limits::check("events", name_bytes, limits::APPEND_BYTES, "bytes of names and tags")
}

/// Proof that an append is on disk. For one with no events, it describes the log's last event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The position of the append's last event.
    pub position: u64,
    /// How many events it has. They end at `position`, with no others between them.
    pub count: u64,
    /// Its mark.
    pub mark: Mark,
    /// When its events were recorded.
    pub recorded_at: Timestamp,
    /// The version that it brought each of its streams to, in the order of their last events.
    pub versions: Vec<(String, u64)>,
    /// Whether it was stored by an earlier request, so that this one wrote nothing.
    pub duplicate: bool,
}

impl Receipt {
    /// The receipt for a repeat of the append whose events are `earlier`.
    pub fn of_duplicate(earlier: &Batch) -> Self {
        let mut seen = HashSet::new();
        let last_of_each = earlier.iter().rev().filter(|event| seen.insert(event.stream()));
        let mut versions: Vec<_> =
            last_of_each.map(|event| (event.stream().to_owned(), event.version())).collect();
        versions.reverse();
        let last = earlier.last().map(|event| *event.header()).unwrap_or_default();
        Self {
            position: last.position,
            count: earlier.len() as u64,
            mark: last.mark,
            recorded_at: last.recorded_at,
            versions,
            duplicate: true,
        }
    }

    /// The version that the append brought `stream` to, if it wrote there.
    pub fn version(&self, stream: &str) -> Option<u64> {
        self.versions.iter().find(|(name, _)| name == stream).map(|&(_, version)| version)
    }

    /// The position with its mark.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { position: self.position, mark: self.mark }
    }
}

/// The public shape: `{"position":12,"versions":{"account-7":3},"duplicate":false}`.
impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let versions: BTreeMap<_, _> = self.versions.iter().map(|(name, at)| (name, at)).collect();
        let mut receipt = serializer.serialize_struct("Receipt", 3)?;
        receipt.serialize_field("position", &self.position)?;
        receipt.serialize_field("versions", &versions)?;
        receipt.serialize_field("duplicate", &self.duplicate)?;
        receipt.end()
    }
}
