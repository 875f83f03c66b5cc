//! The real engine on a simulated disk and clock, with no threads, so that a seed replays a failure.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "these are tests, which fail by panicking"
)]
#![cfg_attr(not(test), allow(dead_code, reason = "the fuzzer needs only part of it"))]

#[cfg(test)]
mod crashes;
mod disk;
pub(crate) mod parsers;

use std::ops::Range;

/// The seeds in `ANNAL_SEEDS`, written as a range, or else `quick`.
fn seeds(quick: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("ANNAL_SEEDS") else { return quick };
    let (first, end) = range.split_once("..").expect("ANNAL_SEEDS is a range such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}
