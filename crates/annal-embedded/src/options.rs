//! How a store is opened.

use std::sync::Arc;

use annal_core::{Clock, SystemClock};

/// How to open a store. None of this weakens a promise.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Read beside any writer, and never create the store.
    pub read_only: bool,
    /// Where recorded times come from.
    pub clock: Arc<dyn Clock>,
    /// Sizes. The defaults suit any store; tests shrink them to reach every path quickly.
    pub tuning: Tuning,
}

impl Default for Options {
    fn default() -> Self {
        Self { read_only: false, clock: Arc::new(SystemClock), tuning: Tuning::DEFAULT }
    }
}

/// The sizes at which the engine moves on to a new file. A store can be reopened with others.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The first segment has no dictionary, so it is small. Each next one is four times as large.
    pub(crate) first_segment_bytes: usize,
    pub(crate) segment_bytes: usize,
    /// What opening may have to read from the log again.
    pub(crate) tail_events: usize,
    pub(crate) tail_body_bytes: usize,
    /// The memory that their index takes.
    pub(crate) tail_bytes: usize,
    pub(crate) chunk_positions: usize,
    /// A merge holds its filter in memory, at under two bytes a term.
    pub(crate) run_terms: u64,
}

impl Tuning {
    /// For real use.
    pub const DEFAULT: Self = Self {
        first_segment_bytes: 64 << 10,
        segment_bytes: 128 << 20,
        tail_events: 128 << 10,
        tail_body_bytes: 64 << 20,
        tail_bytes: 12 << 20,
        chunk_positions: 256,
        run_terms: 32 << 20,
    };

    /// For tests: a hundred events make several segments, runs and merges.
    pub const TINY: Self = Self {
        first_segment_bytes: 1 << 10,
        segment_bytes: 16 << 10,
        tail_events: 12,
        tail_body_bytes: 32 << 10,
        tail_bytes: 64 << 10,
        chunk_positions: 3,
        run_terms: 1 << 20,
    };

    pub(crate) fn limit_of_segment(&self, number: u64) -> usize {
        (self.first_segment_bytes << (2 * number.saturating_sub(1).min(12))).min(self.segment_bytes)
    }
}
