//! Storing migrated events at exactly the versions that they had.

use std::collections::HashMap;

use annal::{Append, Error, NewEvent, Query, Result, Store, Uuid};

use super::Migrated;
use crate::kurrent::{
    acl::Notice,
    state::{self, PLACEHOLDER},
};

const APPEND_EVENTS: usize = 10_000;
const APPEND_BYTES: usize = 8 << 20;
/// The most revisions in a row that are filled in. More would be a damaged number.
const GAP_EVENTS: u64 = 1_000_000_000;

/// Events with their versions, in the source's order.
#[derive(Default)]
pub(super) struct Pending {
    events: Vec<(NewEvent, u64)>,
    size_bytes: usize,
}

impl Pending {
    pub fn extend(&mut self, event: Option<(NewEvent, u64)>) {
        self.size_bytes += event.as_ref().map_or(0, |(event, _)| event.size_bytes());
        self.events.extend(event);
    }

    pub fn is_full(&self) -> bool {
        self.events.len() >= APPEND_EVENTS || self.size_bytes >= APPEND_BYTES
    }

    /// Stores those that the store lacks, with a placeholder for each revision that the source does.
    pub async fn store(self, store: &Store, migrated: &mut Migrated) -> Result<()> {
        match Notice::of(self.events.iter().map(|(event, _)| event)) {
            Some(notice) => Box::pin(notice.guard(store, self.write(store, migrated))).await,
            None => self.write(store, migrated).await,
        }
    }

    async fn write(self, store: &Store, migrated: &mut Migrated) -> Result<()> {
        let mut streams = HashMap::<_, Vec<_>>::new();
        for (event, version) in &self.events {
            streams.entry(&event.stream).or_default().push((*version, event.id));
        }
        let mut versions = HashMap::new();
        for (stream, mut events) in streams {
            if !events.is_sorted_by(|one, next| one.0 < next.0) {
                return Err(Error::invalid("from", format!("{stream:?} repeats a revision")));
            }
            let current = state::version(store, stream).await?;
            events.retain(|(version, _)| *version <= current);
            check_stored(store, stream, &events).await?;
            versions.insert(stream.clone(), current);
        }
        let mut writer =
            Writer { store, append: Append::default(), first_versions: HashMap::new() };
        for (event, version) in self.events {
            let Some(reached) = versions.get_mut(&event.stream).filter(|it| **it < version) else {
                continue;
            };
            let current = std::mem::replace(reached, version);
            if version - current > GAP_EVENTS {
                let message =
                    format!("{:?} skips {} revisions", event.stream, version - current - 1);
                return Err(Error::invalid("from", message));
            }
            for missing in current + 1..version {
                let placeholder = NewEvent::new(&event.stream, PLACEHOLDER, "{}").tag(PLACEHOLDER);
                writer
                    .add(NewEvent { occurred_at: event.occurred_at, ..placeholder }, missing)
                    .await?;
                migrated.placeholders += 1;
            }
            writer.add(event, version).await?;
            migrated.added += 1;
        }
        writer.flush().await
    }
}

/// An earlier run stored these ids at these versions, unless something else wrote to the stream.
async fn check_stored(store: &Store, stream: &str, events: &[(u64, Option<Uuid>)]) -> Result<()> {
    let (Some((first, _)), Some((last, _))) = (events.first(), events.last()) else {
        return Ok(());
    };
    let reader = store.read(Query::stream(stream)).encrypted();
    let mut reader = reader.from_match(*first).limit(last - first + 1);
    let mut events = events.iter().peekable();
    while let Some(batch) = reader.next().await? {
        for stored in batch.iter() {
            if let Some((version, id)) = events.next_if(|(version, _)| *version == stored.version())
                && *id != Some(stored.id())
            {
                let revision = version - 1;
                let message =
                    format!("already holds another event as revision {revision} of {stream:?}");
                return Err(Error::invalid("to", message));
            }
        }
    }
    Ok(())
}

struct Writer<'a> {
    store: &'a Store,
    append: Append,
    first_versions: HashMap<String, u64>,
}

impl Writer<'_> {
    async fn add(&mut self, event: NewEvent, version: u64) -> Result<()> {
        self.first_versions.entry(event.stream.clone()).or_insert(version);
        self.append.events.push(event);
        if self.append.events.len() >= APPEND_EVENTS { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.append.events.is_empty() {
            return Ok(());
        }
        let append = Append { allow_repeated_ids: true, ..std::mem::take(&mut self.append) };
        let expect =
            |append: Append, (stream, first): (String, u64)| append.expect(stream, first - 1);
        self.store
            .backend()
            .append(self.first_versions.drain().fold(append, expect))
            .await
            .map(drop)
    }
}
