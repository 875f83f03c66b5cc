//! Snapshots, in disposable cells. Any failure here costs a longer replay and nothing else.
//!
//! A cell's key is `snapshot/TYPE/SOURCE/SLOT`, and its value is a [`Header`], a line break and the
//! state, both as JSON. The two slots are written in turn, so that a retried command finds a
//! snapshot from before it even when a newer one has just been taken. State that folded personal
//! data is encrypted under its subjects' keys.

use std::{
    any::{TypeId, type_name},
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use annal_core::{
    Backend, Cell, CellGuard, CellWrite, Checkpoint, Durability::Disposable, Error, Result,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, sync::Semaphore};

use super::{AsOf, Folded};
use crate::{
    Aggregate, Store, build,
    personal::{Exposure, Masters},
};

const FORMAT: u32 = 1;
const SLOTS: u64 = 2;
/// Past this many at once, a snapshot is left for a later command to take.
const WRITERS: u32 = 4;
const SWEEP_PAGE: usize = 16;
const LONGEST_FINISH: Duration = Duration::from_secs(5);

/// The snapshot work of one store.
pub(crate) struct Snapshots {
    writers: Arc<Semaphore>,
    /// The types whose outdated snapshots this process has set about clearing.
    swept: Mutex<HashSet<TypeId>>,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self { writers: Arc::new(Semaphore::new(WRITERS as usize)), swept: Mutex::default() }
    }
}

impl Snapshots {
    /// Waits for the work under way, but not for ever: it may be on a runtime that stands still.
    pub async fn finish(&self) {
        if self.writers.available_permits() < WRITERS as usize {
            _ = tokio::time::timeout(LONGEST_FINISH, self.writers.acquire_many(WRITERS)).await;
        }
    }

    /// Starts the work that `start` gives, if there is room, and says whether there was.
    fn spawn<A, F>(&self, store: &Store, start: impl FnOnce(Weak<dyn Backend>) -> F) -> bool
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (Ok(permit), Ok(runtime)) =
            (self.writers.clone().try_acquire_owned(), Handle::try_current())
        else {
            return false;
        };
        // Work that waits its turn must not keep a dropped store open.
        let (work, state) = (start(Arc::downgrade(store.backend())), type_name::<A>());
        runtime.spawn(async move {
            if let Err(error) = work.await {
                tracing::warn!(state, %error, "snapshot not written");
            }
            drop(permit);
        });
        true
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    /// The code that folded it.
    code: String,
    version: u64,
    checkpoint: Checkpoint,
    /// Whose personal data it folded.
    subjects: Vec<String>,
}

/// Changes whenever `A` might fold differently.
fn code<A: Aggregate>() -> String {
    match A::SNAPSHOT_VERSION {
        Some(version) => format!("version {version}"),
        None => format!("build {} {:?}", build::id(), TypeId::of::<A>()),
    }
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().chars().take(32).collect()
}

fn type_prefix<A>() -> String {
    format!("snapshot/{}/", digest(type_name::<A>().as_bytes()))
}

fn source_prefix<A>(source: &str) -> String {
    format!("{}{}/", type_prefix::<A>(), digest(source.as_bytes()))
}

/// A snapshot's header and state, if `code` made it.
fn open<'a>(cell: &'a Cell, code: &str) -> Option<(Header, &'a [u8])> {
    let (header, state) = cell.value.split_at(cell.value.iter().position(|&byte| byte == b'\n')?);
    let header: Header = serde_json::from_slice(header).ok()?;
    (header.format == FORMAT && header.code == code).then_some((header, state.get(1..)?))
}

/// The newest snapshot of `source` that this code made and `as_of` allows.
pub(super) async fn find<A: Aggregate>(
    store: &Store,
    source: &str,
    as_of: AsOf,
) -> Option<Folded<A>> {
    let (prefix, code) = (source_prefix::<A>(source), code::<A>());
    let cells = store.backend().cells().list(Disposable, &prefix, "", SLOTS as usize).await.ok()?;
    let usable: Vec<_> = cells.iter().filter_map(|cell| open(cell, &code)).collect();
    if usable.len() < cells.len() {
        let snapshots = &store.commands().snapshots;
        let mut swept = snapshots.swept.lock();
        if !swept.contains(&TypeId::of::<A>()) && snapshots.spawn::<A, _>(store, sweep::<A>) {
            swept.insert(TypeId::of::<A>());
        }
    }
    let mut decoded = Vec::new();
    for (Header { version, checkpoint, subjects, .. }, stored) in usable {
        if let Some((exposure, json)) = Exposure::open(store, &subjects, stored).await
            && let Ok(state) = serde_json::from_slice(&json).map(Arc::new)
        {
            let folded_bytes = json.len() as u64;
            decoded.push(Folded {
                state,
                version,
                checkpoint,
                is_ahead: false,
                folded_bytes,
                exposure,
            });
        }
    }
    decoded.into_iter().filter(|folded| as_of.allows(folded)).max_by_key(|folded| folded.version)
}

/// Has a snapshot written in the background, unless too many are under way.
pub(super) fn take<A: Aggregate>(store: &Store, source: &str, folded: &Folded<A>) -> bool {
    let start =
        |backend| write(backend, store.vault().masters(), source.to_owned(), folded.clone());
    store.commands().snapshots.spawn::<A, _>(store, start)
}

async fn write<A: Aggregate>(
    backend: Weak<dyn Backend>,
    masters: Result<Masters>,
    source: String,
    folded: Folded<A>,
) -> Result<()> {
    let Folded { state, version, checkpoint, exposure, .. } = folded;
    // The cause could quote the state, and this error is logged.
    let subjects = exposure.subjects();
    let is_personal = !subjects.is_empty();
    let invalid = |cause: serde_json::Error| match is_personal {
        true => Error::invalid("state", "does not survive serialising"),
        false => Error::invalid("state", cause),
    };
    let json = serde_json::to_vec(&*state).map_err(invalid)?;
    if serde_json::from_slice::<A>(&json).map_err(invalid)? != *state {
        return Err(Error::invalid(
            "state",
            "is not the same after serialising; is a field skipped?",
        ));
    }
    let header = Header { format: FORMAT, code: code::<A>(), version, checkpoint, subjects };
    let Some(backend) = backend.upgrade() else { return Ok(()) };
    let Some(stored) = exposure.seal(&*backend, &masters, json).await? else { return Ok(()) };
    let value = [serde_json::to_vec(&header).map_err(invalid)?, stored].join(&b'\n');
    let slot = version.checked_div(A::SNAPSHOT_EVERY).unwrap_or(0) % SLOTS;
    let cell =
        CellWrite::set(format!("{}{slot}", source_prefix::<A>(&source)), value, CellGuard::Any);
    backend.cells().write(Disposable, vec![cell]).await.map(drop)
}

/// Deletes the snapshots of `A` that other code made.
async fn sweep<A: Aggregate>(backend: Weak<dyn Backend>) -> Result<()> {
    let (prefix, code, mut after) = (type_prefix::<A>(), code::<A>(), String::new());
    while let Some(backend) = backend.upgrade() {
        let cells = backend.cells().list(Disposable, &prefix, &after, SWEEP_PAGE).await?;
        let Some(last) = cells.last() else { break };
        after.clone_from(&last.key);
        for cell in cells.iter().filter(|cell| open(cell, &code).is_none()) {
            let delete = CellWrite::delete(&cell.key, CellGuard::Revision(cell.revision));
            match backend.cells().write(Disposable, vec![delete]).await {
                // A conflict means that a new snapshot has taken its place.
                Ok(_) | Err(Error::Conflict(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}
