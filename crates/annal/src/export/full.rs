//! A line of a full export: the event as JSON, and in `export` all that this leaves out.
//!
//! No value is written twice, so an edit to the visible event is what an import stores.

use annal_core::{Event, Mark};
use serde::{Deserialize, Serialize};

/// The newest version of this stored format.
pub(crate) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Extra {
    pub format: u32,
    /// On the first line, how many there are, so that a file that was cut off is noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    pub mark: Mark,
    pub ends_append: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// 32 hexadecimal digits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// What the writer gave, although it looks like what the store shows when nothing is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given: Vec<Given>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_spacing: Option<Spacing>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata_spacing: Option<Spacing>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Given {
    Id,
    OccurredAt,
    Metadata,
}

/// The white space that a JSON value loses as a field on one line.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spacing {
    pub before: String,
    /// Each run of line breaks, with the number of other bytes since the last one.
    pub breaks: Vec<(usize, String)>,
    pub after: String,
}

pub(crate) fn is_break(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

impl Spacing {
    fn of(json: &[u8], is_json: bool) -> Option<Self> {
        // Without an early exit the search compiles to vector code, and most data has no break.
        let has_break = json.iter().fold(false, |any, &byte| any | is_break(byte.into()));
        if !is_json || (!has_break && json.trim_ascii().len() == json.len()) {
            return None;
        }
        let json = str::from_utf8(json).ok()?;
        let (before, rest) = json.split_at(json.len() - json.trim_ascii_start().len());
        let (mut rest, after) = rest.split_at(rest.trim_ascii_end().len());
        let mut breaks = Vec::new();
        while let Some(start) = rest.find(is_break) {
            let run = rest.split_at(start).1;
            rest = run.trim_start_matches(is_break);
            breaks.push((start, run.split_at(run.len() - rest.len()).0.to_owned()));
        }
        Some(Self { before: before.into(), breaks, after: after.into() })
    }
}

pub(super) fn write(event: Event<'_>, events: u64, out: &mut Vec<u8>) {
    let (header, envelope) = (event.header(), event.envelope());
    let generated_id = || header.mark.event_id(header.recorded_at, header.position);
    let given = [
        envelope.id.is_some_and(|id| id == generated_id()).then_some(Given::Id),
        (envelope.occurred_at == Some(header.recorded_at)).then_some(Given::OccurredAt),
        (event.metadata_is_json() && envelope.metadata.trim_ascii() == b"{}")
            .then_some(Given::Metadata),
    ];
    let key = event.key();
    let extra = Extra {
        format: FORMAT,
        events: (header.position == 1).then_some(events),
        mark: header.mark,
        ends_append: event.ends_append(),
        fingerprint: (key.as_ref())
            .map(|key| format!("{:032x}", u128::from_be_bytes(key.fingerprint.0))),
        key: key.map(|key| key.key),
        given: given.into_iter().flatten().collect(),
        data_spacing: Spacing::of(event.data(), event.data_is_json()),
        metadata_spacing: Spacing::of(envelope.metadata, event.metadata_is_json()),
    };
    event.write_json(out);
    out.pop();
    out.extend_from_slice(br#","export":"#);
    // Writing into memory cannot fail.
    _ = serde_json::to_writer(&mut *out, &extra);
    out.push(b'}');
}
