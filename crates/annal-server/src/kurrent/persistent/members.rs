//! A group's consumers, and the strategies that choose among them.

use annal::{Delivery, Event};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::definition::Strategy;
use crate::kurrent::{render, wire};

pub(super) struct Member {
    pub id: u64,
    pub outbox: mpsc::Sender<Delivery>,
    /// Counts its free slots and its events too.
    pub info: wire::ConsumerInfo,
}

impl Member {
    /// A time-out frees a slot, but the event may still wait in the outbox of a stalled consumer.
    fn has_room(&self) -> bool {
        self.info.free_slots > 0 && self.outbox.capacity() > 0 && !self.outbox.is_closed()
    }
}

pub(super) struct Members {
    pub strategy: Strategy,
    pub all: Vec<Member>,
    /// Whose turn is next, in a round.
    pub next: usize,
}

impl Members {
    pub fn have_room(&self) -> bool {
        self.all.iter().any(Member::has_room)
    }

    /// The index of the member that is to get `event`, if it can take it now.
    pub fn choose(&self, event: Event<'_>) -> Option<usize> {
        let count = self.all.len().max(1);
        let pinned = |key: &str| {
            let hash = blake3::hash(key.as_bytes()).as_bytes().first_chunk().copied();
            (u32::from_le_bytes(hash.unwrap_or_default()) as usize % count, 1)
        };
        let (first, candidates) = match self.strategy {
            Strategy::DispatchToSingle => (0, count),
            Strategy::RoundRobin => (self.next, count),
            Strategy::Pinned => pinned(source_of(event)),
            Strategy::PinnedByCorrelation => {
                pinned(correlation_of(event).as_deref().unwrap_or_else(|| source_of(event)))
            }
        };
        let mut indexes = (first..first + candidates).map(|index| index % count);
        indexes.find(|index| self.all.get(*index).is_some_and(Member::has_room))
    }
}

/// The event's stream or, for a link, its target's.
fn source_of(event: Event<'_>) -> &str {
    render::target_of(event).map_or(event.stream(), |(_, stream)| stream)
}

fn correlation_of(event: Event<'_>) -> Option<String> {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "$correlationId", alias = "correlation_id")]
        correlation: String,
    }
    serde_json::from_slice::<Metadata>(event.metadata()).ok().map(|it| it.correlation)
}
