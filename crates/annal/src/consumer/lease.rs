//! Which process runs a consumer, and what it last said of itself.
//!
//! A lease only keeps two processes from working at once. That each change is made once is ensured
//! where the change commits, by a fencing token and a checkpoint.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    time::Duration,
};

use annal_core::{CellGuard, CellWrite, Conflict, Durability, Error, Mark, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    cells::{self, Kept, Record},
    session::Report,
};
use crate::Store;

const TERM: Duration = Duration::from_secs(10);
const RENEWED_AFTER: Duration = Duration::from_secs(3);

/// Written only when the lease changes hands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// Whether the holder keeps a file locked for as long as it lives.
    locks_file: bool,
    released: bool,
    pub beat: Heartbeat,
}

impl Record for Grant {
    const TABLE: &str = "lease";
    const DURABILITY: Durability = Durability::Durable;
}

/// Renews a grant without a sync. Losing one can only end the lease early.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    holder: Mark,
    pub at: Timestamp,
    pub report: Report,
}

impl Record for Heartbeat {
    const TABLE: &str = "heartbeat";
    const DURABILITY: Durability = Durability::Disposable;
}

/// A lease as others see it, with its latest heartbeat.
pub(crate) struct Standing {
    pub scope: String,
    pub grant: Kept<Grant>,
    pub is_held: bool,
}

/// The lease of one consumer in one scope, held by this process.
pub(crate) struct Lease {
    store: Store,
    grant: Kept<Grant>,
    heartbeat_key: String,
    _lock: Option<LifeLock>,
}

impl Lease {
    /// The consumer's leases, one for each scope in which it has lately run.
    pub async fn all(store: &Store, name: &str) -> Result<Vec<Standing>> {
        let prefix = cells::key::<Grant>(name, "");
        let now = store.backend().cells().now().await?;
        let mut leases = Vec::new();
        for mut grant in cells::list::<Grant>(store, &prefix).await? {
            let scope = grant.key.strip_prefix(&prefix).unwrap_or_default().to_owned();
            let Grant { locks_file, released, beat } = &mut grant.value;
            if !*released
                && let Some(latest) =
                    cells::get::<Heartbeat>(store, &cells::key::<Heartbeat>(name, &scope)).await?
                && latest.value.holder == beat.holder
            {
                *beat = latest.value;
            }
            let is_held = !*released
                && now < beat.at.after(TERM)
                && !(*locks_file && LifeLock::has_ended(store, beat.holder));
            leases.push(Standing { scope, grant, is_held });
        }
        Ok(leases)
    }

    /// Takes the lease unless someone holds it, and clears away those that nobody holds.
    pub async fn acquire(
        store: &Store,
        name: &str,
        scope: &str,
        report: Report,
    ) -> Result<Option<Self>> {
        let (held, ended): (Vec<_>, Vec<_>) =
            Self::all(store, name).await?.into_iter().partition(|lease| lease.is_held);
        if held.iter().any(|lease| lease.scope == scope) {
            return Ok(None);
        }
        let holder = Mark::random();
        // Without the lock, the next holder waits for the lease to expire, which is only slower.
        let lock = LifeLock::path(store, holder).and_then(|path| LifeLock::take(path).ok());
        let beat = Heartbeat { holder, at: store.backend().cells().now().await?, report };
        let value = Grant { locks_file: lock.is_some(), released: false, beat };

        let key = cells::key::<Grant>(name, scope);
        let grants = || ended.iter().map(|lease| &lease.grant);
        let guard = cells::unchanged(grants().find(|grant| grant.key == key));
        let mut writes = vec![cells::set(&key, &value, guard)?];
        writes.extend(grants().filter(|grant| grant.key != key).map(Kept::deletion));
        let revision = match cells::write::<Grant>(store, writes).await {
            Err(Error::Conflict(_)) => return Ok(None),
            answer => answer?,
        };
        for lease in &ended {
            lease.clear_traces(store, name).await;
        }
        let (grant, heartbeat_key) =
            (Kept { key, revision, value }, cells::key::<Heartbeat>(name, scope));
        Ok(Some(Self { store: store.clone(), grant, heartbeat_key, _lock: lock }))
    }

    /// Says whether the lease is still ours. If so, renews it when that is due or there is news.
    pub async fn keep(&mut self, report: Report) -> Result<bool> {
        let current = cells::get::<Grant>(&self.store, &self.grant.key).await?;
        let last = &mut self.grant.value.beat;
        if current.is_none_or(|current| current.value.beat.holder != last.holder) {
            return Ok(false);
        }
        let now = self.store.backend().cells().now().await?;
        if report != last.report || !(last.at..last.at.after(RENEWED_AFTER)).contains(&now) {
            let beat = Heartbeat { holder: last.holder, at: now, report };
            cells::put(&self.store, &self.heartbeat_key, &beat, CellGuard::Any).await?;
            *last = beat;
        }
        Ok(true)
    }

    /// Lets another process have the consumer at once. If this fails, the lease expires.
    pub async fn release(mut self, report: Report) {
        self.grant.value.released = true;
        self.grant.value.beat.report = report;
        let Kept { key, revision, value } = &self.grant;
        match cells::put(&self.store, key, value, CellGuard::Revision(*revision)).await {
            Ok(_) | Err(Error::Conflict(Conflict::Cell { .. })) => {}
            Err(error) => tracing::warn!(%error, "could not give up a lease"),
        }
    }
}

impl Standing {
    /// Whether its holder has, or has left, an unfinished generation.
    pub fn is_rebuilding(&self) -> bool {
        self.grant.value.beat.report.rebuilt_to.is_some()
    }

    /// Removes leases that have ended, but not one that has been taken again since.
    pub async fn remove(store: &Store, name: &str, ended: &[Self]) -> Result<()> {
        for lease in ended {
            match cells::write::<Grant>(store, vec![lease.grant.deletion()]).await {
                Ok(_) => lease.clear_traces(store, name).await,
                Err(Error::Conflict(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Removes what an ended lease leaves behind. Nothing depends on that succeeding.
    pub async fn clear_traces(&self, store: &Store, name: &str) {
        if let Some(path) = LifeLock::path(store, self.grant.value.beat.holder) {
            fs::remove_file(path).ok();
        }
        let beat = CellWrite::delete(cells::key::<Heartbeat>(name, &self.scope), CellGuard::Any);
        cells::write::<Heartbeat>(store, vec![beat]).await.ok();
    }
}

/// A file in an embedded store's folder that one holder keeps locked. The system unlocks it when
/// the process ends, so others know of a kill without waiting for the lease to expire.
struct LifeLock {
    path: PathBuf,
    _file: File,
}

impl LifeLock {
    fn path(store: &Store, holder: Mark) -> Option<PathBuf> {
        Some(store.directory()?.join("leases").join(holder.to_string()))
    }

    fn take(path: PathBuf) -> io::Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = File::create_new(&path)?;
        file.try_lock()?;
        Ok(Self { path, _file: file })
    }

    fn has_ended(store: &Store, holder: Mark) -> bool {
        Self::path(store, holder).is_some_and(|path| match File::open(path) {
            Ok(file) => file.try_lock_shared().is_ok(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        })
    }
}

impl Drop for LifeLock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
