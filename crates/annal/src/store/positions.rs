//! What the log has at a position, and which position it had at a time.

use annal_core::{Checkpoint, Conflict, Error, Header, Query, Read, Result, Timestamp};

use super::Store;

impl Store {
    /// The position of the last event that was recorded at or before `time`, or 0.
    pub async fn position_at(&self, time: Timestamp) -> Result<u64> {
        self.last_position_where(|recorded_at| recorded_at <= time).await
    }

    /// As [`Self::position_at`], for a `test` that all times pass up to some point, and none after.
    pub(crate) async fn last_position_where(
        &self,
        test: impl Fn(Timestamp) -> bool,
    ) -> Result<u64> {
        let (mut low, mut high) = (0, self.head().await?.position);
        while low < high {
            let middle = low.midpoint(high) + 1;
            match self.recorded_at(middle).await? {
                Some(recorded_at) if test(recorded_at) => low = middle,
                _ => high = middle - 1,
            }
        }
        Ok(low)
    }

    pub(super) async fn recorded_at(&self, position: u64) -> Result<Option<Timestamp>> {
        Ok(self.header_at(position).await?.map(|header| header.recorded_at))
    }

    /// The position with the mark that it has in this log, if the log reaches it.
    pub(crate) async fn checkpoint_at(&self, position: u64) -> Result<Option<Checkpoint>> {
        if position == 0 {
            return Ok(Some(Checkpoint::START));
        }
        let header = self.header_at(position).await?;
        Ok(header.map(|Header { position, mark, .. }| Checkpoint { position, mark }))
    }

    /// Whether the log holds the event that `checkpoint` was taken at.
    pub(crate) async fn log_holds(&self, checkpoint: Checkpoint) -> Result<bool> {
        let nothing = Read { before: 1, history: checkpoint, ..Read::new(Query::all()) };
        match self.backend().read(&nothing).await {
            Err(Error::Conflict(Conflict::History(_))) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    async fn header_at(&self, position: u64) -> Result<Option<Header>> {
        let Some(after) = position.checked_sub(1) else { return Ok(None) };
        let read = Read { after, limit: 1, ..Read::new(Query::all().with_system()) };
        Ok(self.backend().read(&read).await?.events.last().map(|event| *event.header()))
    }
}
