//! Carrying an SQL projection's tables from one database to another.

use annal_core::{Error, sink::Claim};
use rusqlite::{Connection, Row, params_from_iter};

use super::{Fault, catalog, quoted};

/// Something that a projection's schema made.
pub(super) struct Object {
    pub name: String,
    /// `table`, `virtual`, `shadow` (where a virtual table keeps its data), `view`, `index` or
    /// `trigger`.
    pub kind: String,
    sql: String,
    has_rowid: bool,
}

/// All but SQLite's and Annal's own, with tables first: triggers must not see rows being copied.
pub(super) fn list(sql: &Connection) -> rusqlite::Result<Vec<Object>> {
    let select = "
        SELECT made.name, ifnull(listed.type, made.type), made.sql, NOT ifnull(listed.wr, 1)
        FROM sqlite_schema AS made LEFT JOIN pragma_table_list AS listed
            ON made.type = 'table' AND listed.schema = 'main' AND listed.name = made.name
        WHERE made.name NOT GLOB 'sqlite_*' AND made.name NOT GLOB 'annal_*'
        ORDER BY made.type != 'table', listed.type IS 'shadow', made.rowid";
    let object = |row: &Row<'_>| {
        row.try_into().map(|(name, kind, sql, has_rowid)| Object { name, kind, sql, has_rowid })
    };
    sql.prepare(select)?.query_map([], object)?.collect()
}

impl Object {
    /// The names, quoted, of the columns that are written rather than worked out.
    pub fn columns(&self, sql: &Connection) -> rusqlite::Result<Vec<String>> {
        sql.prepare("SELECT name FROM pragma_table_xinfo(?1) WHERE hidden = 0")?
            .query_map([&self.name], |row| row.get(0).map(|name: String| quoted(&name)))?
            .collect()
    }
}

/// Makes in `to` all that `from` holds, as the property of the claimed generation.
pub(super) fn objects(from: &Connection, to: &Connection, claim: &Claim) -> Result<(), Fault> {
    for object in list(from)? {
        let (name, kind) = (&object.name, object.kind.as_str());
        if kind != "shadow" {
            let taken = "SELECT 1 FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE";
            if to.prepare_cached(taken)?.exists([name])? {
                let message =
                    format!("makes {name:?}, but the database has one that is not its own");
                return Err(Error::invalid(&claim.projection, message).into());
            }
            to.execute_batch(&object.sql)?;
        }
        if matches!(kind, "table" | "virtual" | "view") {
            catalog::own(to, claim, name, kind == "view")?;
        }
        if matches!(kind, "table" | "shadow") {
            let mut columns = object.columns(from)?;
            // The same row ids, so that the copy goes on as a replay would.
            columns.extend(object.has_rowid.then(|| "_rowid_".to_owned()));
            let (table, marks) = (quoted(name), vec!["?"; columns.len()].join(", "));
            let columns = columns.join(", ");
            to.execute_batch(&format!("DELETE FROM {table}"))?;
            let insert = format!("INSERT INTO {table} ({columns}) VALUES ({marks})");
            rows(from, &format!("SELECT {columns} FROM {table}"), to, &insert)?;
        }
    }
    let counters = "SELECT name, seq FROM sqlite_sequence WHERE name NOT GLOB 'annal_*'";
    rows(from, counters, to, "UPDATE sqlite_sequence SET seq = ?2 WHERE name = ?1")?;
    Ok(())
}

/// Runs `write` with each row of `select`, and gives how many there were.
pub(super) fn rows(
    from: &Connection,
    select: &str,
    to: &Connection,
    write: &str,
) -> rusqlite::Result<u64> {
    let (mut select, mut write) = (from.prepare(select)?, to.prepare(write)?);
    let columns = select.column_count();
    let (mut found, mut count) = (select.query([])?, 0);
    while let Some(row) = found.next()? {
        let values = (0..columns).map(|column| row.get_ref(column));
        write.execute(params_from_iter(values.collect::<Result<Vec<_>, _>>()?))?;
        count += 1;
    }
    Ok(count)
}
