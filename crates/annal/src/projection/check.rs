//! Comparing a read model with a fresh replay.

use std::{collections::BTreeMap, sync::Arc};

use annal_core::{
    Error, Result,
    sink::{RowSink, Selection},
};
use serde::Serialize;
use serde_json::Value;

use super::{
    KeyedView, SqliteSink, View,
    keyed::Keyed,
    lane::{Lane, Role},
    row::stored_query,
};
use crate::consumer::Session;

pub(super) const LISTED_DIFFERENCES: usize = 1000;
const PAGE_ROWS: u64 = 2000;

/// How a read model compares with a fresh replay of the same events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// How many rows the read model has.
    pub rows: u64,
    /// How many rows differ.
    pub differing: u64,
    /// The first thousand of them.
    pub differences: Vec<Difference>,
}

/// A row that a read model and a replay do not agree on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// The row's key in a keyed view, or its table in an SQL projection.
    pub key: String,
    /// The row that the read model has.
    pub live: Option<String>,
    /// The row that the replay gave.
    pub replayed: Option<String>,
}

impl Difference {
    /// From a table, its row, and whether it is the read model that has it.
    pub(super) fn one_sided((key, row, is_live): (String, String, bool)) -> Self {
        let (live, replayed) = if is_live { (Some(row), None) } else { (None, Some(row)) };
        Self { key, live, replayed }
    }
}

impl CheckReport {
    pub(super) fn add(&mut self, difference: Difference) {
        self.differing += 1;
        if self.differences.len() < LISTED_DIFFERENCES {
            self.differences.push(difference);
        }
    }
}

impl<V: KeyedView> View<V> {
    /// Replays the log into a temporary file and lists the rows that differ. The view goes on
    /// meanwhile: each page of its rows is compared with the replay at that page's checkpoint.
    pub async fn check(&self) -> Result<CheckReport> {
        self.wait_until_built().await?;
        let session = Session::detached(self.store(), V::NAME).await?;
        let scratch = SqliteSink::temporary().await?;
        let (query, projector) =
            (stored_query::<V>(), Keyed::<V>::new(self.store(), Arc::new(scratch.clone())));
        let mut replay = Lane::open(&session, &query, &projector, "", Role::Scratch).await?;
        replay.promote().await?;

        let mut check = CheckReport::default();
        let mut page = Selection::all().limit(PAGE_ROWS);
        loop {
            let live = self.sink.select(V::NAME, &page).await?;
            let live =
                live.ok_or_else(|| Error::unavailable("the view was discarded meanwhile"))?;
            replay.replay_to(live.generation.checkpoint).await?;
            let replayed = scratch.select(V::NAME, &page).await?.map(|found| found.rows);
            let sides = [live.rows, replayed.unwrap_or_default()];
            // Both sides are complete only up to the lower of their last keys.
            let full = sides.iter().filter(|rows| rows.len() as u64 == PAGE_ROWS);
            page.after = full.filter_map(|rows| rows.last()).map(|(key, _)| key).min().cloned();
            compare(sides, page.after.as_ref(), &mut check);
            if page.after.is_none() {
                return Ok(check);
            }
        }
    }
}

fn compare(
    [live, replayed]: [Vec<(String, String)>; 2],
    last: Option<&String>,
    check: &mut CheckReport,
) {
    let is_due = |(key, _): &(String, String)| last.is_none_or(|last| key <= last);
    let mut pairs = BTreeMap::<_, (Option<String>, Option<String>)>::new();
    for (key, text) in live.into_iter().filter(is_due) {
        pairs.entry(key).or_default().0 = Some(text);
        check.rows += 1;
    }
    for (key, text) in replayed.into_iter().filter(is_due) {
        pairs.entry(key).or_default().1 = Some(text);
    }
    // A hash map writes its entries in another order each time.
    let parsed = |text: &Option<String>| serde_json::from_str::<Value>(text.as_ref()?).ok();
    for (key, (live, replayed)) in pairs {
        if live != replayed && (parsed(&live).is_none() || parsed(&live) != parsed(&replayed)) {
            check.add(Difference { key, live, replayed });
        }
    }
}
