//! One reading of the input, as events.

use std::sync::Arc;

use annal_core::{Error, Mark, NewEvent, Result, StoredEvent, Timestamp};
use encoding_rs::{Encoding, UTF_8};

use super::{
    Format, Options, Stage,
    input::{Input, Pass},
    json::{self, Objects},
    mapping::Mapping,
    table::{Table, Values},
    text::Text,
    time::{Order, Times},
};

pub(super) type Progress = Arc<dyn Fn(Stage, u64, u64) + Send + Sync>;

/// All that a reading needs, with what earlier readings found out.
#[derive(Clone)]
pub(super) struct Plan {
    pub input: Arc<Input>,
    pub options: Options,
    pub progress: Progress,
    pub order: Option<Order>,
    pub values: Option<Vec<Values>>,
}

pub(super) enum Rows {
    Table(Box<Table>),
    Objects(Objects),
}

pub(super) struct Source {
    pub text: Text,
    pub format: Format,
    pub mapping: Mapping,
    pub rows: Rows,
}

impl Source {
    pub fn open(plan: &Plan, stage: Stage) -> Result<Self> {
        let options = &plan.options;
        let encoding = options.encoding.as_ref().map_or(Ok(UTF_8), |name| {
            let known = "such as utf-8, utf-16le, windows-1252 or shift_jis";
            Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
                Error::invalid("--encoding", format!("{name:?} is not a name {known}"))
            })
        })?;
        if options.delimiter.is_some_and(|byte| !byte.is_ascii() || b"\"\r\n".contains(&byte)) {
            return Err(Error::invalid("--delimiter", "must be ASCII, and no quote or line break"));
        }
        if options.decimal.is_some_and(|mark| !['.', ','].contains(&mark)) {
            return Err(Error::invalid("--decimal", "must be a point or a comma"));
        }
        let mapping = |for_rows| Mapping::new(options, Times::new(options, plan.order), for_rows);
        let for_rows = mapping(true)?;
        let progress = Arc::clone(&plan.progress);
        let pass = Pass::new(Arc::clone(&plan.input), move |done, all| progress(stage, done, all));
        let mut text = Text::open(pass, encoding)?;
        if text.skip(|byte| matches!(byte, b' ' | b'\r' | b'\n'))?.is_none() {
            return Err(Error::invalid("input", "is empty"));
        }
        if !json::is_json(text.window().trim_ascii_start()) {
            let mut lines = text.window().lines().take(5).map(str::trim);
            let has_json_below = lines.any(|line| line == "[" || json::is_json(line));
            let above_json = text.locate(Error::invalid("", "is text above the JSON; remove it"));
            let table = Table::open(&mut text, options, &for_rows.columns, plan.values.clone());
            let explain = |error| if has_json_below { above_json } else { text.locate(error) };
            let rows = Rows::Table(Box::new(table.map_err(explain)?));
            return Ok(Self { text, format: Format::Table, mapping: for_rows, rows });
        }
        let mut objects = Objects::default();
        let format = objects.format(&mut text, options).map_err(|error| text.locate(error))?;
        let mapping = mapping(format == Format::JsonRows)?;
        Ok(Self { text, format, mapping, rows: Rows::Objects(objects) })
    }

    /// Only a full export's events have a place in the log.
    pub fn next(&mut self) -> Result<Option<StoredEvent>> {
        match &mut self.rows {
            Rows::Table(table) => {
                table.next(&mut self.text, &mut self.mapping).map(|event| event.map(unplaced))
            }
            Rows::Objects(objects) => objects.next(&mut self.text, self.format, &mut self.mapping),
        }
        .map_err(|error| self.text.locate(error))
    }
}

/// A new event, as an append of its own that no log has yet.
pub(super) fn unplaced(given: NewEvent) -> StoredEvent {
    StoredEvent {
        given,
        position: 0,
        version: 0,
        recorded_at: Timestamp::default(),
        mark: Mark::default(),
        ends_append: true,
        key: None,
        redacted: false,
    }
}
