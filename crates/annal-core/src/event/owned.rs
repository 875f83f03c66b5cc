use std::{fmt, sync::Arc};

use super::{Batch, Event, batch::Entry};

/// Neighbours share an allocation of this size, which one that is kept holds on to.
const SHARED_BYTES: usize = 8 << 10;

/// One event that outlives its [`Batch`]. Clones share its bytes.
#[derive(Clone)]
pub struct OwnedEvent {
    entry: Entry,
    body: Arc<[u8]>,
}

impl OwnedEvent {
    /// Each event of `batch`, with far fewer allocations than one by one.
    pub fn each_of(batch: &Batch) -> impl Iterator<Item = Self> {
        let (mut offset, mut body) = (0, Arc::<[u8]>::default());
        batch.iter().map(move |Event { entry, bodies }| {
            let Entry { header, start, data_end, end } = *entry;
            if end > offset + body.len() {
                let shared = start..(start + SHARED_BYTES).clamp(end, batch.size_bytes());
                (offset, body) = (start, bodies.get(shared).unwrap_or_default().into());
            }
            let [start, data_end, end] = [start, data_end, end].map(|place| place - offset);
            Self { entry: Entry { header, start, data_end, end }, body: body.clone() }
        })
    }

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Header, NewEvent};

    #[test]
    fn events_of_any_size_come_out_whole_and_keep_little_of_their_neighbours() {
        let (mut batch, mut random) = (Batch::default(), fastrand::Rng::with_seed(1));
        for position in 1..500 {
            let most_bytes = 1 << random.u32(..16);
            let data = vec![position as u8; random.usize(..most_bytes)];
            let header = Header { position, ..Header::default() };
            batch.push_new(header, &NewEvent::new("a-1", "A", data), None);
        }
        let owned: Vec<_> = OwnedEvent::each_of(&batch).collect();
        assert!(owned.iter().map(OwnedEvent::get).eq(batch.iter()));
        assert!(owned.iter().all(|it| it.body.len() <= SHARED_BYTES.max(it.get().body().len())));
    }
}
