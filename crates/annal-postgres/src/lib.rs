//! Annal on PostgreSQL 15 and later: a log, cells and keys that many processes share.
//!
//! Applications reach this through the `postgres` feature of `annal`, by opening a `postgres://`
//! URL. `docs/postgres.md` says how to run it.

mod backend;
mod cells;
mod connect;
mod database;
mod fault;
mod follow;
mod read;
mod schema;
mod term;
mod verify;
mod write;

pub use backend::Postgres;
pub use tokio_postgres;
