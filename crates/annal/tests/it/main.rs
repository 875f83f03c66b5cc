//! Annal through its public API.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod commands;
#[cfg(feature = "import")]
mod import;
mod outbox;
mod personal;
#[cfg(feature = "postgres")]
mod postgres;
mod proof;
mod read_side;
mod reader;
mod schema;
#[cfg(feature = "sql")]
mod sql;
mod transfer;
mod typed;
