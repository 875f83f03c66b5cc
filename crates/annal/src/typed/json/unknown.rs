//! Finds the stored fields that a type drops. It goes by what the type does, because serde does not
//! report what `flatten` and tagged enums drop.

use std::collections::{BTreeMap, HashSet};

use annal_core::Payload;
use serde_json::value::RawValue;

const PROBES: [&str; 2] = ["\"annal probe 5f0c9e\"", "-7340519826"];
/// Each takes a decoding of the whole event to find.
const MOST_FIELDS: usize = 32;

/// The paths of the first fields of `stored` that the type drops. `kept` is the decoded value
/// written out again, and `round_trip` does that to any data.
#[cold]
pub(super) fn find(
    stored: &[u8],
    kept: &[u8],
    round_trip: impl Fn(&[u8]) -> Option<Payload>,
) -> Vec<String> {
    let mut dropped = Vec::new();
    if stored == kept {
        return dropped;
    }
    // A field can also be missing from `kept` because it has an alias or is left out when empty.
    // A dropped one is the only kind that can hold anything at all and leave no trace.
    let is_dropped = |value: &RawValue| {
        let start = value.get().as_ptr().addr() - stored.as_ptr().addr();
        let (before, rest) = stored.split_at(start);
        let (_, after) = rest.split_at(value.get().len());
        PROBES.iter().all(|probe| {
            let written = round_trip(&[before, probe.as_bytes(), after].concat());
            written.is_some_and(|data| !String::from_utf8_lossy(data.as_bytes()).contains(probe))
        })
    };
    let Ok(root) = serde_json::from_slice::<&RawValue>(stored) else { return dropped };
    let mut pending = vec![(String::new(), root, serde_json::from_slice(kept).ok())];
    // The items of an array share a path, so that each field is probed once.
    let mut probed = HashSet::new();
    while let Some((path, stored, kept)) = pending.pop() {
        let mut kept_items = items(kept).into_iter();
        for item in items(Some(stored)) {
            pending.push((path.clone(), item, kept_items.next()));
        }
        let kept_fields = fields(kept);
        for (name, value) in fields(Some(stored)) {
            let kept = kept_fields.get(&name).copied();
            let path = if path.is_empty() { name } else { format!("{path}.{name}") };
            if kept.is_none() && probed.insert(path.clone()) && is_dropped(value) {
                dropped.push(path);
                if dropped.len() == MOST_FIELDS {
                    return dropped;
                }
            } else if !dropped.contains(&path) {
                pending.push((path, value, kept));
            }
        }
    }
    dropped
}

fn items(value: Option<&RawValue>) -> Vec<&RawValue> {
    let array = value.map(RawValue::get).filter(|text| text.starts_with('['));
    array.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn fields(value: Option<&RawValue>) -> BTreeMap<String, &RawValue> {
    let object = value.map(RawValue::get).filter(|text| text.starts_with('{'));
    object.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
