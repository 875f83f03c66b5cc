//! What a running query may see, and what stops it.

use std::sync::OnceLock;

use annal_core::{Checkpoint, Error, Problem, Result};
use rusqlite::ErrorCode;
use tokio::{runtime::Handle, sync::mpsc, time::Instant};

use super::{Row, Sql};

pub(super) struct Scope {
    pub request: Sql,
    /// Every scan ends here, so that all parts of a query see the same log.
    pub head: Checkpoint,
    answer: mpsc::Sender<Vec<Row>>,
    deadline: Option<Instant>,
    runtime: Handle,
    /// SQLite carries only the text of an error.
    failure: OnceLock<Error>,
}

impl Scope {
    pub fn new(request: Sql, head: Checkpoint, answer: mpsc::Sender<Vec<Row>>) -> Self {
        let deadline = request.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let (runtime, failure) = (Handle::current(), OnceLock::new());
        Self { request, head, answer, deadline, runtime, failure }
    }

    pub fn must_stop(&self) -> bool {
        self.answer.is_closed() || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Blocks the query's thread until `work` is done, or the query must stop.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> rusqlite::Result<T> {
        let time_is_up = async {
            match self.deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        let outcome = self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.answer.closed() => Err(self.stopped()),
                () = time_is_up => Err(self.stopped()),
                outcome = work => outcome,
            }
        });
        outcome.map_err(|error| {
            rusqlite::Error::ModuleError(self.failure.get_or_init(|| error).to_string())
        })
    }

    pub fn send(&self, rows: Vec<Row>) -> rusqlite::Result<()> {
        self.wait(async { self.answer.send(rows).await.map_err(|_| self.stopped()) })
    }

    /// Nobody hears of an interruption, so the only cause to name is the time limit.
    fn stopped(&self) -> Error {
        let limit = self.request.time_limit.unwrap_or_default();
        Error::problem(Problem::TooLarge, "query", format!("ran past its time limit of {limit:?}"))
    }

    pub fn explain(&self, cause: rusqlite::Error) -> Error {
        if let Some(failure) = self.failure.get() {
            return failure.clone();
        }
        let message = match (cause.sqlite_error_code(), cause) {
            (Some(ErrorCode::OperationInterrupted), _) => return self.stopped(),
            (Some(ErrorCode::OutOfMemory), _) => {
                let limit = self.request.memory_bytes;
                let message = format!("needs more memory than its limit of {limit} bytes");
                return Error::problem(Problem::TooLarge, "query", message);
            }
            (
                Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen),
                cause,
            ) => {
                return Error::unavailable(format!("the query's temporary files failed: {cause}"));
            }
            (Some(ErrorCode::AuthorizationForStatementDenied), _)
            | (_, rusqlite::Error::InvalidQuery) => "may only read, with SELECT".to_owned(),
            (_, rusqlite::Error::MultipleStatement) => "must be one statement".to_owned(),
            (_, rusqlite::Error::Empty) => "is empty".to_owned(),
            (_, rusqlite::Error::SqlInputError { msg, sql, offset, .. }) => {
                let before = sql.get(..usize::try_from(offset).unwrap_or(0)).unwrap_or_default();
                format!("{msg} (at character {})", before.chars().count() + 1)
            }
            (_, cause) => cause.to_string(),
        };
        Error::invalid("query", message)
    }
}
