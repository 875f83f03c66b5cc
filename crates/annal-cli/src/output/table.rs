//! A table that is printed as its rows arrive, so that a read of any length can be one.

use unicode_width::UnicodeWidthStr;

use super::harmless;
use crate::failure::Outcome;

/// A longer cell is shown whole, but does not widen its column for the other rows.
const WIDEST_COLUMN: usize = 48;

pub struct Table<const COLUMNS: usize> {
    /// Until the first rows are printed.
    header: Option<[String; COLUMNS]>,
    widths: [usize; COLUMNS],
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(header: [&str; COLUMNS]) -> Self {
        Self { header: Some(header.map(str::to_owned)), widths: [0; COLUMNS] }
    }

    pub fn is_empty(&self) -> bool {
        self.header.is_some()
    }

    /// Prints more rows. Columns widen when they need to, and never narrow.
    pub fn print(&mut self, rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Outcome {
        let rows = self.header.take().into_iter().chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(|cell| harmless(&cell))).collect();
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().min(WIDEST_COLUMN).max(*width);
            }
        }
        let mut lines = String::new();
        for row in &rows {
            let mut padding = 0;
            for (width, cell) in self.widths.iter().zip(row) {
                lines.extend(std::iter::repeat_n(' ', padding));
                lines += cell;
                padding = width.saturating_sub(cell.width()) + 2;
            }
            lines.push('\n');
        }
        super::print(lines.as_bytes())
    }
}
