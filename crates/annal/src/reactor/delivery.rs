use std::sync::Arc;

use annal_core::{Event, OwnedEvent, Uuid};

use crate::Metadata;

/// One attempt to have an event handled.
#[derive(Clone, Debug)]
pub struct Delivery {
    event: OwnedEvent,
    reactor: Arc<str>,
    attempt: u32,
    /// Which of the typed events that the stored one stands for.
    part: usize,
}

impl Delivery {
    pub(super) fn new(event: OwnedEvent, reactor: Arc<str>, attempt: u32) -> Self {
        Self { event, reactor, attempt, part: 0 }
    }

    pub(super) fn part(&self, part: usize) -> Self {
        Self { part, ..self.clone() }
    }

    /// The event.
    pub fn event(&self) -> Event<'_> {
        self.event.get()
    }

    /// Which attempt this is, from 1. The count begins again when the reactor does.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The same each time that this reactor gets this event, in any process and any copy of the
    /// store. Give it to whatever the handler calls, as an idempotency key.
    pub fn key(&self) -> Uuid {
        // Keys live on in other systems, so this must never change. An id that the writer supplied
        // is unique only within its stream. Names hold no line breaks.
        let (reactor, event, part) = (&self.reactor, self.event(), self.part);
        let named = format!("{reactor}\n{}\n{}\n{part}", event.stream(), event.id());
        let mut bytes = [0; 16];
        blake3::Hasher::new().update(named.as_bytes()).finalize_xof().fill(&mut bytes);
        uuid::Builder::from_custom_bytes(bytes).into_uuid()
    }

    /// The metadata for events that follow from this one.
    pub fn metadata(&self) -> Metadata {
        Metadata::following(self.event())
    }
}
