//! What a backend supplies to the suite, and the store that each case works on.

use std::{ops::Deref, sync::Arc};

use async_trait::async_trait;

use super::read_all;
use crate::{Append, Backend, Clock, ManualClock, Query, Read, Receipt, StoredEvent, Timestamp};

/// One store, in a place of its own. The suite makes a new harness for each case.
#[async_trait]
pub trait Harness: Send + Sync + 'static {
    /// Opens the store. It is empty the first time, and was closed before any later time.
    async fn open(&self, clock: Arc<dyn Clock>) -> Arc<dyn Backend>;

    /// Whether the store takes its times from the clock that [`Self::open`] is given.
    fn uses_clock(&self) -> bool {
        true
    }

    /// Whether the store can be opened again. If not, cases go on where they would restart it.
    fn can_reopen(&self) -> bool {
        true
    }
}

/// The store under test, with shorthands that panic on an error.
pub struct Subject {
    pub(super) backend: Arc<dyn Backend>,
    clock: Arc<ManualClock>,
    // Last, so that the store is let go before its place is cleared away.
    pub(super) harness: Box<dyn Harness>,
}

impl Subject {
    /// Opens `harness`'s store, with the clock standing at 09:00 on 1 March 2027.
    pub async fn open(harness: impl Harness) -> Self {
        let clock = Arc::new(ManualClock::new("2027-03-01T09:00Z".parse().unwrap()));
        Self { backend: harness.open(clock.clone()).await, clock, harness: Box::new(harness) }
    }

    pub(super) async fn restart(&mut self) {
        if self.harness.can_reopen() {
            self.close().await.unwrap();
            self.backend = self.harness.open(self.clock.clone()).await;
        }
    }

    /// Says whether the store heeds it.
    pub(super) fn set_clock(&self, now: Timestamp) -> bool {
        self.clock.set(now);
        self.harness.uses_clock()
    }

    pub(super) async fn add(&self, append: impl Into<Append>) -> Receipt {
        self.append(append.into()).await.unwrap()
    }

    pub(super) async fn length(&self) -> u64 {
        self.head().await.unwrap().position
    }

    pub(super) async fn events(&self, query: impl Into<Query>) -> Vec<StoredEvent> {
        read_all(&*self.backend, &Read::new(query)).await.unwrap()
    }

    pub(super) async fn matching(&self, query: impl Into<Query>) -> Vec<u64> {
        self.positions(Read::new(query)).await
    }

    pub(super) async fn positions(&self, read: Read) -> Vec<u64> {
        let events = read_all(&*self.backend, &read).await.unwrap();
        events.iter().map(|event| event.position).collect()
    }
}

impl Deref for Subject {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.backend
    }
}
