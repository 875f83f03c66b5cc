//! The limits, which are the same on every backend.

use crate::{Error, Problem, Result};

/// An event's data and metadata together.
pub const EVENT_BYTES: usize = 16 << 20;
/// The data and metadata of one append. Its names, taken together, have as much again.
pub const APPEND_BYTES: usize = 64 << 20;
/// The events of one append, and also its conditions.
pub const APPEND_EVENTS: usize = 100_000;
/// A stream name, type, content type, tag, subject, JSON pointer or idempotency key.
pub const NAME_BYTES: usize = 1024;
/// The tags of one event or query item.
pub const EVENT_TAGS: usize = 64;
/// The personal fields of one event.
pub const PERSONAL_FIELDS: usize = 1024;
/// The items of one query, and also the types of one item.
pub const QUERY_ITEMS: usize = 1000;
/// Arrays and objects inside one another.
pub const JSON_DEPTH: usize = 128;
/// A cell's key: room for a few names.
pub const CELL_KEY_BYTES: usize = 4096;
/// A cell's value.
pub const CELL_BYTES: usize = 16 << 20;
/// The size after which a backend ends a page, at the next boundary between appends.
pub const PAGE_BYTES: usize = 256 << 10;

/// Refuses `actual` above `limit`, naming both.
#[inline]
pub fn check(field: &str, actual: usize, limit: usize, unit: &str) -> Result<()> {
    if actual <= limit {
        return Ok(());
    }
    let message = format!("{actual} {unit} is over the limit of {limit}");
    Err(Error::problem(Problem::TooLarge, field, message))
}

/// Refuses a name that is empty, too long, or holds a control character.
#[inline]
pub fn check_name(field: &str, name: &str) -> Result<()> {
    check_text(field, name, NAME_BYTES)
}

pub(crate) fn check_text(field: &str, text: &str, limit_bytes: usize) -> Result<()> {
    check(field, text.len(), limit_bytes, "bytes")?;
    if text.is_empty() {
        return Err(Error::invalid(field, "must not be empty"));
    }
    // Without an early exit this compiles to vector code, and nearly every name passes it.
    let printable_ascii = text.bytes().fold(true, |all, byte| all & (0x20..0x7f).contains(&byte));
    if !printable_ascii && text.contains(char::is_control) {
        return Err(Error::invalid(field, format!("{text:?} holds a control character")));
    }
    Ok(())
}
