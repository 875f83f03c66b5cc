//! Annal through its public API.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod commands;
#[cfg(feature = "import")]
mod import;
mod personal;
mod proof;
mod read_side;
mod reader;
mod schema;
#[cfg(feature = "sql")]
mod sql;
mod typed;
