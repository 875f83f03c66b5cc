//! Annal's own tables in a sink: the generations, and which tables belong to each.
//!
//! Everything here runs inside the caller's transaction.

use annal_core::{
    Checkpoint, Conflict, Error, Mark,
    sink::{Claim, Generation},
};
use rusqlite::{Connection, OptionalExtension, Row};

use super::{Fault, quoted};
use crate::formats;

const FORMAT: u32 = 1;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS annal_generations (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        projection TEXT NOT NULL,
        edition TEXT NOT NULL,
        live INTEGER NOT NULL DEFAULT 0,
        token INTEGER NOT NULL,
        position INTEGER NOT NULL DEFAULT 0,
        mark INTEGER NOT NULL DEFAULT 0,
        UNIQUE (projection, edition)
    );
    CREATE TABLE IF NOT EXISTS annal_objects (
        generation INTEGER NOT NULL,
        name TEXT NOT NULL,
        is_view INTEGER NOT NULL,
        PRIMARY KEY (generation, name)
    );
";

/// Makes the tables if they are missing, and gives the database's identity.
pub(super) fn install(sql: &Connection) -> Result<String, Fault> {
    sql.execute_batch("CREATE TABLE IF NOT EXISTS annal_sink (format INTEGER, identity TEXT)")?;
    let add = "INSERT INTO annal_sink SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM annal_sink)";
    sql.execute(add, (FORMAT, Mark::random().to_string()))?;
    let (format, identity): (u32, String) =
        sql.query_row("SELECT format, identity FROM annal_sink", [], |row| row.try_into())?;
    formats::check(sql.path().unwrap_or("the sink"), format, FORMAT)?;
    sql.execute_batch(TABLES)?;
    Ok(identity)
}

fn generation(row: &Row<'_>) -> rusqlite::Result<Generation> {
    let number = |column| row.get(column).map(i64::cast_unsigned);
    let checkpoint = Checkpoint { position: number("position")?, mark: Mark(number("mark")?) };
    Ok(Generation { id: number("id")?, edition: row.get("edition")?, checkpoint })
}

pub(super) fn live(sql: &Connection, projection: &str) -> Result<Option<Generation>, Fault> {
    let select = "SELECT * FROM annal_generations WHERE projection = ?1 AND live";
    Ok(sql.prepare_cached(select)?.query_row([projection], generation).optional()?)
}

/// A generation that is new gets `id`, or else the next.
pub(super) fn claim(
    sql: &Connection,
    projection: &str,
    edition: &str,
    token: u64,
    id: Option<u64>,
) -> Result<Claim, Fault> {
    let upsert = "INSERT INTO annal_generations (projection, edition, token, id)
                  VALUES (?1, ?2, ?3, ?4)
                  ON CONFLICT DO UPDATE SET token = ?3 RETURNING *";
    let Generation { id, checkpoint, .. } = sql.query_row(
        upsert,
        (projection, edition, token.cast_signed(), id.map(u64::cast_signed)),
        generation,
    )?;
    Ok(Claim { projection: projection.to_owned(), generation: id, token, checkpoint })
}

/// The claimed generation, if nobody has claimed or deleted it since.
pub(super) fn claimed(sql: &Connection, claim: &Claim) -> Result<Generation, Fault> {
    let select = "SELECT * FROM annal_generations WHERE projection = ?1 AND token = ?2";
    let mut select = sql.prepare_cached(select)?;
    let found = select.query_map((&claim.projection, claim.token.cast_signed()), generation)?;
    let found = found.collect::<Result<Vec<_>, _>>()?;
    found.into_iter().find(|found| found.id == claim.generation).ok_or_else(|| fenced(claim))
}

/// Refuses a claim that is out of date.
pub(super) fn check(sql: &Connection, claim: &Claim) -> Result<(), Fault> {
    if claimed(sql, claim)?.checkpoint == claim.checkpoint { Ok(()) } else { Err(fenced(claim)) }
}

fn fenced(claim: &Claim) -> Fault {
    Error::from(Conflict::Fenced { consumer: claim.projection.clone() }).into()
}

pub(super) fn advance(sql: &Connection, claim: &Claim, to: Checkpoint) -> Result<(), Fault> {
    let update = "UPDATE annal_generations SET position = ?2, mark = ?3 WHERE id = ?1";
    let numbers = [claim.generation, to.position, to.mark.0].map(u64::cast_signed);
    sql.prepare_cached(update)?.execute(numbers)?;
    Ok(())
}

/// Records a table or view that is to be dropped with the generation.
pub(super) fn own(sql: &Connection, claim: &Claim, name: &str, is_view: bool) -> Result<(), Fault> {
    let insert = "INSERT OR IGNORE INTO annal_objects VALUES (?1, ?2, ?3)";
    sql.execute(insert, (claim.generation.cast_signed(), name, is_view))?;
    Ok(())
}

pub(super) fn ids(sql: &Connection, projection: &str) -> Result<Vec<u64>, Fault> {
    let mut select = sql.prepare("SELECT id FROM annal_generations WHERE projection = ?1")?;
    let ids = select.query_map([projection], |row| row.get(0).map(i64::cast_unsigned))?;
    Ok(ids.collect::<Result<_, _>>()?)
}

pub(super) fn promote(sql: &Connection, claim: &Claim) -> Result<bool, Fault> {
    check(sql, claim)?;
    let current = live(sql, &claim.projection)?;
    if current.is_some_and(|live| live.checkpoint.position > claim.checkpoint.position) {
        return Ok(false);
    }
    for other in ids(sql, &claim.projection)?.into_iter().filter(|id| *id != claim.generation) {
        discard(sql, &claim.projection, other)?;
    }
    let id = claim.generation.cast_signed();
    sql.execute("UPDATE annal_generations SET live = 1 WHERE id = ?1", [id])?;
    Ok(true)
}

pub(super) fn discard(sql: &Connection, projection: &str, generation: u64) -> Result<(), Fault> {
    let id = generation.cast_signed();
    let delete = "DELETE FROM annal_generations WHERE id = ?1 AND projection = ?2";
    if sql.execute(delete, (id, projection))? == 0 {
        return Ok(());
    }
    let objects: Vec<(String, bool)> = sql
        .prepare("DELETE FROM annal_objects WHERE generation = ?1 RETURNING name, is_view")?
        .query_map([id], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (name, is_view) in objects {
        let kind = if is_view { "VIEW" } else { "TABLE" };
        sql.execute_batch(&format!("DROP {kind} IF EXISTS {}", quoted(&name)))?;
    }
    Ok(())
}
