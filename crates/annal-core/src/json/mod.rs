//! Looking into JSON text without rewriting it, so that digits and key order survive.

mod fields;
mod pointer;

use serde::de::IgnoredAny;

pub(crate) use self::fields::read_value;
pub use self::{
    fields::{Fields, read_tags},
    pointer::Locator,
};
use crate::{Error, Result, limits};

/// Refuses bytes that are not one JSON value within the nesting limit.
pub fn check(field: &str, bytes: &[u8]) -> Result<()> {
    let not_json =
        |cause: &dyn std::fmt::Display| Error::invalid(field, format!("not JSON: {cause}"));
    let text = str::from_utf8(bytes).map_err(|cause| not_json(&cause))?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|cause| not_json(&cause))?;
    check_depth(field, bytes)
}

/// serde_json skips and writes values of any depth, so the limit is counted here.
pub(crate) fn check_depth(field: &str, json: &[u8]) -> Result<()> {
    // Setting bit 5 makes `[` into `{`. Sums over short chunks compile to vector code.
    let count = |chunk: &[u8]| chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>();
    let openers: usize = json.chunks(128).map(|chunk| usize::from(count(chunk))).sum();
    if openers <= limits::JSON_DEPTH {
        return Ok(());
    }
    let (mut depth, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => _ = bytes.next(),
            (b'"', _) => in_string = !in_string,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    limits::check(field, deepest, limits::JSON_DEPTH, "levels of nesting")
}

/// `json` without the white space between its tokens.
pub fn compact(json: &str) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let mut bytes = json.as_bytes().to_vec();
    bytes.retain(|&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    bytes
}

/// Adds JSON text to `out`, less its line breaks.
pub fn put_on_one_line(bytes: &[u8], out: &mut Vec<u8>) {
    // JSON has no raw line break inside a string, and no two tokens that only one keeps apart.
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]) {
        out.extend_from_slice(bytes.get(start..end).unwrap_or_default());
        start = end + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_allowed_up_to_the_limit_and_brackets_in_strings_do_not_count() {
        let nested = |depth| format!("{}\"\\\"[[{{\"{}", "[".repeat(depth), "]".repeat(depth));
        assert!(check("data", nested(128).as_bytes()).is_ok());
        let error = check("data", nested(129).as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "data: 129 levels of nesting is over the limit of 128");
    }
}
