//! Room on disk for what an import must remember of each event, and memory may not hold.

use annal_core::{Error, Result};
use rusqlite::Connection;

/// A database that has no name, with the tables of `schema`.
pub(super) fn database(schema: &str) -> Result<Connection> {
    let database = Connection::open("").map_err(no_room)?;
    let settings =
        "PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384";
    database.execute_batch(&format!("{settings}; {schema}; BEGIN")).map_err(no_room)?;
    Ok(database)
}

pub(super) fn no_room(cause: rusqlite::Error) -> Error {
    Error::unavailable(format!("the import's temporary files failed: {cause}"))
}
