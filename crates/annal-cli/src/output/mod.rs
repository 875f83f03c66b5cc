//! Everything that the commands print goes through here.

mod destination;
mod progress;
mod table;
mod warnings;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use serde::Serialize;

pub use self::{
    destination::Destination, progress::Progress, table::Table, warnings::show_warnings,
};
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Output {
    /// What to print [default: table on a terminal, else jsonl]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Jsonl,
}

impl Output {
    pub fn is_table(&self) -> bool {
        self.format.map_or_else(|| io::stdout().is_terminal(), |format| format == Format::Table)
    }
}

/// Writes whole lines to standard output at once. A pipe gets them as they are.
pub fn print(lines: &[u8]) -> Outcome {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        let text = String::from_utf8_lossy(lines);
        let text: String = text.lines().map(|line| harmless(line) + "\n").collect();
        out.write_all(text.as_bytes())
    } else {
        out.write_all(lines)
    }
    .and_then(|()| out.flush())
    .map_err(Failure::of_output)
}

pub fn print_json(value: &impl Serialize) -> Outcome {
    let mut line = serde_json::to_vec(value).map_err(|error| Failure::of_output(error.into()))?;
    line.push(b'\n');
    print(&line)
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn say(message: impl Display) {
    _ = writeln!(io::stderr(), "{}", harmless(&message.to_string()));
}

/// `text` without the characters that drive a terminal or reorder a line. They are written as
/// JSON escapes, so a line of JSON keeps its meaning.
fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => safe.push(' '),
            '\0'..='\u{1f}'
            | '\u{7f}'..='\u{9f}'
            | '\u{61c}'
            | '\u{200e}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => safe += &format!("\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    safe
}
