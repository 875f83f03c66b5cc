//! Reading all that is stored, and holding the index against the log.

use std::collections::HashSet;

use annal_core::{Error, Query, Read, Result, Timestamp, Verification};
use foldhash::HashMap;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::{
    cells::{CELLS, KEYS},
    columns::{array, signed},
    database::Database,
    fault::Fault,
    term::Term,
};

const INDEX_ROWS: i64 = 4096;
const CELLS_AT_ONCE: usize = 64;

pub(crate) async fn verify(database: &Database) -> Result<Verification> {
    let mut report = Verification::default();
    let mut outcomes = vec![check_log(database, &mut report.events).await];
    for table in [CELLS, KEYS] {
        let check = async {
            let mut after = String::new();
            while let Some(last) = table.list(database, "", &after, CELLS_AT_ONCE).await?.pop() {
                after = last.key;
            }
            Ok(())
        };
        outcomes.push(check.await);
    }
    for outcome in outcomes {
        match outcome {
            Err(Error::Corrupt { message }) => report.damage.push(message),
            other => other?,
        }
    }
    Ok(report)
}

/// What one position adds to the sum of the index.
fn posting(term: &[u8], position: u64, version: u64) -> u64 {
    xxh3_64_with_seed(term, position ^ version.rotate_left(32))
}

async fn check_log(database: &Database, events: &mut u64) -> Result<()> {
    let mut read = Read::new(Query::all().with_system());
    let (mut versions, mut recorded_at, mut sum) = (HashMap::default(), Timestamp::MIN, 0_u64);
    loop {
        let page = database.read(&read).await?;
        for event in page.events.iter().map(|event| event.to_stored()) {
            let previous = versions.insert(xxh3_128(event.given.stream.as_bytes()), event.version);
            if previous.unwrap_or(0) + 1 != event.version || event.recorded_at < recorded_at {
                let position = event.position;
                return Err(Error::corrupt(format!(
                    "the event at position {position} is out of order"
                )));
            }
            let key = event.key.as_ref().map(|key| key.key.as_str());
            for term in Term::of(&event.given, key).collect::<HashSet<_>>() {
                let version = if matches!(term, Term::Stream(_)) { event.version } else { 0 };
                sum = sum.wrapping_add(posting(&term.bytes(), event.position, version));
            }
            (recorded_at, *events) = (event.recorded_at, event.position);
        }
        read.before = read.before.min(page.head.position + 1);
        read.advance(&page);
        if !page.more {
            break;
        }
    }
    if sum_of_index(database, *events).await? != sum {
        return Err(Error::corrupt(
            "the table terms, which is the index, does not agree with the log",
        ));
    }
    Ok(())
}

/// Leaves out what has been committed since the log ended at `head`.
async fn sum_of_index(database: &Database, head: u64) -> Result<u64> {
    let sql = format!(
        "SELECT term, last, version, coalesce(back, '{{0}}') AS back,
             last > (SELECT coalesce(max(position), 0) FROM {0}.log) AS is_astray
         FROM {0}.terms WHERE (term, last) > ($1, $2) ORDER BY term, last LIMIT {INDEX_ROWS}",
        database.schema
    );
    let (mut term, mut last, mut sum) = (Vec::<u8>::new(), 0_i64, 0_u64);
    loop {
        let rows = database.query(&sql, &[(&term, Type::BYTEA), (&last, Type::INT8)]).await?;
        if rows.is_empty() {
            return Ok(sum);
        }
        let mut add = |row: &tokio_postgres::Row| {
            (term, last) = (row.try_get("term")?, row.try_get("last")?);
            if row.try_get("is_astray")? {
                return Err(
                    Error::corrupt(format!("the event at position {last} is missing")).into()
                );
            }
            let version = row.try_get::<_, Option<i64>>("version")?;
            let backs = array::<i32>(row, "back")?.into_iter().rev().zip(0..);
            for (back, newer) in backs.filter(|_| last <= signed(head)) {
                let version =
                    version.map_or(0, |version| version.wrapping_sub(newer)).cast_unsigned();
                let position = last.wrapping_sub(back.into()).cast_unsigned();
                sum = sum.wrapping_add(posting(&term, position, version));
            }
            Ok::<_, Fault>(())
        };
        rows.iter().try_for_each(&mut add)?;
    }
}
