//! Finding a table's separator and its header.

use std::collections::HashSet;

use annal_core::{Error, Result};

use super::{
    records::{Record, Records},
    values::is_number,
};
use crate::import::{
    mapping::find_name,
    text::{Text, excerpt},
};

/// How many rows, titles and the like, may stand above the header.
const ROWS_ABOVE: usize = 100;
const SAMPLE_LINES: usize = 100;

/// The separator, and how many cells the table is wide.
pub(super) fn sniff(window: &str, given: Option<u8>) -> (u8, usize) {
    // Excel reads, and so some programs write, a first line such as `sep=;`.
    let stated = match window.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    };
    let lines = window.split_inclusive(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let sample: Vec<_> =
        lines.take(SAMPLE_LINES).map(|line| line.trim_end_matches(['\r', '\n'])).collect();
    let mut sniffer = csv_nose::Sniffer::new();
    if let Some(delimiter) = given.or(stated) {
        sniffer.delimiter(delimiter);
    }
    let found = sniffer.sniff_bytes((sample.join("\n") + "\n").as_bytes()).ok();
    // It also offers spaces, slashes and the like, which are far more often part of the values.
    let found =
        found.filter(|found| given.is_some() || b",;\t|".contains(&found.dialect.delimiter));
    let (delimiter, width) =
        found.map_or((b',', 1), |found| (found.dialect.delimiter, found.num_fields));
    (given.or(stated).unwrap_or(delimiter), width)
}

pub(super) struct Header {
    /// As the file spells them.
    pub cells: Vec<String>,
    /// The keys in the data, all different. A column with no name has none.
    pub names: Vec<String>,
    /// Where the templates' columns are.
    pub mapped: Vec<usize>,
    pub line: u64,
}

impl Header {
    /// Reads up to the first row that is about as wide as the table and has the `wanted` columns.
    pub fn find(
        text: &mut Text,
        records: &mut Records,
        wanted: &[String],
        width: usize,
    ) -> Result<Self> {
        let mut record = Record::default();
        let mut closest: Option<Self> = None;
        for _ in 0..=ROWS_ABOVE {
            match records.next(text, &mut record) {
                Ok(true) => {}
                Err(error) if closest.is_none() => return Err(error),
                _ => break,
            }
            let cells: Vec<_> = record.iter().map(|cell| cell.trim().to_owned()).collect();
            let names = distinct(&cells);
            let find = |name: &String| find_name(names.iter().map(String::as_str), name);
            let mapped = wanted.iter().filter_map(find).collect();
            let row = Self { cells, names, mapped, line: text.line() };
            let is_title = 2 * row.cells.len() <= width || row.named() < width.min(2);
            if row.mapped.len() == wanted.len() && !is_title {
                // With no column to know it by, this could as well be the first row of values.
                if wanted.is_empty() && row.cells.iter().any(|cell| is_number(cell)) {
                    return Err(Error::invalid("", "has a number where a column's name should be"));
                }
                return Ok(row);
            }
            let merit = |row: &Self| (row.mapped.len(), row.named().min(2));
            if closest.as_ref().is_none_or(|closest| merit(&row) > merit(closest)) {
                closest = Some(row);
            }
        }
        Err(closest.map_or_else(|| Error::invalid("", "has no header"), |row| row.lacks(wanted)))
    }

    fn named(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn lacks(&self, wanted: &[String]) -> Error {
        let names = self.names.iter().map(String::as_str);
        let missing = wanted.iter().find(|name| find_name(names.clone(), name).is_none());
        let fault =
            missing.map_or("too few columns".to_owned(), |name| format!("no column {name:?}"));
        let known: Vec<_> = names.take(40).map(excerpt).collect();
        let hint = match known.len() {
            1 => "if that is several, give --delimiter",
            _ => "name columns in templates, as in --stream 'account-{column}' --type '{column}'",
        };
        let message = format!("as a header, it has {fault}, only {}; {hint}", known.join(", "));
        Error::invalid(format!("line {}", self.line), message)
    }
}

/// A name that was used before gets a number, as in `Variant_2`.
fn distinct(cells: &[String]) -> Vec<String> {
    let mut taken: HashSet<String> = cells.iter().cloned().collect();
    let mut uses = std::collections::HashMap::new();
    let name = |(index, cell): (usize, &String)| {
        // Data frames write their index as a first column with no name.
        let (stem, count) = match cell.as_str() {
            "" if index > 0 => return String::new(),
            "" => ("column", &mut 0),
            name => (name, uses.entry(name.to_owned()).or_insert(0)),
        };
        loop {
            *count += 1;
            if *count == 1 && !cell.is_empty() {
                return cell.clone();
            }
            if taken.insert(format!("{stem}_{count}")) {
                return format!("{stem}_{count}");
            }
        }
    };
    cells.iter().enumerate().map(name).collect()
}
