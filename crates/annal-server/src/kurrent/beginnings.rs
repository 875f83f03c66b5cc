//! Where each stream began, which is all that `$streams` consists of.
//!
//! The index finds each stream's first event, but does not know in which order those came. So their
//! positions are sorted once, kept, and added to as the log grows.

use std::{collections::BTreeSet, sync::Arc};

use annal::{Checkpoint, Conflict, Error, Query, Result, TermKind, TermList};
use annal_core::{Read, is_system};
use futures_util::{StreamExt, TryStreamExt, stream};
use quick_cache::sync::Cache;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    task::coop::consume_budget,
};

use crate::{Caller, Feed, Outcome};

/// Reading through this many events costs about as much as looking one up.
const LOOKUP_EVENTS: u64 = 32;
const LOOKUPS_AT_ONCE: usize = 4;
const PAGE_NAMES: usize = 1000;
const REMEMBERED_REACHES: usize = 64;

/// For each set of categories that callers are limited to.
pub(crate) struct KnownBeginnings(Cache<BTreeSet<String>, Arc<Mutex<Beginnings>>>);

impl Default for KnownBeginnings {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED_REACHES))
    }
}

#[derive(Default)]
pub(super) struct Beginnings {
    /// The positions of first events, in order.
    pub positions: Vec<u64>,
    /// How much of the log they cover.
    through: Checkpoint,
}

impl Beginnings {
    /// Those that the caller reaches, up to the log's end.
    pub async fn of(caller: &Caller) -> Outcome<OwnedMutexGuard<Self>> {
        Self::covering(caller, u64::MAX).await
    }

    /// Moves a feed on to the next stream's beginning, and has it fetch no more than is worth it.
    pub async fn guide(caller: &Caller, feed: &mut Feed) -> Outcome<()> {
        let known = Self::covering(caller, feed.head().position).await?;
        let rest = feed.rest();
        let split = |position| known.positions.split_at(known.rank(position) as usize);
        if rest.backwards {
            let (earlier, _) = split(rest.before.saturating_sub(1));
            rest.before = earlier.last().map_or(0, |next| next + 1);
            feed.expect(run_of(earlier.iter().rev()));
        } else {
            let (_, later) = split(rest.after);
            let end = known.through.position.max(rest.after);
            // A subscription goes on from the feed's end, and so must not get past that.
            let next = later.first().map_or(end, |next| next - 1);
            rest.after = next.min(rest.before.saturating_sub(1)).max(rest.after);
            feed.expect(run_of(later.iter()));
        }
        Ok(())
    }

    /// How many streams had begun at `position`.
    pub fn rank(&self, position: u64) -> u64 {
        self.positions.partition_point(|first| *first <= position) as u64
    }

    async fn covering(caller: &Caller, position: u64) -> Outcome<OwnedMutexGuard<Self>> {
        let (all, reach) = (&caller.service.beginnings.0, &caller.grant().categories);
        let known = all.get_or_insert_with(reach, || Ok::<_, Error>(Arc::default()))?;
        let (mut known, caller) = (known.lock_owned().await, caller.clone());
        if known.through.position >= position {
            return Ok(known);
        }
        // In a task, so that a client that runs out of time finds it done when it tries again.
        let catching_up =
            tokio::spawn(async move { known.catch_up(&caller).await.map(|()| known) });
        catching_up.await.map_err(Error::unavailable)?
    }

    async fn catch_up(&mut self, caller: &Caller) -> Outcome<()> {
        let nothing = Read { before: 1, history: self.through, ..Read::new(Query::all()) };
        let head = match caller.service.store.backend().read(&nothing).await {
            Err(Error::Conflict(Conflict::History(_))) => {
                // A restore or a failover has taken the log back.
                *self = Self::default();
                caller.head().await?
            }
            page => page?.head,
        };
        let lookups = head.position.saturating_sub(self.through.position) / LOOKUP_EVENTS;
        if lookups <= self.positions.len() as u64 || has_streams(caller, lookups).await? {
            let mut found = walk(caller, self.through, head.position).await?;
            self.positions.append(&mut found);
        } else {
            self.positions = look_up(caller, head.position).await?;
        }
        self.through = head;
        Ok(())
    }
}

/// How many positions it takes to pass the first of `positions` and those close behind it.
fn run_of<'a>(positions: impl Iterator<Item = &'a u64>) -> u64 {
    let mut positions = positions.copied().take(Feed::PIECE_EVENTS as usize);
    let Some(first) = positions.next() else { return 1 };
    let mut last = first;
    while let Some(next) = positions.next().filter(|next| next.abs_diff(last) <= LOOKUP_EVENTS) {
        last = next;
    }
    first.abs_diff(last) + 1
}

/// The next page of streams' names, which is empty at the end.
async fn names_after(caller: &Caller, after: Option<String>) -> Outcome<Vec<String>> {
    consume_budget().await;
    let list = TermList { kind: TermKind::Stream, prefix: String::new(), after, limit: PAGE_NAMES };
    Ok(caller.terms(&list).await?.into_iter().map(|term| term.name).collect())
}

/// Whether there are at least `count`.
async fn has_streams(caller: &Caller, count: u64) -> Outcome<bool> {
    let (mut last, mut found) = (None, 0);
    while found < count {
        let mut names = names_after(caller, last).await?;
        found += names.len() as u64;
        last = names.pop();
        if last.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Every beginning up to `head`, from the index.
async fn look_up(caller: &Caller, head: u64) -> Outcome<Vec<u64>> {
    let (store, mut last, mut positions) = (&caller.service.store, None, Vec::new());
    loop {
        let mut names = names_after(caller, last).await?;
        last = names.last().cloned();
        if last.is_none() {
            positions.sort_unstable();
            return Ok(positions);
        }
        names.retain(|name| !is_system(name));
        let first_of = |stream: String| async move {
            consume_budget().await;
            let read = Read { before: head + 1, limit: 1, ..Read::new(Query::stream(stream)) };
            Result::<_>::Ok(
                store.backend().read(&read).await?.events.get(0).map(|it| it.position()),
            )
        };
        let found = stream::iter(names).map(first_of).buffer_unordered(LOOKUPS_AT_ONCE);
        positions.extend(found.try_collect::<Vec<_>>().await?.into_iter().flatten());
    }
}

/// The beginnings from `after` to `head`, from the log.
async fn walk(caller: &Caller, after: Checkpoint, head: u64) -> Outcome<Vec<u64>> {
    let mut reader = caller.read(Query::all())?.encrypted().resume(after).before(head + 1);
    let mut positions = Vec::new();
    while after.position < head
        && let Some(batch) = reader.next().await?
    {
        positions.extend(batch.iter().filter(|it| it.version() == 1).map(|it| it.position()));
        tokio::task::yield_now().await;
    }
    Ok(positions)
}
