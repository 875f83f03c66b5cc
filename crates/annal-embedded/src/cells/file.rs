//! One file of cells: opening it, and what damage to it means.
//!
//! All the files use SQLite's rollback journal. A write-ahead log would not do: SQLite takes a
//! damaged frame in one for its end, which silently brings older cells back. It would also keep
//! deleted values, and need a writable folder for reading.

use std::{
    fs, io,
    path::{self, Path, PathBuf},
    time::Duration,
};

use annal_core::{Error, Result};
use rusqlite::{Connection, MAIN_DB, OpenFlags};

use super::table::{self, Fault};

/// How long to wait for other processes' transactions.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Which of a store's files of cells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Cells,
    Cache,
    Keys,
}

pub struct CellFile {
    path: PathBuf,
    role: Role,
    /// With the identity of the file that it has open.
    connection: Option<(Connection, Option<u64>)>,
}

impl CellFile {
    pub fn new(directory: &Path, role: Role) -> Self {
        let name = match role {
            Role::Cells => "cells.sqlite",
            Role::Cache => "cache.sqlite",
            Role::Keys => "keys.sqlite",
        };
        Self { path: directory.join(name), role, connection: None }
    }

    fn is_durable(&self) -> bool {
        self.role != Role::Cache
    }

    pub fn create(&mut self) -> Result<()> {
        if self.is_durable() {
            self.connect(true).map_err(|fault| self.name(fault))?;
        }
        self.with(|_| Ok(()))
    }

    /// Checks what is on disk now, through a connection with no pages cached.
    pub fn verify(&self) -> Result<()> {
        let checked = self.connect(false).and_then(|database| table::check(&database));
        checked.map_err(|fault| self.name(fault))
    }

    /// As [`Self::with`], but a cache that can be neither opened nor replaced, as in a read-only
    /// folder, is empty.
    pub fn read<T: Default>(
        &mut self,
        work: impl Fn(&Connection) -> Result<T, Fault>,
    ) -> Result<T> {
        match self.with(work) {
            Err(Error::Unavailable { .. }) if !self.is_durable() => Ok(T::default()),
            answer => answer,
        }
    }

    /// Runs `work` on the file and, if that proves to be a damaged cache, on its replacement.
    pub fn with<T>(&mut self, work: impl Fn(&Connection) -> Result<T, Fault>) -> Result<T> {
        match self.attempt(&work) {
            Err(Fault::Damage(cause)) if !self.is_durable() => {
                tracing::warn!(path = %self.path.display(), cause, "replacing a damaged cache");
                self.replace().and_then(|()| self.attempt(&work))
            }
            answer => answer,
        }
        .map_err(|fault| self.name(fault))
    }

    /// Puts an empty file in this one's place.
    pub fn replace(&mut self) -> Result<(), Fault> {
        self.connection = None;
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Fault::access(error)),
            _ => self.connect(true).map(drop),
        }
    }

    fn attempt<T>(&mut self, work: impl Fn(&Connection) -> Result<T, Fault>) -> Result<T, Fault> {
        let identity = self.identity()?;
        let database = match self.connection.take() {
            Some((database, opened)) if opened == identity && opened.is_some() => database,
            _ if self.role == Role::Cells => {
                let database = self.connect(false)?;
                table::check(&database)?;
                database
            }
            // The others can be large, so they are not read whole. A cell missing from a cache is
            // no harm, and a missing key is an error to whoever needs it.
            _ => self.connect(self.role == Role::Cache)?,
        };
        let answer = work(&database);
        // After a fault, the next use starts from what is on disk and checks it again.
        if matches!(answer, Ok(_) | Err(Fault::Answer(_))) {
            self.connection = Some((database, identity));
        }
        answer
    }

    fn connect(&self, create: bool) -> Result<Connection, Fault> {
        if !create && self.identity()?.is_none() {
            return Err(Fault::damage("it is missing"));
        }
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
        // SQLite would take a relative path that begins with `file:` for a URI.
        let path = path::absolute(&self.path).map_err(Fault::access)?;
        let database = Connection::open_with_flags(path, flags)?;
        let writable = !database.is_readonly(MAIN_DB)?;
        database.busy_timeout(BUSY_TIMEOUT)?;
        // A commit is the journal's removal, and only EXTRA syncs the folder after that.
        let synchronous = if self.is_durable() { "EXTRA" } else { "OFF" };
        database.execute_batch(&format!(
            "PRAGMA synchronous = {synchronous}; PRAGMA fullfsync = ON;
             PRAGMA secure_delete = ON; PRAGMA cell_size_check = ON;"
        ))?;
        if create {
            table::create(&database)?;
        }
        table::summary(&database)?;
        if writable && database.is_readonly(MAIN_DB)? {
            return Err(Fault::damage("its header forbids writing"));
        }
        Ok(database)
    }

    /// Tells the file at the path from one that has since been removed or replaced.
    fn identity(&self) -> Result<Option<u64>, Fault> {
        match fs::metadata(&self.path) {
            #[cfg(unix)]
            Ok(metadata) => Ok(Some(std::os::unix::fs::MetadataExt::ino(&metadata))),
            // Elsewhere a file that SQLite has open cannot be removed.
            #[cfg(not(unix))]
            Ok(_) => Ok(Some(0)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Fault::access(error)),
        }
    }

    fn name(&self, fault: Fault) -> Error {
        let path = self.path.display();
        match fault {
            Fault::Damage(cause) => Error::corrupt(format_args!("{path}: {cause}")),
            Fault::Access { cause, outcome_unknown } => {
                Error::Unavailable { message: format!("{path}: {cause}"), outcome_unknown }
            }
            Fault::Answer(error) => error,
        }
    }
}
