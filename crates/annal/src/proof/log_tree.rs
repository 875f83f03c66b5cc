//! The tree over a store's log: hashed in blocks on several threads, with the hashes of full
//! subtrees kept in disposable cells.

use std::{iter, mem, ops::Range, thread};

use annal_core::{
    CellGuard, CellWrite, Checkpoint, Durability::Disposable, Error, OwnedEvent, Page, Query, Read,
    Result,
};
use futures_util::{StreamExt, stream};

use super::{FORMAT, Hash, leaf::Leaves, tree::Frontier};
use crate::Store;

/// The smallest subtree that is cached. A proof reads up to two blocks of events.
const BLOCK_LEAVES: u64 = 2048;
/// Each block under way holds a page of events.
const MOST_BLOCKS_AT_ONCE: usize = 16;
const CELLS_PER_WRITE: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cache {
    Use,
    /// Write it without reading it.
    Refresh,
    Ignore,
}

pub(super) struct LogTree<'a> {
    store: &'a Store,
    /// Every read requires this, so that all of them see one history.
    head: Checkpoint,
    cache: Cache,
}

/// The hash of the `size` events that end with `last`.
#[derive(Clone, Copy)]
struct Subtree {
    size: u64,
    hash: Hash,
    last: Checkpoint,
}

impl<'a> LogTree<'a> {
    pub fn new(store: &'a Store, head: Checkpoint, cache: Cache) -> Self {
        Self { store, head, cache }
    }

    pub async fn event(&self, position: u64) -> Result<OwnedEvent> {
        let page = self.page(position - 1..position).await?;
        page.events.last().map(OwnedEvent::from).ok_or_else(|| missing(position))
    }

    /// The hash of a node of the tree, named by its leaves. Leaf `n` is the event after position `n`.
    pub async fn hash(&self, leaves: Range<u64>) -> Result<Hash> {
        let (mut frontier, mut next, mut writes) = (Frontier::default(), leaves.start, Vec::new());
        while let Some(subtree) = self.largest_cached(next..leaves.end).await? {
            frontier.push(subtree.size, subtree.hash, |_, _| ());
            next += subtree.size;
        }
        let starts = iter::successors(Some(next), |start| start.checked_add(BLOCK_LEAVES));
        let at_once = thread::available_parallelism().map_or(1, |cores| 2 * cores.get());
        let mut blocks = stream::iter(starts.take_while(|start| *start < leaves.end))
            .map(|start| self.hash_block(start..leaves.end.min(start + BLOCK_LEAVES)))
            .buffered(at_once.min(MOST_BLOCKS_AT_ONCE));
        while let Some(block) = blocks.next().await.transpose()? {
            let mut completed = |size, hash| {
                if size >= BLOCK_LEAVES && self.cache != Cache::Ignore {
                    writes.push(Subtree { size, hash, ..block }.to_cell());
                }
            };
            completed(block.size, block.hash);
            frontier.push(block.size, block.hash, completed);
            if writes.len() >= CELLS_PER_WRITE {
                self.save(mem::take(&mut writes)).await;
            }
        }
        self.save(writes).await;
        Ok(frontier.root())
    }

    async fn hash_block(&self, leaves: Range<u64>) -> Result<Subtree> {
        let (mut frontier, mut next, mut last) = (Frontier::default(), leaves.start, self.head);
        while next < leaves.end {
            let events = self.page(next..leaves.end).await?.events;
            last = events.last().ok_or_else(|| missing(next + 1))?.checkpoint();
            next += events.len() as u64;
            if last.position != next {
                return Err(missing(next));
            }
            let hashing = tokio::task::spawn_blocking(move || {
                let mut leaves = Leaves::new();
                events.iter().for_each(|event| frontier.push(1, leaves.hash(event), |_, _| ()));
                frontier
            });
            frontier = hashing.await.map_err(Error::unavailable)?;
        }
        Ok(Subtree { size: leaves.end - leaves.start, hash: frontier.root(), last })
    }

    async fn page(&self, leaves: Range<u64>) -> Result<Page> {
        let (after, before, history) = (leaves.start, leaves.end + 1, self.head);
        let read = Read { after, before, history, ..Read::new(Query::all().with_system()) };
        self.store.backend().read(&read).await
    }

    /// The largest full subtree at the start of `leaves` that was cached from this very history.
    async fn largest_cached(&self, leaves: Range<u64>) -> Result<Option<Subtree>> {
        let Some(fits) = (leaves.end - leaves.start).checked_ilog2() else { return Ok(None) };
        let mut size = 1 << fits.min(leaves.start.trailing_zeros());
        while self.cache == Cache::Use && size >= BLOCK_LEAVES {
            let position = leaves.start + size;
            let cell = self.store.backend().cells().get(Disposable, &key(size, position)).await;
            if let Ok(Some(cell)) = cell
                && let Some((&hash, mark)) = cell.value.split_first_chunk()
                && let last = self.event(position).await?.get().checkpoint()
                && mark == last.mark.0.to_be_bytes()
            {
                return Ok(Some(Subtree { size, hash: Hash(hash), last }));
            }
            size /= 2;
        }
        Ok(None)
    }

    /// A store whose cells cannot be written, such as a standby, is sealed all the same.
    async fn save(&self, writes: Vec<CellWrite>) {
        if !writes.is_empty()
            && let Err(error) = self.store.backend().cells().write(Disposable, writes).await
        {
            tracing::warn!(%error, "could not cache the tree, so the next seal reads these events too");
        }
    }
}

impl Subtree {
    fn to_cell(self) -> CellWrite {
        let value = [&self.hash.0[..], &self.last.mark.0.to_be_bytes()].concat();
        CellWrite::set(key(self.size, self.last.position), value, CellGuard::Any)
    }
}

fn key(size: u64, last_position: u64) -> String {
    format!("tree/{FORMAT}/{last_position}/{size}")
}

fn missing(position: u64) -> Error {
    Error::corrupt(format!("the log lacks an event at or just before position {position}"))
}
