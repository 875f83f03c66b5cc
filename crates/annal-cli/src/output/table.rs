//! A table that is printed as its rows arrive, so that a read of any length can be one.

use unicode_width::UnicodeWidthStr;

use super::harmless;
use crate::failure::Outcome;

/// A longer cell is shown whole, but does not widen its column for the other rows.
const WIDEST_COLUMN: usize = 48;

pub struct Table {
    /// Until the first rows are printed.
    header: Option<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let header: Vec<_> = header.into_iter().map(Into::into).collect();
        Self { widths: vec![0; header.len()], header: Some(header) }
    }

    pub fn is_empty(&self) -> bool {
        self.header.is_some()
    }

    /// Prints more rows. Columns widen when they need to, and never narrow.
    pub fn print<Row: IntoIterator<Item = String>>(
        &mut self,
        rows: impl IntoIterator<Item = Row>,
    ) -> Outcome {
        let rows = self.header.take().into_iter().chain(rows.into_iter().map(Vec::from_iter));
        let rows: Vec<Vec<_>> =
            rows.map(|row| row.iter().map(|cell| harmless(cell)).collect()).collect();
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
