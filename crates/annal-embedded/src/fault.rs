//! What can go wrong inside the engine.

use std::io;

use annal_core::Error;

pub(crate) type Outcome<T> = Result<T, Fault>;

#[derive(Debug)]
pub(crate) enum Fault {
    /// The index run that starts at this position is damaged. Rebuild it and try again.
    Index(u64),
    /// For the caller. Boxed, because results pass through the loop that reads each event.
    Store(Box<Error>),
}

impl Fault {
    pub fn corrupt(message: impl std::fmt::Display) -> Self {
        Error::corrupt(message).into()
    }

    /// Refuses a whole and undamaged file whose format is not the one this build knows.
    pub fn check_format(path: &str, found: u8) -> Outcome<()> {
        if found == crate::FORMAT_VERSION {
            return Ok(());
        }
        let known = crate::FORMAT_VERSION;
        let message =
            format!("{path} has format version {found}, and this build knows only {known}");
        Err(Error::invalid("store", message).into())
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Store(error) if matches!(**error, Error::Corrupt { .. }))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Store(Box::new(error))
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Error::unavailable(cause).into()
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Store(error) => *error,
            Fault::Index(first) => {
                Error::corrupt(format!("the index from position {first} on cannot be rebuilt"))
            }
        }
    }
}
