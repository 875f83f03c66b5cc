//! A persistent subscription as its creator set it up, kept in a cell beside its consumer group.

use std::time::Duration;

use annal::{Group, Query, Reactor, Result, Start, Store};
use annal_core::CellGuard;
use serde::{Deserialize, Serialize};

use super::name::{Name, source_of};
use crate::{
    kurrent::{
        Answer, Status,
        filter::Wanted,
        read::{self, Origin},
        source::{ALL, Source},
        values::END,
        wire,
    },
    versioned,
};

const CELLS: &str = "server/kurrent/";
/// Each that has consumers holds a window of events in memory.
pub(super) const GROUPS: usize = 1000;
const TICKS_PER_MILLISECOND: i64 = 10_000;
/// Clients gather acks for a fraction of a second, and count on a server that waits for them.
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);
/// Stands for a time-out of 0, which means none.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Strategy {
    DispatchToSingle,
    RoundRobin,
    Pinned,
    PinnedByCorrelation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    pub name: Name,
    pub origin: Origin,
    pub filter: Option<Wanted>,
    /// A stream's events up to this version lie before the start, even if they come later.
    pub passed: u64,
    pub resolves_links: bool,
    pub strategy: Strategy,
    pub max_consumers: i32,
    retries: i32,
    timeout_ms: i32,
    tuning: Tuning,
    /// Its deletion has begun. This stays until its group is gone, so that the rest can be done later.
    #[serde(default)]
    pub is_deleted: bool,
}

/// Settings that are kept for clients to read back. A group paces and saves itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tuning {
    extra_statistics: bool,
    checkpoint_after_ms: i32,
    min_checkpoint_count: i32,
    max_checkpoint_count: i32,
    live_buffer: i32,
    read_batch: i32,
    history_buffer: i32,
}

impl Definition {
    pub fn of(request: wire::DefineRequest) -> Answer<Self> {
        let options = request.options.ok_or_else(|| Status::missing("options"))?;
        let given = options.settings.ok_or_else(|| Status::missing("settings"))?;
        let ((source, origin), filter) = match (options.stream, options.all) {
            (Some(stream), _) => (read::in_stream(stream)?, None),
            (None, Some(all)) => ((Source::All, read::in_all(&all)), all.filter),
            (None, None) => {
                ((source_of(options.old_stream)?, Some(given.old_revision.min(END))), None)
            }
        };
        let name = Name::new(&source, options.group)?;
        let strategy = match (given.strategy.as_str(), given.old_strategy) {
            ("DispatchToSingle", _) | ("", 0) => Strategy::DispatchToSingle,
            ("RoundRobin", _) | ("", 1) => Strategy::RoundRobin,
            ("Pinned", _) | ("", 2) => Strategy::Pinned,
            ("PinnedByCorrelation", _) => Strategy::PinnedByCorrelation,
            _ => return Err(name.unusable("The consumer strategy is unknown")),
        };
        if given.read_batch >= given.history_buffer && given.read_batch > 0 {
            return Err(name.unusable("The read batch size must be below the history buffer size"));
        }
        let milliseconds = |given: Option<i32>, ticks: Option<i64>| {
            let converted = ticks.unwrap_or(0) / TICKS_PER_MILLISECOND;
            given.unwrap_or(converted.try_into().unwrap_or(i32::MAX))
        };
        Ok(Self {
            name,
            origin,
            filter: filter.map(Wanted::of).transpose()?,
            passed: 0,
            is_deleted: false,
            resolves_links: given.resolve_links,
            strategy,
            max_consumers: given.consumers,
            retries: given.retries,
            timeout_ms: milliseconds(given.timeout_ms, given.timeout_ticks),
            tuning: Tuning {
                extra_statistics: given.extra_statistics,
                checkpoint_after_ms: milliseconds(
                    given.checkpoint_after_ms,
                    given.checkpoint_after_ticks,
                ),
                min_checkpoint_count: given.min_checkpoint_count,
                max_checkpoint_count: given.max_checkpoint_count,
                live_buffer: given.live_buffer,
                read_batch: given.read_batch,
                history_buffer: given.history_buffer,
            },
        })
    }

    /// What it was set up with.
    pub fn info(&self) -> wire::GroupInfo {
        let start =
            if self.origin == Some(END) { -1 } else { self.origin.unwrap_or(0).cast_signed() };
        wire::GroupInfo {
            source: self.name.stream.clone(),
            group: self.name.group.clone(),
            start: self.place(start),
            resolve_links: self.resolves_links,
            strategy: format!("{:?}", self.strategy),
            max_consumers: self.max_consumers,
            retries: self.retries,
            timeout_ms: self.timeout_ms,
            extra_statistics: self.tuning.extra_statistics,
            checkpoint_after_ms: self.tuning.checkpoint_after_ms,
            min_checkpoint_count: self.tuning.min_checkpoint_count,
            max_checkpoint_count: self.tuning.max_checkpoint_count,
            live_buffer: self.tuning.live_buffer,
            read_batch: self.tuning.read_batch,
            history_buffer: self.tuning.history_buffer,
            ..wire::GroupInfo::default()
        }
    }

    /// A revision or position as clients parse it.
    pub fn place(&self, number: i64) -> String {
        if self.name.stream == ALL { format!("C:{number}/P:{number}") } else { number.to_string() }
    }

    /// Starts its consumer group. `start` counts only the first time.
    pub async fn start(&self, store: &Store, query: Query, start: Start) -> Result<Group> {
        let filter = match self.filter.clone() {
            Some(filter) => Some(filter.compile().await?),
            None => None,
        };
        let (source, passed) = (self.name.source(), self.passed);
        let timeout = u64::try_from(self.timeout_ms).ok().filter(|it| *it > 0);
        let reactor = Reactor::new(self.name.consumer(), query, start)
            .unordered()
            .attempts(self.retries.max(0).cast_unsigned() + 1)
            .back_off(Duration::ZERO, Duration::ZERO)
            .timeout(timeout.map_or(NO_TIMEOUT, Duration::from_millis).max(LEAST_TIMEOUT));
        let group = reactor.start_group_where(store, move |event| {
            source.lists(event)
                && event.version() > passed
                && filter.as_ref().is_none_or(|filter| filter.admits(event))
        });
        group.await
    }

    /// The definition with its cell's revision.
    pub async fn load(store: &Store, name: &Name) -> Result<Option<(Self, u64)>> {
        let found = versioned::get::<Self>(store, &key(name)).await?;
        Ok(found.filter(|(found, _)| found.name == *name))
    }

    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        let all = versioned::list::<Self>(store, CELLS).await?.into_iter();
        Ok(all.map(|(_, definition)| definition).filter(|it| !it.is_deleted).collect())
    }

    pub async fn save(&self, store: &Store, guard: CellGuard) -> Result<()> {
        versioned::set(store, &key(&self.name), self, guard).await
    }

    pub async fn delete(&self, store: &Store, guard: CellGuard) -> Result<()> {
        versioned::delete(store, &key(&self.name), guard).await
    }
}

fn key(name: &Name) -> String {
    format!("{CELLS}{}", name.consumer())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_in_format_1_is_read_whole() {
        let stored = serde_json::json!({
            "name": {"stream": "$all", "group": "mail"}, "origin": 7,
            "filter": {"is_on_streams": true, "regex": "", "prefixes": ["order-"]},
            "passed": 2, "resolves_links": true, "strategy": "Pinned", "max_consumers": 3,
            "retries": 4, "timeout_ms": 5000, "is_deleted": false,
            "tuning": {
                "extra_statistics": true, "checkpoint_after_ms": 6, "min_checkpoint_count": 7,
                "max_checkpoint_count": 8, "live_buffer": 9, "read_batch": 10, "history_buffer": 11,
            },
        });
        let read: Definition = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}
