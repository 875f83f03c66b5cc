//! JSON objects one after another, or in arrays.

use annal_core::{Error, Result};
use serde_json::value::RawValue;

use crate::import::text::{Text, excerpt};

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::import) enum Records {
    #[default]
    Outside,
    BeforeItem,
    AfterItem,
}

impl Records {
    /// Lets the object that was just found be found again.
    pub fn rewind(&mut self) {
        if *self == Self::AfterItem {
            *self = Self::BeforeItem;
        }
    }

    /// Moves on to the next object, and gives its length in the window.
    pub fn next(&mut self, text: &mut Text) -> Result<Option<usize>> {
        loop {
            *self = match (*self, text.skip(|byte| byte.is_ascii_whitespace())?) {
                (Self::Outside, None) => return Ok(None),
                (_, None) => return Err(Error::invalid("", "the file ends before its array does")),
                (Self::Outside, Some(b'{')) => break,
                (Self::BeforeItem, Some(b'{')) => {
                    *self = Self::AfterItem;
                    break;
                }
                (Self::Outside, Some(b'[')) | (Self::AfterItem, Some(b',')) => Self::BeforeItem,
                (Self::BeforeItem | Self::AfterItem, Some(b']')) => Self::Outside,
                (state, Some(_)) => {
                    let wanted = if state == Self::AfterItem { "a comma" } else { "a JSON object" };
                    let found = excerpt(text.window().lines().next().unwrap_or_default());
                    return Err(Error::invalid(
                        "",
                        format!("has {found} where {wanted} should be"),
                    ));
                }
            };
            text.advance(1);
        }
        loop {
            let mut values =
                serde_json::Deserializer::from_str(text.window()).into_iter::<&RawValue>();
            let Some(Err(cause)) = values.next() else { return Ok(Some(values.byte_offset())) };
            if cause.is_eof() && text.grow()? {
                continue;
            }
            let place = format!(" at line {} column {}", cause.line(), cause.column());
            let message = cause.to_string();
            let message = message.trim_end_matches(&place);
            // A place at the start of a line means that the line before it ended too soon.
            let rest = text.window().get(cause.column()..).unwrap_or_default();
            let message = match (cause.line() as u64 - 1, cause.column()) {
                (0, _) if message.ends_with("a string") && rest.starts_with(['\r', '\n']) => {
                    "is cut off".to_owned()
                }
                (0, column) => format!("is not JSON: {message}, {column} bytes into the object"),
                (1, 0 | 1) => "is cut off".to_owned(),
                _ if cause.is_eof() => "begins an object that is cut off".to_owned(),
                (later, _) => {
                    format!(
                        "begins an object that is not JSON on line {}: {message}",
                        text.line() + later
                    )
                }
            };
            return Err(Error::invalid("", message));
        }
    }
}

/// `json` without the white space between its tokens.
pub(super) fn compact(json: &str) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let mut bytes = json.as_bytes().to_vec();
    bytes.retain(|&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    bytes
}
