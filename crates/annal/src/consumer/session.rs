//! One stretch of a consumer's work, under one lease and one set of orders.

use std::time::Duration;

use annal_core::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Failure, Registration, cells::Kept};
use crate::Store;

/// What a consumer tells operators of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Everything up to here has been handled.
    pub position: u64,
    /// How far the generation under construction has got.
    pub rebuilt_to: Option<u64>,
    pub failure: Option<Failure>,
    /// Whether it has given up on that failure.
    pub gave_up: bool,
    /// The revision of the registration that all this follows from.
    pub orders: u64,
}

/// What a consumer's handles in this process know.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub report: Report,
    /// Whether the position is that of this build's own work, with no rebuild outstanding.
    pub is_current: bool,
    /// Whether a projection's live rows are known to be folded from this build's query.
    pub has_own_query: bool,
    /// Whether they are from an earlier one, which may pass a position without reading its event.
    pub has_former_query: bool,
    /// The orders and position that were last both current and reported.
    pub settled: Option<(u64, u64)>,
    /// Why the position will not move, if that is known.
    pub halted: Option<String>,
    /// The checkpoint that a projection's live rows were last known to be stored with.
    pub stored: u64,
    /// How often that has gone back, as it does when a sink loses writes.
    pub setbacks: u64,
}

impl Progress {
    pub fn note_stored(&mut self, position: u64) {
        self.setbacks += u64::from(position < self.stored);
        self.stored = position;
    }

    /// Why it is halted. A halt from before `orders` does not count, because it may be about to end.
    pub fn halt_under(&self, orders: u64) -> Option<String> {
        self.halted.clone().filter(|_| self.report.orders >= orders)
    }
}

#[derive(Clone)]
pub(crate) struct Session {
    pub store: Store,
    pub orders: Kept<Registration>,
    pub scope: String,
    pub progress: watch::Sender<Progress>,
    pub stop: watch::Sender<bool>,
}

impl Session {
    /// A session whose progress nobody watches.
    pub async fn detached(store: &Store, name: &str) -> Result<Self> {
        let orders = Registration::load(store, name).await?;
        let (progress, stop) = Default::default();
        Ok(Self { store: store.clone(), orders, scope: String::new(), progress, stop })
    }

    pub fn name(&self) -> &str {
        &self.orders.value.name
    }

    /// Changes the progress, and wakes those who wait only if that made a difference.
    pub fn publish(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_if_modified(|progress| {
            let before = progress.clone();
            change(progress);
            *progress != before
        });
    }

    /// Withdraws the failure on show, unless it is that of an event for which `is_past` says no.
    pub fn recovered(&self, is_past: impl FnOnce(u64) -> bool) {
        self.progress.send_if_modified(|progress| {
            let failure = &mut progress.report.failure;
            failure.take_if(|failure| failure.position().is_none_or(is_past)).is_some()
        });
    }

    pub fn is_stopping(&self) -> bool {
        *self.stop.borrow()
    }

    pub async fn stopping(&self) {
        // This holds a sender, so the channel cannot close.
        self.stop.subscribe().wait_for(|stop| *stop).await.ok();
    }

    /// Waits, and says whether the session is to go on.
    pub async fn rest(&self, duration: Duration) -> bool {
        tokio::time::timeout(duration, self.stopping()).await.is_err()
    }
}
