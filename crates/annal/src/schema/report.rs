//! What a check of history found.

use std::fmt;

use annal_core::Event;

use crate::FailedEvent;

/// Causes can quote values, and so differ for every event.
const MOST_FINDINGS: usize = 32;

/// What a [`HistoryCheck`](super::HistoryCheck) found. Its `Display` is the whole report.
#[derive(Clone, Debug)]
#[must_use = "a check that fails is not an error: ask `passes`"]
#[non_exhaustive]
pub struct HistoryReport {
    /// A row for each stored type, schema version and Rust type that reads it, in that order.
    pub types: Vec<TypeReport>,
}

/// How the events of one stored type and schema version fared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TypeReport {
    /// The stored type.
    pub event_type: String,
    /// The stored schema version.
    pub schema_version: u32,
    /// The Rust type that they were decoded as, if any reads them.
    pub read_as: Option<&'static str>,
    /// How many there are.
    pub events: u64,
    /// How many of them failed.
    pub failed: u64,
    /// The first 32 causes of that.
    pub failures: Vec<Finding>,
    /// The first 32 stored fields that would be ignored.
    pub ignored: Vec<Finding>,
}

/// Something that is wrong with one or more events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The cause of a failure, or the path of an ignored field.
    pub what: String,
    /// How many events it concerns.
    pub events: u64,
    /// The first of them.
    pub first: FailedEvent,
}

impl HistoryReport {
    /// Whether every event was decoded, with no field ignored.
    pub fn passes(&self) -> bool {
        self.types.iter().all(|row| row.failed == 0 && row.ignored.is_empty())
    }
}

impl TypeReport {
    pub(super) fn new(event: Event<'_>, read_as: Option<&'static str>) -> Self {
        Self {
            event_type: event.event_type().to_owned(),
            schema_version: event.schema_version(),
            read_as,
            events: 0,
            failed: 0,
            failures: Vec::new(),
            ignored: Vec::new(),
        }
    }

    pub(super) fn add(
        &mut self,
        event: Event<'_>,
        failure: Option<String>,
        mut ignored: Vec<String>,
    ) {
        self.events += 1;
        if let Some(mut cause) = failure {
            // The column varies with the data, and would make one cause look like many.
            cause.truncate(cause.rfind(" at line ").unwrap_or(cause.len()));
            self.failed += 1;
            note(&mut self.failures, cause, event);
        }
        ignored.sort_unstable();
        ignored.dedup();
        ignored.into_iter().for_each(|field| note(&mut self.ignored, field, event));
    }
}

fn note(findings: &mut Vec<Finding>, what: String, event: Event<'_>) {
    if let Some(finding) = findings.iter_mut().find(|finding| finding.what == what) {
        finding.events += 1;
    } else if findings.len() < MOST_FINDINGS {
        findings.push(Finding { what, events: 1, first: event.into() });
    }
}

impl fmt::Display for HistoryReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in &self.types {
            let TypeReport { event_type, schema_version, events, failed, .. } = row;
            let reader = row.read_as.map(|name| format!(" as {name}")).unwrap_or_default();
            writeln!(
                formatter,
                "{event_type} v{schema_version}{reader}: {failed} of {events} fail"
            )?;
            let failures = row.failures.iter().map(|it| (it.what.clone(), it));
            let ignored = row.ignored.iter().map(|it| (format!("ignores field {:?}", it.what), it));
            for (what, Finding { events, first, .. }) in failures.chain(ignored) {
                let FailedEvent { stream, version, position, .. } = first;
                writeln!(
                    formatter,
                    "  {what}\n    in {events}, first in version {version} of stream {stream:?}, \
                     at position {position}"
                )?;
            }
        }
        formatter.write_str(match (self.types.is_empty(), self.passes()) {
            (true, _) => "There are no events to check.",
            (_, true) => "This build reads all of the history.",
            (_, false) => "This build does NOT read all of the history.",
        })
    }
}
