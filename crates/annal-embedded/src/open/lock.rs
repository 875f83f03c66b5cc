//! One writer at a time. The system lets go of the lock when its holder dies.

use std::{
    fs::{self, TryLockError},
    io,
    path::Path,
    time::{Duration, Instant},
};

use annal_core::{Error, Result};

use crate::log;

/// Names the holder of the lock.
pub(super) const FILE: &str = "lock";
/// Long enough for a command-line append or a reader's recovery to finish.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct WriterLock {
    _folder: FolderLock,
}

impl WriterLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(lock) = Self::try_take(folder)? {
                return Ok(lock);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let holder = fs::read_to_string(folder.join(FILE)).unwrap_or_default();
        let holder = holder.lines().next().unwrap_or("another process");
        Err(Error::unavailable(format!(
            "the store in {} is open for writing in {}; it can have one writer and any number of readers",
            folder.display(),
            holder.escape_debug()
        )))
    }

    pub fn try_take(folder: &Path) -> Result<Option<Self>> {
        let failed = |cause| cannot_lock(folder, cause);
        let lock = FolderLock(fs::File::open(folder).map_err(failed)?);
        match lock.0.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
        let program = std::env::current_exe().unwrap_or_default();
        let holder = format!("process {} ({})\n", std::process::id(), program.display());
        // It only improves a message, so a full disk need not stop anyone here.
        _ = fs::write(folder.join(FILE), holder);
        Ok(Some(Self { _folder: lock }))
    }
}

/// Shows readers that the published head may be behind, for as long as it is held.
pub(super) struct RecoveryLock {
    _log: FolderLock,
}

impl RecoveryLock {
    /// The caller holds the writer's lock, so this waits at most for a reader's glance.
    pub fn take(folder: &Path) -> Result<Self> {
        let path = folder.join(log::FOLDER);
        let locked = fs::File::open(&path).and_then(|log| log.lock().map(|()| FolderLock(log)));
        Ok(Self { _log: locked.map_err(|cause| cannot_lock(&path, cause))? })
    }

    pub fn is_held(folder: &Path) -> bool {
        let log = fs::File::open(folder.join(log::FOLDER)).map(FolderLock);
        log.is_ok_and(|log| matches!(log.0.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

/// Folders are locked, not files: a lock file that someone deletes as stale would let a second
/// writer overwrite what the first has acknowledged.
struct FolderLock(fs::File);

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started still shares the descriptor.
        _ = self.0.unlock();
    }
}

fn cannot_lock(folder: &Path, cause: io::Error) -> Error {
    Error::unavailable(format!("cannot lock {}: {cause}", folder.display()))
}
