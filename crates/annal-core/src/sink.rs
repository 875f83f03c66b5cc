//! The contract for the databases that hold read models.
//!
//! A sink keeps each projection as *generations*: sets of rows, each with the checkpoint that they
//! reflect. At most one is *live* and answers queries, while others are built beside it.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::{Checkpoint, Error, Result, limits};

/// One set of a projection's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    /// A number that the sink never gives to another generation of the projection.
    pub id: u64,
    /// Which code folded it. The sink only compares it.
    pub edition: String,
    /// How far its rows reflect the log.
    pub checkpoint: Checkpoint,
}

/// The right to write one generation. A sink checks all of it inside each write's transaction,
/// and answers [`Conflict::Fenced`](crate::Conflict) if any part is out of date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The projection's name.
    pub projection: String,
    /// The generation's id.
    pub generation: u64,
    /// The fencing token of the latest claim.
    pub token: u64,
    /// The generation's checkpoint. Its holder moves this on after each commit.
    pub checkpoint: Checkpoint,
}

/// The generations of projections in one database. Each call is atomic, and safe to drop.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// A short name that is the same in all processes that reach this database, and in no others.
    /// If the database is replaced, the next [`Self::claim`] learns the new one.
    fn identity(&self) -> String;

    /// Whatever of its own set-up calls for a rebuild when it changes.
    fn shape(&self) -> &str {
        ""
    }

    /// The generation that answers queries.
    async fn live(&self, projection: &str) -> Result<Option<Generation>>;

    /// Takes over the generation of this edition, which voids earlier claims to it. If there is
    /// none, it makes an empty one that is not live.
    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim>;

    /// Makes the claimed generation live and deletes all the others. It does nothing, and says so,
    /// while the live one is further along, so that answers never go back in time. The claimed one
    /// may be live already.
    async fn promote(&self, claim: &Claim) -> Result<bool>;

    /// Deletes a generation, if it is there.
    async fn discard(&self, projection: &str, generation: u64) -> Result<()>;

    /// For a database that can lose rows: checks that the claimed live generation is still whole,
    /// and says how soon to check again. If it is not, it is deleted and the claim is fenced.
    async fn audit(&self, _claim: &Claim) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// Whether what a row held before stays in its files until its generation is deleted. Rows
    /// that were mended for an erasure then answer only until a rebuild has replaced them.
    fn keeps_replaced_rows(&self) -> bool {
        false
    }

    /// Keeps other programs from a live generation that holds erased data and cannot be mended,
    /// where the database allows it. A rebuild is on its way to replace it.
    async fn withhold(&self, _projection: &str, _generation: u64) -> Result<()> {
        Ok(())
    }

    /// Clears whatever traces of deleted generations are left, where the database allows it. If the
    /// live rows were changed in place for an erasure, `mended_for` is that erasure's position, and
    /// their traces go too.
    async fn purge(&self, _projection: &str, _mended_for: Option<u64>) -> Result<()> {
        Ok(())
    }
}

/// A sink for keyed views, whose rows are JSON texts under keys.
#[async_trait]
pub trait RowSink: Sink {
    /// Makes filters on these fields quick, if the sink can.
    async fn index(&self, claim: &Claim, fields: &[&str]) -> Result<()>;

    /// The claimed generation's row, or `None`, for each of `keys`.
    async fn load(&self, claim: &Claim, keys: Vec<String>) -> Result<Vec<Option<String>>>;

    /// Sets rows, deletes those that are `None` and moves the checkpoint: all of it or none.
    async fn commit(
        &self,
        claim: &Claim,
        rows: Vec<(String, Option<String>)>,
        checkpoint: Checkpoint,
    ) -> Result<()>;

    /// Rows of the live generation, or `None` if there is no such generation yet.
    async fn select(&self, projection: &str, selection: &Selection) -> Result<Option<Rows>>;
}

/// Rows as they stood at one checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rows {
    /// Where they come from.
    pub generation: Generation,
    /// Each key with its row, in byte order of the keys.
    pub rows: Vec<(String, String)>,
}

/// Which rows of a keyed view.
///
/// ```
/// # use annal_core::sink::{Compare, Selection};
/// let page = Selection::all().filter("cents", Compare::Less, 0).after("account-7").limit(50);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// Only the row with this key.
    pub key: Option<String>,
    /// Only keys after this, in byte order.
    pub after: Option<String>,
    /// Only rows that pass all of these.
    pub filters: Vec<Filter>,
    /// At most this many.
    pub limit: Option<u64>,
}

/// A test of one field of a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    /// The field, such as `cents` or `address.city`. One that a row lacks counts as null.
    pub field: String,
    /// How it must stand to the value.
    pub compare: Compare,
    /// A string, number, boolean or null.
    pub value: Value,
}

/// How a field must stand to a value. Only numbers are ordered with numbers, and text with text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    /// `==`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    AtMost,
    /// `>`
    Greater,
    /// `>=`
    AtLeast,
}

const FILTERS: usize = 64;

impl Selection {
    /// Every row.
    pub fn all() -> Self {
        Self::default()
    }

    /// The row with this key.
    pub fn key(key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..Self::default() }
    }

    /// Narrows it to rows whose `field` stands to `value` as `compare` says.
    #[must_use]
    pub fn filter(mut self, field: &str, compare: Compare, value: impl Into<Value>) -> Self {
        self.filters.push(Filter { field: field.to_owned(), compare, value: value.into() });
        self
    }

    /// Narrows it to keys after `key`, which is how to get the next page.
    #[must_use]
    pub fn after(mut self, key: impl Into<String>) -> Self {
        self.after = Some(key.into());
        self
    }

    /// At most `count` rows.
    #[must_use]
    pub fn limit(mut self, count: u64) -> Self {
        self.limit = Some(count);
        self
    }

    /// Refuses a selection that is malformed or past a limit. Every sink calls this.
    pub fn check(&self) -> Result<()> {
        limits::check("filters", self.filters.len(), FILTERS, "filters")?;
        for Filter { field, value, .. } in &self.filters {
            check_field(field)?;
            if value.is_array() || value.is_object() {
                let message = "can only be compared with a string, number, boolean or null";
                return Err(Error::invalid(field, message));
            }
        }
        Ok(())
    }
}

/// Refuses a field's name that could not stand between quotes in a sink's query language.
pub fn check_field(field: &str) -> Result<()> {
    limits::check_name("field", field)?;
    let plain = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '-');
    if field.split('.').all(|part| !part.is_empty() && part.chars().all(plain)) {
        return Ok(());
    }
    let message =
        format!("{field:?} must be letters, digits, '_' and '-', with '.' between levels");
    Err(Error::invalid("field", message))
}
