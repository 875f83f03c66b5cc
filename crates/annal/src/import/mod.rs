//! Bringing history in from files: tables, JSON, CloudEvents and Annal's own exports.
//!
//! The log cannot be edited, so an import has two steps. The first checks the whole input and
//! needs no store. The second writes.
//!
//! ```
//! # #[tokio::main] async fn main() -> annal::Result<()> {
//! # use annal::{Store, import::{Import, Options}};
//! # let store = Store::open("memory:").await?;
//! let mut options = Options::default();
//! options.stream = Some("account-{account}".into());
//! options.event_type = Some("Deposited".into());
//! let checked = Import::reader(&b"account,amount\n7,2.50\n"[..], options).check().await?;
//! assert_eq!(checked.write(&store).await?.added, 1);
//! # Ok(()) }
//! ```

mod check;
mod continuity;
mod ids;
mod input;
mod json;
mod keys;
mod mapping;
mod overlap;
mod reactors;
mod replicate;
mod scratch;
mod source;
mod table;
mod text;
mod time;
mod write;

use std::{io::Read, path::PathBuf, sync::Arc};

use annal_core::{Checkpoint, Error, NewEvent, Result, Timestamp};
use jiff::tz::TimeZone;
use serde::Serialize;

use self::{
    input::{Input, Origin},
    keys::{Erasures, KeyFile},
    source::{Plan, Progress},
};

/// How rows become events. Errors call each option by its flag in `annal import`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The stream: text with `{column}` or `{nested.field}` in it. The default is `{stream}`.
    pub stream: Option<String>,
    /// The type, likewise. The default is `{type}`.
    pub event_type: Option<String>,
    /// The column that says when each event happened, or a template over several.
    pub occurred_at: Option<String>,
    /// How that is spelt, as a strftime pattern.
    pub time_format: Option<String>,
    /// The digits before a two-digit year.
    pub century: Option<u8>,
    /// The zone of times that have none. The default is UTC.
    pub timezone: Option<TimeZone>,
    /// The encoding of a file with no byte order mark. The default is UTF-8.
    pub encoding: Option<String>,
    /// What separates a table's cells.
    pub delimiter: Option<u8>,
    /// The decimal mark of a table's numbers, whose thousands may then be grouped too.
    pub decimal: Option<char>,
    /// Tells this import from an earlier one of the same events, so that they are added again.
    pub key: Option<String>,
    /// Adds only the events that the store lacks, as a file needs that has grown since its import.
    pub only_new: bool,
    /// Adds the events of a full export as new ones, which any store can take.
    pub as_new: bool,
    /// The file with the keys of a full export's personal fields.
    pub keys: Option<PathBuf>,
    /// Allows encrypted fields that there is no key for. A later import can bring the keys.
    pub without_keys: bool,
    /// Allows events that a registered reactor, process or group will act on.
    pub trigger_reactors: bool,
}

/// What an input turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// CSV, TSV or the like.
    Table,
    /// JSON objects, each of which is an event's data.
    JsonRows,
    /// Events as JSON.
    Events,
    /// CloudEvents.
    CloudEvents,
    /// A full export, which keeps its positions, times and keys.
    FullExport,
}

/// Why the input is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// To check its rows.
    Checking,
    /// To hold its events against the store's reactors and events.
    Comparing,
    /// To store them.
    Writing,
}

/// An input that has not been read yet.
#[must_use = "nothing is read until `check` is awaited"]
pub struct Import {
    origin: Origin,
    options: Options,
    progress: Progress,
}

impl Import {
    /// An import of the file at `path`, whose format is known by its content.
    pub fn file(path: impl Into<PathBuf>, options: Options) -> Self {
        Self { origin: Origin::Path(path.into()), options, progress: Arc::new(|_, _, _| {}) }
    }

    /// An import of all that `reader` gives, which is first copied to a temporary file.
    pub fn reader(reader: impl Read + Send + 'static, options: Options) -> Self {
        Self { origin: Origin::Reader(Box::new(reader)), ..Self::file("", options) }
    }

    /// Calls `report` now and then with the bytes that have been read, and how many there are.
    pub fn on_progress(self, report: impl Fn(Stage, u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// Reads the whole input. An error names the first bad line.
    pub async fn check(self) -> Result<Checked> {
        let Self { origin, options, progress } = self;
        let name = match &origin {
            Origin::Path(path) => path.display().to_string(),
            Origin::Reader(_) => "input".to_owned(),
        };
        let (answer, checked) = tokio::sync::oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let unreadable = |cause| Error::invalid(name, format!("cannot be read: {cause}"));
            let outcome = Input::open(origin).map_err(unreadable).and_then(|input| {
                let plan =
                    Plan { input: Arc::new(input), options, progress, order: None, values: None };
                check::check(plan, &|| answer.is_closed())
            });
            _ = answer.send(outcome);
        });
        checked.await.map_err(Error::unavailable)?
    }
}

/// What checking an input found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its format.
    pub format: Format,
    /// How many events it has.
    pub events: u64,
    /// When its earliest and its latest event occurred, unless it has no times. An event that has
    /// none occurs when it is recorded, and so counts as now.
    pub occurred: Option<(Timestamp, Timestamp)>,
    /// What whoever imports it should know about how it is read.
    pub notes: Vec<String>,
}

/// An input whose every row makes an event that a store takes.
pub struct Checked {
    plan: Plan,
    summary: Summary,
    /// Of the events, however the file was saved. It tells a repeated import from a new one.
    digest: u128,
    /// Where a full export ends.
    last: Checkpoint,
    keys: Option<KeyFile>,
    erasures: Erasures,
    has_ids: bool,
    has_personal: bool,
}

impl Checked {
    /// What the input holds.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The first events, up to `count`.
    pub async fn preview(&self, count: usize) -> Result<Vec<NewEvent>> {
        let (mut chunks, mut events) = (self.chunks(Stage::Checking), Vec::new());
        while events.len() < count
            && let Some(chunk) = chunks.next().await?
        {
            events.extend(chunk.into_iter().map(|event| event.given).take(count - events.len()));
        }
        Ok(events)
    }
}

/// What an import did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// How many events it added.
    pub added: u64,
    /// How many the store already had.
    pub already_there: u64,
}
