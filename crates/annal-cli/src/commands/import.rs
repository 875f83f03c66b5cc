use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use annal::{
    NewEvent, Payload, Store, Timestamp, Uuid,
    import::{self, Checked, Imported, Options, Stage, Summary},
};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    failure::{Failure, Outcome},
    output::{self, Output, Progress, Table},
    time::Zone,
};

const PREVIEW_EVENTS: usize = 10;

/// Add the rows of a file as events: CSV, TSV, JSON Lines, a JSON array, CloudEvents or an export
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal import tickets.csv --stream 'ticket-{Case ID}' --type '{Activity}' --occurred-at Time --dry-run
  annal import orders.jsonl.gz --stream 'order-{order.id}' --type OrderPlaced
  annal --store old export | annal --store new import -

The whole file is checked before anything is written. Run an interrupted import again to finish it.")]
pub struct Import {
    /// The file, gzipped or not, or - for standard input
    file: PathBuf,
    /// Each row's stream: text with {column} or {nested.field} in it [default: {stream}]
    #[arg(long, value_name = "TEMPLATE")]
    stream: Option<String>,
    /// Each row's type, likewise [default: {type}]
    #[arg(long = "type", value_name = "TEMPLATE")]
    event_type: Option<String>,
    /// The column that says when each event happened, or a template over several
    #[arg(long, value_name = "COLUMN")]
    occurred_at: Option<String>,
    /// How that column spells its times, such as '%d.%m.%Y %H:%M'
    #[arg(long, value_name = "STRFTIME", requires = "occurred_at")]
    time_format: Option<String>,
    /// The digits before a two-digit year [default: 19 from 69 on, else 20]
    #[arg(long, value_name = "CC", requires = "time_format")]
    century: Option<u8>,
    #[command(flatten)]
    zone: Zone,
    /// The encoding of a file with no byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// What separates cells: one character, or 'tab' [default: found from the file]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// Read 1.234,50 (with ',') or 1,234.50 (with '.') as the number 1234.50, and not as text
    #[arg(long, value_name = "MARK")]
    decimal: Option<char>,
    /// Tell this import from an earlier one of the same events, and so add them again
    #[arg(long)]
    key: Option<String>,
    /// Add only the rows that the store lacks, as for a file that has grown since its import
    #[arg(long, conflicts_with = "key")]
    only_new: bool,
    /// Add the events of a full export as new ones, to a store that need not be empty
    #[arg(long)]
    as_new: bool,
    /// The keys of a full export's personal fields, as `annal export --keys` writes them
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// Allow encrypted fields that there is no key for; --keys can bring them later
    #[arg(long)]
    without_keys: bool,
    /// Allow events that a registered reactor will act on, for instance by sending mail
    #[arg(long)]
    trigger_reactors: bool,
    /// Check the file and show its first events, without opening the store
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => Err("give one ASCII character, or 'tab'"),
    }
}

impl Import {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let input = match self.file == Path::new("-") {
            true => import::Import::reader(io::stdin(), self.options()),
            false => import::Import::file(&self.file, self.options()),
        };
        let progress = Progress::bytes();
        let bar = progress.0.clone();
        let input = input.on_progress(move |stage, done_bytes, size_bytes| {
            if done_bytes < bar.position() {
                bar.reset();
            }
            bar.set_message(if stage == Stage::Writing { "writing" } else { "checking" });
            bar.set_length(size_bytes);
            bar.set_position(done_bytes);
        });
        // Before opening, so that bad input creates no store.
        let checked = input.check().await?;
        if self.dry_run {
            drop(progress);
            return self.preview(&checked).await;
        }
        let store = Store::open(location).await?;
        let written = checked.write(&store).await;
        drop(progress);
        let imported = written.map_err(|error| match error {
            annal::Error::Unavailable { .. } => {
                Failure::Failed(format!("{error}; the same command resumes the import"))
            }
            _ => error.into(),
        })?;
        store.close().await?;
        self.report(checked.summary(), imported)
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        options.stream.clone_from(&self.stream);
        options.event_type.clone_from(&self.event_type);
        options.occurred_at.clone_from(&self.occurred_at);
        options.time_format.clone_from(&self.time_format);
        options.century = self.century;
        options.timezone = self.zone.unless_utc();
        options.encoding.clone_from(&self.encoding);
        options.delimiter = self.delimiter;
        options.decimal = self.decimal;
        options.key.clone_from(&self.key);
        options.only_new = self.only_new;
        options.keys.clone_from(&self.keys);
        options.without_keys = self.without_keys;
        options.as_new = self.as_new;
        options.trigger_reactors = self.trigger_reactors;
        options
    }

    async fn preview(&self, checked: &Checked) -> Outcome {
        let events = checked.preview(PREVIEW_EVENTS).await?;
        let mut shown = events.iter().map(Shown::of);
        if self.output.is_table() {
            Table::new(["STREAM", "TYPE", "OCCURRED", "DATA"]).print(shown.map(Shown::row))?;
        } else {
            shown.try_for_each(|event| output::print_json(&event))?;
        }
        say(
            checked.summary(),
            format!("dry run: the file has {}", events_text(checked.summary().events)),
        );
        Ok(())
    }

    fn report(&self, summary: &Summary, imported: Imported) -> Outcome {
        let (added, earlier) = (events_text(imported.added), events_text(imported.already_there));
        let outcome = match (imported.added, imported.already_there) {
            (_, 0) => format!("imported {added}"),
            (0, _) => format!("nothing added: the store already has this file's {earlier}"),
            _ if self.only_new => {
                format!("imported {added}, and left out {earlier} that the store has")
            }
            _ => format!("resumed after {earlier}, and imported the other {added}"),
        };
        say(summary, outcome);
        if self.output.is_table() { Ok(()) } else { output::print_json(&imported) }
    }
}

fn say(summary: &Summary, outcome: String) {
    match summary.occurred.map(|times| <[_; 2]>::from(times).map(jiff::Timestamp::from)) {
        Some([first, last]) => output::say(format_args!("{outcome}, from {first} to {last}")),
        None => output::say(outcome),
    }
    summary.notes.iter().for_each(|note| output::say(format_args!("note: {note}")));
}

fn events_text(count: u64) -> String {
    format!("{count} event{}", if count == 1 { "" } else { "s" })
}

/// An event that has no place in a log yet.
#[derive(Serialize)]
struct Shown<'a> {
    stream: &'a str,
    #[serde(rename = "type")]
    event_type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Uuid>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tags: &'a [String],
    occurred_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Box<RawValue>>,
    data: Option<Box<RawValue>>,
}

impl<'a> Shown<'a> {
    fn of(event: &'a NewEvent) -> Self {
        let json = |payload: &Payload| {
            let (bytes, mut line) = (payload.as_bytes(), Vec::new());
            match payload.is_json() {
                true => annal_core::json::put_on_one_line(bytes, &mut line),
                false if bytes.is_empty() => return None,
                false => line = format!("\"({} bytes)\"", bytes.len()).into(),
            }
            serde_json::from_slice(&line).ok()
        };
        Self {
            stream: &event.stream,
            event_type: &event.event_type,
            id: event.id,
            tags: &event.tags,
            occurred_at: event.occurred_at,
            metadata: json(&event.metadata),
            data: json(&event.data),
        }
    }

    fn row(self) -> [String; 4] {
        let time = self.occurred_at.map(|time| jiff::Timestamp::from(time).to_string());
        let data = self.data.map(|data| data.get().chars().take(1000).collect());
        [
            self.stream.into(),
            self.event_type.into(),
            time.unwrap_or_default(),
            data.unwrap_or_default(),
        ]
    }
}
