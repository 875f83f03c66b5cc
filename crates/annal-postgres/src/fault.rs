//! Telling trouble that may pass from trouble that will not.

use std::{error::Error as _, io};

use annal_core::Error;
use tokio_postgres::error::{Severity, SqlState};

pub(crate) type Outcome<T> = Result<T, Fault>;

#[derive(Debug)]
pub(crate) enum Fault {
    /// Another connection may do better. A write that was under way may or may not be stored.
    Passing(String),
    /// Nothing was written, and trying again at once would not help.
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&tokio_postgres::Error> for Fault {
    fn from(error: &tokio_postgres::Error) -> Self {
        // A server's details and hints can quote rows, so only its message is kept.
        let Some(server) = error.as_db_error() else {
            let message = match error.source() {
                Some(cause) => format!("{error}: {cause}"),
                None => error.to_string(),
            };
            // A connection that is out of step says nothing of what was stored. The library
            // tells that kind of error apart by its text alone.
            let is_lost = error.is_closed()
                || error.source().is_some_and(|by| by.is::<io::Error>())
                || message == "unexpected message from server";
            return if is_lost { Self::Passing(message) } else { refused(&message) };
        };
        let (code, message) = (server.code(), server.message());
        let passing = [
            SqlState::READ_ONLY_SQL_TRANSACTION,
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            SqlState::TOO_MANY_CONNECTIONS,
            SqlState::LOCK_NOT_AVAILABLE,
        ];
        match code.code().get(..2) {
            // A failed connection, a transaction to be run again, and an operator's doing.
            Some("08" | "40" | "57") => Self::Passing(message.into()),
            _ if passing.contains(code) || server.parsed_severity() == Some(Severity::Panic) => {
                Self::Passing(message.into())
            }
            // A lack of resources, and the system's errors.
            Some("53" | "58") => Error::unavailable(format!("PostgreSQL: {message}")).into(),
            Some("XX") => Error::corrupt(format!("PostgreSQL: {message}")).into(),
            _ => refused(message),
        }
    }
}

fn refused(message: &str) -> Fault {
    Error::invalid("PostgreSQL", message).into()
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Passing(cause) => Self::unavailable(format!("PostgreSQL: {cause}")),
            Fault::Final(error) => error,
        }
    }
}

impl Fault {
    /// The error of a write that had been sent.
    pub fn of_write(self) -> Error {
        match self {
            Self::Passing(cause) => Error::outcome_unknown(format!("PostgreSQL: {cause}")),
            Self::Final(error) => error,
        }
    }
}
