//! The unfinished rows of a build that was withdrawn. Nobody folds them any more, so no erasure
//! would reach them.

use std::time::Instant;

use annal_core::{
    Result,
    sink::{Claim, Sink},
};

use crate::consumer::{Lease, Session, Standing, TICK};

/// What the feeder of the live generation has done about them.
#[derive(Default)]
pub(super) struct Leftovers {
    /// The position of the last erasure after which there were none.
    cleared_for: u64,
    /// When to look again at a build that was still at work on its rows.
    next_look: Option<Instant>,
}

impl Leftovers {
    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// `erasure` is the last of any subject, because another build may read any events.
    pub fn are_due(&self, erasure: u64) -> bool {
        self.next_look.map_or(erasure > self.cleared_for, |due| due <= Instant::now())
    }

    /// Deletes every generation but the `live` one, unless another build is at work on one. That
    /// build deletes them itself when it switches.
    pub async fn clear(
        &mut self,
        session: &Session,
        sink: &dyn Sink,
        live: &Claim,
        erasure: u64,
    ) -> Result<()> {
        let (store, name) = (&session.store, session.name());
        let mut others = Lease::all(store, name).await?;
        let this_sink = scope(sink, "");
        others.retain(|lease| {
            lease.scope != session.scope && (!lease.is_held || lease.scope.starts_with(&this_sink))
        });
        if others.iter().any(|lease| lease.is_held && lease.is_rebuilding()) {
            self.next_look = Some(Instant::now() + TICK);
            return Ok(());
        }
        // Whoever ran beside this process has left a lease, but taking ours cleared earlier ones.
        if self.cleared_for == 0 || !others.is_empty() {
            sink.promote(live).await?;
            sink.purge(name, None).await?;
            others.retain(|lease| !lease.is_held);
            Standing::remove(store, name, &others).await?;
        }
        *self = Self { cleared_for: erasure, next_look: None };
        Ok(())
    }
}

/// Processes take turns if they run the same `code` on the same sink.
pub(super) fn scope(sink: &dyn Sink, code: &str) -> String {
    format!("{}/{code}", sink.identity())
}
