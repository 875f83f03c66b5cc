use std::{fmt, sync::Arc};

use super::{Event, batch::Entry};

/// One event that outlives its [`Batch`](crate::Batch). Clones share its bytes.
#[derive(Clone)]
pub struct OwnedEvent {
    entry: Entry,
    body: Arc<[u8]>,
}

impl OwnedEvent {
    /// The event.
    #[inline]
    pub fn get(&self) -> Event<'_> {
        Event { entry: &self.entry, bodies: &self.body }
    }
}

impl From<Event<'_>> for OwnedEvent {
    fn from(event: Event<'_>) -> Self {
        let (header, data_end, body) = (*event.header(), event.data().len(), event.body());
        Self { entry: Entry { header, start: 0, data_end, end: body.len() }, body: body.into() }
    }
}

impl fmt::Debug for OwnedEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(formatter)
    }
}
