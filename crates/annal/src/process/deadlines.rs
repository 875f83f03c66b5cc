//! The deadlines of all processes, as cells in order of time, so only those that are due are read.
//!
//! A cell that is due becomes an event in the log. That puts it in order with the instance's
//! inputs, and leaves its handling to the reactor. The instance's state has the last word, so a
//! cell that is stale, or is announced twice, does no harm.

use std::{collections::BTreeMap, mem};

use annal_core::{
    Append, Cell, CellGuard, CellWrite, Conflict, Durability::Durable, Error, Event, NewEvent,
    Result, Timestamp, limits,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{Consumer, Metadata, Store, consumer::TICK, encode, formats};

/// A key is `deadlines/TIME/STREAM`.
const PREFIX: &str = "deadlines/";
const FORMAT: u32 = 1;
const PAGE_CELLS: usize = 500;

#[derive(crate::Event, Serialize, Deserialize)]
#[event(name = "$DeadlinePassed")]
pub(super) struct DeadlinePassed {
    pub at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    format: u32,
    correlation_id: Option<String>,
}

/// A change to the deadline that is to be announced in `stream`.
pub(super) struct Deadline<'a> {
    pub stream: &'a str,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub cause: Event<'a>,
}

type Waiting = (Vec<CellWrite>, oneshot::Sender<Result<()>>);

/// Writes the cells. Changes that wait together share one sync.
pub(super) struct Deadlines {
    store: Store,
    waiting: Mutex<Vec<Waiting>>,
    turn: tokio::sync::Mutex<()>,
}

impl Deadlines {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), waiting: Mutex::default(), turn: Default::default() }
    }

    pub async fn change(&self, Deadline { stream, from, to, cause }: Deadline<'_>) -> Result<()> {
        if from == to {
            return Ok(());
        }
        // A page of these must fit in one append.
        let correlation_id = Metadata::following(cause).correlation_id();
        let correlation_id = correlation_id.filter(|id| id.len() <= limits::NAME_BYTES);
        let entry = serde_json::to_vec(&Entry { format: FORMAT, correlation_id })
            .map_err(|cause| Error::invalid("deadline", cause))?;
        let key = |at| format!("{PREFIX}{at}/{stream}");
        let deletion = from.map(|at| CellWrite::delete(key(at), CellGuard::Any));
        let addition = to.map(|at| CellWrite::set(key(at), entry, CellGuard::Any));

        let (answer, mut answered) = oneshot::channel();
        self.waiting.lock().push((deletion.into_iter().chain(addition).collect(), answer));
        let _turn = self.turn.lock().await;
        if let Ok(answer) = answered.try_recv() {
            return answer;
        }
        self.write_waiting().await;
        answered.await.map_err(Error::outcome_unknown)?
    }

    async fn write_waiting(&self) {
        let (writes, answers): (Vec<_>, Vec<_>) =
            mem::take(&mut *self.waiting.lock()).into_iter().unzip();
        let latest: BTreeMap<_, _> =
            writes.into_iter().flatten().map(|write| (write.key.clone(), write)).collect();
        let cells = self.store.backend().cells();
        let written = cells.write(Durable, latest.into_values().collect()).await.map(drop);
        for answer in answers {
            // Its attempt may have timed out.
            _ = answer.send(written.clone());
        }
    }
}

/// Announces deadlines for as long as `consumer` runs.
pub(super) fn watch(store: &Store, consumer: &Consumer) {
    let (store, mut progress) = (store.clone(), consumer.changes());
    tokio::spawn(async move {
        let announcing = async {
            loop {
                if let Err(error) = announce_due(&store).await {
                    tracing::warn!(%error, "could not announce deadlines; will try again");
                }
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            _ = progress.wait_for(|_| false) => {}
            () = announcing => {}
        }
    });
}

/// Moves every deadline that has passed, by the store's clock, from the cells to the log.
pub(crate) async fn announce_due(store: &Store) -> Result<()> {
    let cells = store.backend().cells();
    // Times sort as text, and '0' follows '/'.
    let end = format!("{PREFIX}{}0", cells.now().await?);
    // Most of the time nothing is due, and the first cell shows that.
    let mut limit = 1;
    loop {
        let mut due = cells.list(Durable, PREFIX, "", limit).await?;
        due.retain(|cell| cell.key < end);
        if due.is_empty() {
            return Ok(());
        }
        // Others that find the same cells, and a repeat after a crash, then add nothing.
        let mut page = blake3::Hasher::new();
        for cell in &due {
            page.update(cell.key.as_bytes()).update(&cell.revision.to_le_bytes());
        }
        let events = due.iter().map(announcement).collect::<Result<Vec<_>>>()?;
        store
            .backend()
            .append(Append::new(events).key(format!("$due/{}", page.finalize())))
            .await?;
        delete_unchanged(store, due).await?;
        limit = PAGE_CELLS;
    }
}

fn announcement(Cell { key, value, .. }: &Cell) -> Result<NewEvent> {
    let damaged = || Error::corrupt(format!("cell {key} cannot be read"));
    let Entry { format, correlation_id } = serde_json::from_slice(value).map_err(|_| damaged())?;
    formats::check(format_args!("cell {key}"), format, FORMAT)?;
    let parts = key.strip_prefix(PREFIX).and_then(|rest| rest.split_once('/'));
    let (at, stream) = parts.ok_or_else(damaged)?;
    let mut event = encode(stream, &DeadlinePassed { at: at.parse()? })?;
    if let Some(id) = correlation_id {
        event.metadata = Metadata::default().correlated(&id).to_payload()?;
    }
    Ok(event)
}

/// A cell that was set again since it was read stands for a new deadline, and stays.
async fn delete_unchanged(store: &Store, mut announced: Vec<Cell>) -> Result<()> {
    let cells = store.backend().cells();
    while !announced.is_empty() {
        let delete = |cell: &Cell| CellWrite::delete(&cell.key, CellGuard::Revision(cell.revision));
        match cells.write(Durable, announced.iter().map(delete).collect()).await {
            Err(Error::Conflict(Conflict::Cell { .. })) => {
                let current = cells.list(Durable, PREFIX, "", PAGE_CELLS).await?;
                let revisions: BTreeMap<_, _> =
                    current.iter().map(|cell| (&cell.key, cell.revision)).collect();
                announced.retain(|cell| revisions.get(&cell.key) == Some(&cell.revision));
            }
            answer => return answer.map(drop),
        }
    }
    Ok(())
}
