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
#[cfg(any(test, fuzzing))]
mod simulator;
mod verify;
mod write;

pub use backend::Embedded;
pub use options::{Options, Tuning};
#[cfg(fuzzing)]
pub use simulator::parsers::edit_and_use;

/// The version of the segment, head and run formats.
const FORMAT_VERSION: u8 = 1;
