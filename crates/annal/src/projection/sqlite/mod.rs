//! SQLite as a sink. All its work happens on blocking threads.

mod catalog;
mod copy;
mod purge;
mod rows;
mod sql_view;
mod tables;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use annal_core::{Error, Result};
use rusqlite::{Connection, ErrorCode, TransactionBehavior, ffi};
use tokio::sync::{Mutex, Semaphore};

pub use self::sql_view::SqliteView;
use crate::Store;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const READERS: usize = 4;

/// A power cut may undo the latest commits, but each takes its checkpoint with it, so the log
/// makes up for them. Deleted rows are overwritten, because they may be personal.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA checkpoint_fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA cache_size = -16384;
";

/// A SQLite database that holds read models. Clones share it.
#[derive(Clone)]
pub struct SqliteSink {
    shared: Arc<Shared>,
}

struct Shared {
    /// `None` for a database that only its one connection can reach.
    path: Option<PathBuf>,
    identity: String,
    writer: Arc<Mutex<Connection>>,
    idle_readers: parking_lot::Mutex<Vec<Connection>>,
    reader_turns: Arc<Semaphore>,
}

/// Lets work on a connection use `?` on both kinds of error.
pub(crate) enum Fault {
    Sqlite(rusqlite::Error),
    Annal(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Annal(error)
    }
}

impl Fault {
    pub fn in_database(self, path: Option<&Path>) -> Error {
        let cause = match self {
            Self::Annal(error) => return error,
            Self::Sqlite(cause) => cause,
        };
        let place = path.map_or("SQLite".into(), Path::to_string_lossy);
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::corrupt(format!(
                "{place}: {cause}; read models are built again if their file is deleted"
            )),
            // SQLite calls this an I/O error, and nothing more.
            _ if cause.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_SHMSIZE) => {
                Error::unavailable(format!(
                    "{place}: its -shm file cannot grow, as when the disk is full"
                ))
            }
            _ if may_pass(&cause) => Error::unavailable(format!("{place}: {cause}")),
            _ => Error::invalid(place, cause),
        }
    }
}

/// Whether an error comes from the circumstances rather than from the SQL.
fn may_pass(error: &rusqlite::Error) -> bool {
    use ErrorCode::{CannotOpen, DatabaseBusy, DiskFull, OutOfMemory, SystemIoFailure};
    let code = error.sqlite_error_code();
    matches!(code, Some(DatabaseBusy | DiskFull | SystemIoFailure | OutOfMemory | CannotOpen))
}

impl SqliteSink {
    /// Opens a database file, and creates it if it is missing. It may hold other tables too:
    /// Annal's own begin with `annal_`.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|cause| Error::invalid("path", cause))?;
        Self::create(Some(path.clone()), move || {
            path.parent().map(std::fs::create_dir_all).transpose().map_err(|cause| {
                Error::unavailable(format!("cannot make the folder of {}: {cause}", path.display()))
            })?;
            Ok(Connection::open(&path)?)
        })
        .await
    }

    /// A database in memory, whose read models are built again at each start.
    pub async fn memory() -> Result<Self> {
        Self::create(None, || Ok(Connection::open_in_memory()?)).await
    }

    /// The default place of the projection `name`: `views/NAME.sqlite` in an embedded store's
    /// folder, and memory for any other store.
    pub async fn beside(store: &Store, name: &str) -> Result<Self> {
        match Self::path_beside(store, name)? {
            Some(path) => Self::open(path).await,
            None => Self::memory().await,
        }
    }

    pub(super) fn path_beside(store: &Store, name: &str) -> Result<Option<PathBuf>> {
        super::check_name(name)?;
        Ok(store.directory().map(|folder| folder.join("views").join(format!("{name}.sqlite"))))
    }

    /// A database in a nameless file, which goes when it is dropped.
    pub(super) async fn temporary() -> Result<Self> {
        Self::create(None, || Ok(Connection::open("")?)).await
    }

    async fn create(
        path: Option<PathBuf>,
        connect: impl FnOnce() -> Result<Connection, Fault> + Send + 'static,
    ) -> Result<Self> {
        let (identity, writer) = off_runtime(path.as_deref(), move || {
            let mut writer = connect()?;
            configure(&writer)?;
            Ok((transact(&mut writer, TransactionBehavior::Immediate, catalog::install)?, writer))
        })
        .await?;
        let shared = Shared {
            path,
            identity,
            writer: Arc::new(Mutex::new(writer)),
            idle_readers: parking_lot::Mutex::default(),
            reader_turns: Arc::new(Semaphore::new(READERS)),
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    fn path(&self) -> Option<&Path> {
        self.shared.path.as_deref()
    }

    async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let mut writer = self.shared.writer.clone().lock_owned().await;
        off_runtime(self.path(), move || work(&mut writer)).await
    }

    /// Runs `work` in a transaction, and commits if it succeeds.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        self.with_writer(|writer| transact(writer, TransactionBehavior::Immediate, work)).await
    }

    /// As [`Self::write`], for work that drops tables. With foreign keys on, that would delete
    /// rows from the application's other tables.
    async fn restructure<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        self.with_writer(|writer| {
            with_pragma(writer, "foreign_keys", false, TransactionBehavior::Immediate, work)
        })
        .await
    }

    /// Runs `work` on the database as it stands at one instant. It cannot write.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let Some(path) = self.shared.path.clone() else {
            let read = |only: &mut Connection| {
                with_pragma(only, "query_only", true, TransactionBehavior::Deferred, work)
            };
            return self.with_writer(read).await;
        };
        let shared = self.shared.clone();
        let turn = shared.reader_turns.clone().acquire_owned().await.map_err(Error::unavailable)?;
        off_runtime(self.path(), move || {
            let idle = shared.idle_readers.lock().pop();
            let mut reader = idle.map_or_else(|| open_reader(&path), Ok)?;
            let answer = transact(&mut reader, TransactionBehavior::Deferred, work);
            shared.idle_readers.lock().push(reader);
            drop(turn);
            answer
        })
        .await
    }
}

pub(crate) async fn off_runtime<T: Send + 'static>(
    path: Option<&Path>,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T> {
    super::blocking(work).await?.map_err(|fault| fault.in_database(path))
}

fn configure(writer: &Connection) -> rusqlite::Result<()> {
    writer.busy_timeout(BUSY_TIMEOUT)?;
    writer.set_prepared_statement_cache_capacity(64);
    // Two processes that both turn a new file to WAL are refused without the busy handler's wait.
    let began = Instant::now();
    loop {
        match writer.execute_batch(SETTINGS) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && began.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    let reader = Connection::open(path)?;
    reader.busy_timeout(BUSY_TIMEOUT)?;
    reader.pragma_update(None, "query_only", true)?;
    Ok(reader)
}

fn transact<T>(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    work: impl FnOnce(&Connection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let transaction = connection.transaction_with_behavior(behavior)?;
    let answer = work(&transaction)?;
    transaction.commit()?;
    Ok(answer)
}

/// Runs a transaction with a setting switched, and switches it back whatever happens.
fn with_pragma<T>(
    connection: &mut Connection,
    pragma: &str,
    value: bool,
    behavior: TransactionBehavior,
    work: impl FnOnce(&Connection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    connection.pragma_update(None, pragma, value)?;
    let transaction = std::panic::AssertUnwindSafe(|| transact(connection, behavior, work));
    let answer = std::panic::catch_unwind(transaction);
    connection.pragma_update(None, pragma, !value)?;
    answer.unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}

/// A name as an SQL identifier.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
