//! A request for one page of events, and its answer.

use crate::{Batch, Checkpoint, Error, Query, Result};

/// Which events to read, and in which order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// What they match.
    pub query: Query,
    /// Only positions above this.
    pub after: u64,
    /// Only positions below this.
    pub before: u64,
    /// Newest first.
    pub backwards: bool,
    /// At most this many.
    pub limit: u64,
    /// For a query of one term, the match to start at, counting from 1 over the whole log with
    /// Annal's own streams included. In a stream, that is a version. Past the last match, a
    /// forward read is empty and a backward read starts at the last.
    pub from_match: Option<u64>,
    /// The read fails with [`Conflict::History`](crate::Conflict) unless the log holds this.
    pub history: Checkpoint,
}

impl Read {
    /// All that matches `query`, oldest first.
    pub fn new(query: impl Into<Query>) -> Self {
        Self {
            query: query.into(),
            after: 0,
            before: u64::MAX,
            backwards: false,
            limit: u64::MAX,
            from_match: None,
            history: Checkpoint::START,
        }
    }

    /// Refuses a read that is malformed or past a limit. Every backend calls this.
    pub fn check(&self) -> Result<()> {
        self.query.check()?;
        let one_term = matches!(self.query.items.as_slice(), [item] if item.term_count() == 1);
        match self.from_match {
            Some(0) => Err(Error::invalid("from_match", "counts from 1")),
            Some(_) if !one_term => Err(Error::invalid("from_match", "needs a query of one term")),
            _ => Ok(()),
        }
    }

    /// Turns this into the read that continues after `page`, in the same history.
    pub fn advance(&mut self, page: &Page) {
        self.limit = self.limit.saturating_sub(page.events.len() as u64);
        if !page.events.is_empty() {
            self.from_match = None;
        }
        if self.backwards {
            self.before = self.before.min(page.through.position);
        } else {
            self.after = self.after.max(page.through.position);
        }
        if page.through.position > self.history.position {
            self.history = page.through;
        }
    }
}

/// A bounded part of a read's answer. Unless the read's limit cuts it, it never ends between two
/// matching events of one append, and it is empty only if nothing is left.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    /// The events, in the read's order.
    pub events: Batch,
    /// Whether more events in the read's range match.
    pub more: bool,
    /// How far the read looked. With `more`, this is the last event given, or the start of the log
    /// if there is none. Otherwise it is the far end of the range: forwards the head or the
    /// position before `before`, whichever is lower, and backwards the start of the log.
    pub through: Checkpoint,
    /// The log's last event at the time. Where damage hides the end of the log, it is the first
    /// position that cannot be read, with no mark.
    pub head: Checkpoint,
}
