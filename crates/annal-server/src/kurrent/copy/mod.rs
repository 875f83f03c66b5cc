//! Bringing another server's streams into a store.

mod client;
mod target;

use annal::{Error, NewEvent, Result, Store, Timestamp, limits};
use annal_core::{CellGuard, is_system};
use serde::{Deserialize, Serialize};

use self::{client::Client, target::Pending};
use super::{
    acl, append,
    state::{self, METADATA, Metadata, TOMBSTONE_TYPE, owner_of},
    values::{self, END},
    wire,
};
use crate::versioned;

/// Copies the users' streams of a live KurrentDB server, with their metadata and deletions. Each
/// event keeps its id and revision, and has its time as `occurred_at`.
pub struct Migration {
    client: Client,
}

/// What a run of a [`Migration`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Migrated {
    /// How many events it added.
    pub added: u64,
    /// How many more it added in place of events that the server had scavenged.
    pub placeholders: u64,
}

/// The last event of the source's `$all` that was dealt with.
#[derive(Serialize, Deserialize)]
struct Progress {
    commit: u64,
    prepare: u64,
    id: annal::Uuid,
}

impl Migration {
    /// Whether `url` is a connection string such as `kurrentdb://host:2113`.
    pub fn is_source(url: &str) -> bool {
        client::after_scheme(url).is_some()
    }

    /// A migration from the server that a connection string names.
    pub fn from_url(url: &str) -> Result<Self> {
        Ok(Self { client: Client::new(url)? })
    }

    /// Adds what `store` does not have yet, up to the server's present end. It can be stopped at
    /// any moment and run again. `on_progress` is told how many events were added so far.
    pub async fn run(&self, store: &Store, on_progress: impl Fn(u64)) -> Result<Migrated> {
        let key = format!("migrations/kurrent/{}", self.client.address);
        let mut reading = match versioned::get(store, &key).await? {
            None => self.client.read_all(None).await?,
            Some((progress, _)) => self.resume(progress).await?,
        };
        let (mut pending, mut migrated) = (Pending::default(), Migrated::default());
        let mut progress = None;
        loop {
            let next = reading.next().await?;
            let is_last = next.is_none();
            if let Some(recorded) = next {
                let id = values::id_of(recorded.id.as_ref())?;
                progress =
                    Some(Progress { commit: recorded.commit, prepare: recorded.prepare, id });
                pending.extend(convert(recorded)?);
            }
            if (is_last || pending.is_full())
                && let Some(progress) = progress.take()
            {
                std::mem::take(&mut pending).store(store, &mut migrated).await?;
                versioned::set(store, &key, &progress, CellGuard::Any).await?;
                on_progress(migrated.added);
            }
            if is_last {
                return Ok(migrated);
            }
        }
    }

    /// Goes on after the last event, if the server still has that. Otherwise it was scavenged or
    /// this is another server, and every event is compared with the store's.
    async fn resume(
        &self,
        Progress { commit, prepare, id }: Progress,
    ) -> Result<client::Reading<'_>> {
        if let Ok(mut reading) =
            self.client.read_all(Some(wire::Position { commit, prepare })).await
            && let Ok(Some(first)) = reading.next().await
            && values::id_of(first.id.as_ref())? == id
        {
            return Ok(reading);
        }
        self.client.read_all(None).await
    }
}

/// The event with its version, unless it is the server's own.
fn convert(recorded: wire::Recorded) -> Result<Option<(NewEvent, u64)>> {
    let wire::Recorded { id, stream, revision, properties, metadata, data, .. } = recorded;
    let stream = String::from_utf8_lossy(&stream.unwrap_or_default().name).into_owned();
    let owner = owner_of(&stream).filter(|_| stream.starts_with(METADATA));
    if is_system(&stream) && owner.is_none() {
        return Ok(None);
    }
    let at_fault =
        |cause: String| Error::invalid(format!("revision {revision} of {stream:?}"), cause);
    limits::check_name("stream", &stream).map_err(|cause| at_fault(cause.to_string()))?;
    let created = values::property(&properties, "created").and_then(|it| it.parse::<i64>().ok());
    let event = append::event_of(&stream, wire::Proposed { id, properties, metadata, data });
    let mut event = event.map_err(|status| at_fault(status.message))?;
    event.occurred_at = created.map(|ticks| Timestamp::from_micros(ticks / 10));
    if revision >= END && event.event_type == TOMBSTONE_TYPE {
        let tombstone = NewEvent { stream: state::tombstone(&stream).stream, ..event };
        return Ok(owner.is_none().then_some((tombstone, 1)));
    }
    if owner.is_some() {
        acl::mark(&Metadata::parse(event.data.as_bytes()).unwrap_or_default(), &mut event);
    }
    event.check().map_err(|cause| at_fault(cause.to_string()))?;
    Ok(Some((event, revision.saturating_add(1))))
}
