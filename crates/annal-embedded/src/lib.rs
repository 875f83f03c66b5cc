//! The embedded engine: an event log, its index and its cells in one folder.
//!
//! Applications reach it through `annal::Store::open`. `docs/storage.md` describes its files, what
//! it assumes of the disk, and how it recovers.

mod backend;
mod cells;
mod disk;
mod engine;
mod fault;
mod frame;
mod index;
mod log;
mod open;
mod options;
mod read;
mod verify;
mod write;

pub use backend::Embedded;
pub use options::{Options, Tuning};

/// The version of the segment, head and run formats.
const FORMAT_VERSION: u8 = 1;
