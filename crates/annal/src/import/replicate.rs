//! Storing a full export verbatim, in a store that is empty or holds its beginning.

use annal_core::{Checkpoint, Error, Replica, Result, StoredEvent};

use super::{Checked, Stage, keys, reactors::Reactors};
use crate::Store;

impl Checked {
    /// Gives how many events were added.
    pub(super) async fn replicate(&self, store: &Store) -> Result<u64> {
        let start = store.head().await?;
        let is_done = store.log_holds(self.last).await?;
        if !is_done {
            self.vet_log(store, start).await?;
            self.erasures.carry_out(store).await?;
        }
        // First, so that no reader meets a field whose key is still to come.
        if let Some(file) = &self.keys {
            file.put(store, &self.erasures).await?;
        }
        if is_done {
            return Ok(0);
        }
        let (mut chunks, mut after) = (self.chunks(Stage::Writing), start);
        while let Some(mut events) = chunks.next().await? {
            events.retain(|event| event.position > start.position);
            if !events.is_empty() {
                after = store.backend().replicate(Replica { after, events }).await?;
            }
        }
        Ok(after.position - start.position)
    }

    /// Refuses a store with another log, events that would set off a reactor, and missing keys.
    async fn vet_log(&self, store: &Store, start: Checkpoint) -> Result<()> {
        let reactors = Reactors::of(store, &self.plan.options).await?;
        let needs_keys = self.has_personal && !self.plan.options.without_keys;
        let reads_all = needs_keys || !reactors.are_none();
        let mut follows_on = start.position == 0;
        let mut chunks = self.chunks(Stage::Comparing);
        while (reads_all || !follows_on)
            && let Some(mut events) = chunks.next().await?
        {
            let is_start = |event: &StoredEvent| event.ends_append && event.checkpoint() == start;
            follows_on |= events.iter().any(is_start);
            events.retain(|event| follows_on && event.position > start.position);
            reactors.refuse(&events)?;
            if needs_keys {
                keys::require(store, self.keys.as_ref(), &self.erasures, &events).await?;
            }
        }
        if follows_on {
            return Ok(());
        }
        let hint = "import it into an empty store, or give --as-new to add its events to this one";
        Err(Error::invalid("store", format!("holds another log than this export does; {hint}")))
    }
}
