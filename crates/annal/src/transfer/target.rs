//! The store that a transfer fills, and the cell that says so.

use std::{collections::HashSet, fmt, future, mem};

use annal_core::{
    Cell, CellGuard, CellWrite, Checkpoint, Conflict, Durability::Durable, Error, Keys, Mark,
    Replica, Result, StoredEvent, SubjectKeys,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::source::{KeyPage, Pages, Source, durable_cells};
use crate::{Store, formats};

pub(super) const MARKER_KEY: &str = "transfer";
const FORMAT: u32 = 1;
const CELLS_PER_WRITE: usize = 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Work {
    Copy,
    Restore,
    Transform(String),
}

/// Written before anything else, and again with each change of a cell. So a cell with a later
/// revision shows that someone else has used the store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Marker {
    format: u32,
    work: Work,
    /// Only a source that holds this may go on.
    source: Checkpoint,
    /// What a transform adds to positions in the source to make its marks.
    salt: Mark,
    /// Whether the store has once been complete, and so may be used.
    is_usable: bool,
}

pub(super) struct Target<'a> {
    store: &'a Store,
    marker: Marker,
    /// The marker as it is stored, with its revision.
    saved: Option<(Marker, u64)>,
    head: Checkpoint,
}

impl<'a> Target<'a> {
    /// Refuses a store that holds anything but an earlier run of this work. Writes nothing.
    pub async fn claim(store: &'a Store, work: Work, source: &dyn Source) -> Result<Self> {
        let (saved, head) = (store.marker().await?, store.head().await?);
        let last_revision = saved.as_ref().map(|(_, revision)| *revision);
        let is_foreign = |cell: &Cell| last_revision.is_none_or(|last| cell.revision > last);
        let mut is_ours = match &saved {
            Some((marker, _)) => marker.work == work && source.holds(marker.source).await?,
            None => head.position == 0 && store.keys().list(None, 1).await?.is_empty(),
        };
        let mut pages = durable_cells(store, String::new());
        while is_ours && let Some(page) = pages.try_next().await? {
            is_ours = !page.iter().any(is_foreign);
        }
        if !is_ours {
            return Err(occupied(store).await);
        }
        let marker = match &saved {
            Some((marker, _)) => marker.clone(),
            None => {
                let (source, salt) = (source.origin().await?, Mark::random());
                Marker { format: FORMAT, work, source, salt, is_usable: false }
            }
        };
        Ok(Self { store, marker, saved, head })
    }

    pub fn salt(&self) -> Mark {
        self.marker.salt
    }

    /// Makes the store's durable cells those of `pages`, and counts them.
    pub async fn mirror_cells(&mut self, mut pages: Pages<Vec<Cell>>) -> Result<u64> {
        let mut old = one_by_one(durable_cells(self.store, String::new()));
        let (mut next_old, mut writes, mut count) = (old.try_next().await?, Vec::new(), 0);
        loop {
            let page = pages.try_next().await?;
            let is_end = page.is_none();
            // `None` comes after every key, and so clears away the old cells that are left.
            let cells = page.map_or(vec![None], |page| page.into_iter().map(Some).collect());
            for new in cells {
                let mut is_unchanged = false;
                while let Some(cell) =
                    next_old.take_if(|old| new.as_ref().is_none_or(|new| old.key <= new.key))
                {
                    match new.as_ref().filter(|new| new.key == cell.key) {
                        Some(new) => is_unchanged = new.value == cell.value,
                        None => writes.push(CellWrite::delete(cell.key, CellGuard::Any)),
                    }
                    next_old = old.try_next().await?;
                }
                count += u64::from(new.is_some());
                let changed = new.filter(|_| !is_unchanged);
                writes
                    .extend(changed.map(|new| CellWrite::set(new.key, new.value, CellGuard::Any)));
            }
            if is_end || writes.len() >= CELLS_PER_WRITE {
                self.write(mem::take(&mut writes)).await?;
            }
            if is_end {
                return Ok(count);
            }
        }
    }

    /// Notes which history the keys and events that follow come from.
    pub async fn aim_at(&mut self, source: &dyn Source, end: Checkpoint) -> Result<()> {
        self.marker.source = match self.marker.work {
            Work::Transform(_) => end,
            // Their events keep their marks, so the store's own head says the rest.
            Work::Copy | Work::Restore => source.origin().await?,
        };
        self.write(Vec::new()).await
    }

    /// Adds keys and tombstones, and counts their subjects.
    pub async fn put_keys(&self, mut pages: Pages<KeyPage>) -> Result<u64> {
        let (keys, mut subjects, mut has_erased) = (self.store.keys(), 0, false);
        while let Some(page) = pages.try_next().await? {
            subjects += page.subjects();
            match page {
                KeyPage::Subjects(records) => {
                    has_erased = has_erased || erases(&keys, &records).await?;
                    keys.put(&records).await?;
                }
                KeyPage::Unrecorded(erasures) => keys.put_unrecorded(&erasures).await?,
            }
        }
        if has_erased {
            keys.purge().await?;
        }
        Ok(subjects)
    }

    pub async fn add(&mut self, events: Vec<StoredEvent>) -> Result<()> {
        if !events.is_empty() {
            let replica = Replica { after: self.head, events };
            self.head = self.store.backend().replicate(replica).await.map_err(interfered)?;
        }
        Ok(())
    }

    /// Makes `writes` and lets the store be used, in one step. Gives its number of events.
    pub async fn finish(mut self, mut writes: Vec<CellWrite>) -> Result<u64> {
        if self.marker.work == Work::Restore {
            // Nothing more can come, so the store is from now on like any other.
            writes.push(CellWrite::delete(MARKER_KEY, self.guard()));
            self.store.backend().cells().write(Durable, writes).await.map_err(interfered)?;
        } else {
            self.marker.is_usable = true;
            self.write(writes).await?;
        }
        Ok(self.head.position)
    }

    async fn write(&mut self, mut writes: Vec<CellWrite>) -> Result<()> {
        if writes.is_empty() && self.saved.as_ref().is_some_and(|saved| saved.0 == self.marker) {
            return Ok(());
        }
        let value = serde_json::to_vec(&self.marker).map_err(Error::unavailable)?;
        writes.push(CellWrite::set(MARKER_KEY, value, self.guard()));
        let written = self.store.backend().cells().write(Durable, writes).await;
        self.saved = Some((self.marker.clone(), written.map_err(interfered)?));
        Ok(())
    }

    fn guard(&self) -> CellGuard {
        self.saved.as_ref().map_or(CellGuard::Absent, |saved| CellGuard::Revision(saved.1))
    }
}

impl Store {
    /// Refuses a store that holds only a part of what it is being filled with.
    pub(crate) async fn refuse_unfinished(&self) -> Result<()> {
        let cell = match self.backend().cells().get(Durable, MARKER_KEY).await {
            Err(error @ Error::Unavailable { .. }) => return Err(error),
            // Cells that are damaged, or that this client may not read, must not keep the log shut.
            found => found.unwrap_or_default(),
        };
        match parse_marker(cell)? {
            Some((marker, _)) if !marker.is_usable => Err(unfinished(&marker.work)),
            _ => Ok(()),
        }
    }

    async fn marker(&self) -> Result<Option<(Marker, u64)>> {
        parse_marker(self.backend().cells().get(Durable, MARKER_KEY).await?)
    }
}

/// Whether `records` destroy a key that `keys` still has.
async fn erases(keys: &Keys, records: &[SubjectKeys]) -> Result<bool> {
    let (mut subjects, mut tombstones) = (Vec::new(), HashSet::new());
    for record in records {
        for key in record.keys.iter().filter(|key| key.secret.is_none()) {
            subjects.push(record.subject.as_str());
            tombstones.insert(key.id);
        }
    }
    let ours = keys.get(&subjects).await?;
    let mut ours = ours.iter().flat_map(|record| &record.keys);
    Ok(ours.any(|key| key.secret.is_some() && tombstones.contains(&key.id)))
}

fn parse_marker(cell: Option<Cell>) -> Result<Option<(Marker, u64)>> {
    let Some(cell) = cell else { return Ok(None) };
    Ok(Some((formats::parse("cell transfer", &cell.value, FORMAT)?, cell.revision)))
}

/// The cells of `pages`, less the marker.
fn one_by_one(pages: Pages<Vec<Cell>>) -> Pages<Cell> {
    let cells = pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten();
    cells.try_filter(|cell| future::ready(cell.key != MARKER_KEY)).boxed()
}

/// Why `store` cannot be filled.
pub(super) async fn occupied(store: &Store) -> Error {
    let reason = match (store.marker().await, store.head().await) {
        (Ok(Some((marker, _))), _) if !marker.is_usable => {
            format!("holds another unfinished {}", marker.work)
        }
        (Ok(Some((marker, _))), _) => {
            format!("holds a {} that has been used since, or is of another log", marker.work)
        }
        (_, Ok(Checkpoint { position: 0, .. })) => "already has consumers or keys".to_owned(),
        (_, Ok(head)) => format!("already has events, up to position {}", head.position),
        (_, Err(error)) => return error,
    };
    Error::invalid(
        "target",
        format!("{reason}; a store is never overwritten, so name an empty one"),
    )
}

fn unfinished(work: &Work) -> Error {
    Error::invalid("store", format!("holds an unfinished {work}; run that again to finish it"))
}

fn interfered(error: Error) -> Error {
    match error {
        Error::Conflict(Conflict::History(_) | Conflict::Cell { .. }) => {
            Error::invalid("target", "something else is writing to it")
        }
        error => error,
    }
}

impl fmt::Display for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Copy => formatter.write_str("copy"),
            Self::Restore => formatter.write_str("restore"),
            Self::Transform(name) => write!(formatter, "transform {name:?}"),
        }
    }
}
