//! Folding stored events into state.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use annal_core::{Batch, Checkpoint, Error, Event, Result, Timestamp};

use crate::{Aggregate, Stamp, Store, personal::Exposure, schema::TypedQuery};

/// State, and where in the log it stands.
#[derive(Clone, Default)]
pub struct Folded<A> {
    pub state: Arc<A>,
    /// A stream's version, or the number of a query's matches.
    pub version: u64,
    /// The state holds every match up to here, and no other.
    pub checkpoint: Checkpoint,
    /// Whether it also holds events that are not stored yet.
    pub is_ahead: bool,
    /// How much data went into it, which bounds how much it can have grown.
    pub folded_bytes: u64,
    /// Whose personal data went into it.
    pub exposure: Exposure,
}

/// Which events to fold: those within all the bounds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AsOf {
    pub version: u64,
    pub position: u64,
    pub occurred_by: Option<Timestamp>,
}

impl AsOf {
    pub const NOW: Self = Self { version: u64::MAX, position: u64::MAX, occurred_by: None };

    /// Whether a fold can go on from `folded`.
    pub(super) fn allows<A>(&self, folded: &Folded<A>) -> bool {
        folded.version <= self.version && folded.checkpoint.position <= self.position
    }
}

impl<A: Aggregate> Folded<A> {
    /// Folds the matches that follow. It is a conflict if the log no longer holds those before.
    pub(super) async fn catch_up(
        mut self,
        store: &Store,
        query: &TypedQuery<A::Event>,
        as_of: AsOf,
    ) -> Result<Self> {
        // A read of nothing might not look at the history.
        let wanted = as_of.version.saturating_sub(self.version).max(1);
        let reader = store.read(query.stored().clone()).resume(self.checkpoint);
        let mut reader = reader.before(as_of.position.saturating_add(1)).limit(wanted);
        let mut version = self.version;
        while let Some(batch) = reader.next().await? {
            self.fold(query, &batch, &mut version, as_of)?;
        }
        Ok(self)
    }

    /// `version` counts the events passed, whether or not they are folded.
    pub(super) fn fold(
        &mut self,
        query: &TypedQuery<A::Event>,
        batch: &Batch,
        version: &mut u64,
        as_of: AsOf,
    ) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let state = Arc::make_mut(&mut self.state);
        for event in batch.iter() {
            *version += 1;
            if *version <= as_of.version
                && as_of.occurred_by.is_none_or(|by| event.occurred_at() <= by)
            {
                apply(state, query, event)?;
                event.personal().for_each(|(_, subject)| self.exposure.note(subject));
                (self.version, self.checkpoint) = (*version, event.checkpoint());
                self.folded_bytes += event.data().len() as u64;
            }
        }
        Ok(())
    }
}

#[inline]
fn apply<A: Aggregate>(
    state: &mut A,
    query: &TypedQuery<A::Event>,
    stored: Event<'_>,
) -> Result<()> {
    let applied = catch_unwind(AssertUnwindSafe(|| {
        let events = query.decode(stored)?;
        events.for_each(|event| state.apply_stamped(&event, &Stamp::stored(stored)));
        Ok(())
    }));
    applied.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let message = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        let message = crate::personal::discreet(message.to_owned(), stored, false);
        Err(Error::Unreadable {
            stream: stored.stream().to_owned(),
            version: stored.version(),
            cause: format!("applying {} panicked: {message}", stored.event_type()),
        })
    })
}
