//! Folded state, and the ways to get it without a full replay.

mod cache;
mod fold;
mod snapshot;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use self::snapshot::Snapshots;
pub(super) use self::{
    cache::Cache,
    fold::{AsOf, Folded},
    source::Source,
};
