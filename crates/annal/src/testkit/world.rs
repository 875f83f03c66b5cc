//! A whole application under test: a store in memory, a clock that stands still, and faults.

use std::{sync::Arc, time::Duration};

use annal_core::{Clock, Error, ManualClock, Memory, Result, Timestamp};

use super::Faulty;
use crate::{Consumer, Start, Store, process::deadlines};

/// 2030-01-01T00:00:00Z.
const BEGINNING_MICROS: i64 = 1_893_456_000_000_000;
/// How often an injected fault may get in the way of the kit's own appends.
const ATTEMPTS: u32 = 100;

/// A store in memory whose clock moves, and whose appends fail, only when a test says so.
pub struct World {
    store: Store,
    clock: Arc<ManualClock>,
    faults: Arc<Faulty>,
}

/// An empty one, at the start of the year 2030.
impl Default for World {
    fn default() -> Self {
        Self::at(Timestamp::from_micros(BEGINNING_MICROS))
    }
}

impl World {
    /// An empty one whose clock stands at `now`.
    pub fn at(now: Timestamp) -> Self {
        let clock = Arc::new(ManualClock::new(now));
        let faults = Arc::new(Faulty::new(Arc::new(Memory::with_clock(clock.clone()))));
        Self { store: Store::on(faults.clone()), clock, faults }
    }

    /// The store to run the application on.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What spoils the store's appends.
    pub fn faults(&self) -> &Faulty {
        &self.faults
    }

    /// The time that events are recorded at, decisions are given, and deadlines are held against.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Moves the clock on.
    pub fn advance(&self, duration: Duration) {
        self.clock.set(self.now().after(duration));
    }

    /// Waits until no deadline is due and `consumers` have handled everything, including what they
    /// caused themselves. It is an error if one of them has stopped, is paused or has parked an
    /// event, so that a test cannot pass over a handler's failure.
    pub async fn run_until_idle(&self, consumers: &[&Consumer]) -> Result<()> {
        let mut attempts_left = ATTEMPTS;
        loop {
            let head = self.store.head().await?;
            // Only now are the deadlines that the events so far call for all indexed.
            Consumer::until_idle(consumers).await?;
            match deadlines::announce_due(&self.store).await {
                Err(_) if attempts_left > 0 => attempts_left -= 1,
                Err(error) => return Err(error),
                Ok(()) if self.store.head().await? == head => break,
                Ok(()) => attempts_left = ATTEMPTS,
            }
        }
        for consumer in consumers {
            let status = self.store.consumers().status(consumer.name()).await?;
            if status.parked > 0 {
                let (name, error) = (status.name, status.error.unwrap_or_default());
                return Err(Error::unavailable(format!("{name:?} has parked {error}")));
            }
        }
        Ok(())
    }

    /// Has a reactor, group or process get every event after `position` again, as it would if it
    /// had been killed before saving its progress. Its parked events are forgotten.
    pub async fn redeliver(&self, consumer: &Consumer, position: u64) -> Result<()> {
        self.store.consumers().reset(consumer.name(), Start::After(position)).await
    }
}
