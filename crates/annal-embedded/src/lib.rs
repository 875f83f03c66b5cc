//! The embedded engine: an event log, its index and its cells in one folder.

mod cells;

pub use cells::SqliteCells;
