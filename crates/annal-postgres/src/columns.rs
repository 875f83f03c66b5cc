//! Between Annal's numbers and the server's columns.

use annal_core::{Checkpoint, Header, Mark};
use tokio_postgres::{Row, types::FromSql};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::fault::Outcome;

/// Covers all that the writer knows. The server adds position and time, by exclusive or.
pub(crate) fn checksum(header: &Header, data: &[u8], envelope: &[u8]) -> i64 {
    let seed = header.mark.0 ^ header.version.rotate_left(8) ^ u64::from(header.flags.0);
    xxh3_64_with_seed(envelope, xxh3_64_with_seed(data, seed)).cast_signed()
}

/// Positions beyond a `bigint` are beyond any log too.
pub(crate) fn signed(number: u64) -> i64 {
    number.min(i64::MAX as u64 - 1).cast_signed()
}

/// The checkpoint in two columns, which are NULL for an empty log.
pub(crate) fn checkpoint(row: &Row, position: &str, mark: &str) -> Outcome<Checkpoint> {
    let number =
        |column| row.try_get(column).map(|it: Option<i64>| it.unwrap_or(0).cast_unsigned());
    Ok(Checkpoint { position: number(position)?, mark: Mark(number(mark)?) })
}

/// The array in a column, which is NULL if it was never filled.
pub(crate) fn array<'a, T: FromSql<'a>>(row: &'a Row, column: &str) -> Outcome<Vec<T>> {
    Ok(row.try_get::<_, Option<Vec<T>>>(column)?.unwrap_or_default())
}
