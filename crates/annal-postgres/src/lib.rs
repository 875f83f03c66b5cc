//! Annal on PostgreSQL 15 and later: a log, cells and keys that many processes share.
//!
//! Applications reach this through the `postgres` feature of `annal`, by opening a `postgres://`
//! URL. `docs/postgres.md` says how to run it.

mod backend;
mod cells;
mod columns;
mod connect;
mod database;
mod fault;
mod follow;
mod outbox;
mod read;
mod schema;
mod sieve;
mod sink;
mod term;
mod verify;
mod write;

pub use backend::Postgres;
pub use outbox::PostgresOutbox;
pub use schema::{Part, migrations};
pub use sink::{Comparison, PostgresSink, Replay, SqlTables, SqlTransaction};
pub use tokio_postgres;
