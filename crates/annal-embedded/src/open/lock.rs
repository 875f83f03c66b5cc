//! One writer at a time. The system lets go of the lock when its holder dies.

use std::{
    fs::{self, TryLockError},
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use annal_core::{Error, Result};

pub(super) const FILE: &str = "lock";
/// Long enough for a command-line append or a reader's recovery to finish.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct WriterLock(fs::File);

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
        let path = folder.join(FILE);
        let failed = |cause| Error::unavailable(format!("cannot lock {}: {cause}", path.display()));
        let mut file = fs::File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
        let program = std::env::current_exe().unwrap_or_default();
        // It only improves a message, so a full disk need not stop anyone here.
        _ = file.write_all(
            format!("process {} ({})\n", std::process::id(), program.display()).as_bytes(),
        );
        Ok(Some(Self(file)))
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started still shares the descriptor.
        _ = self.0.unlock();
    }
}
