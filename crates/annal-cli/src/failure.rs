//! Why a command stopped, and the exit status that says so.

use std::{io, process::ExitCode};

use annal::Error;

use crate::output;

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Failure {
    /// The command could not do its work.
    Failed(String),
    /// An argument cannot be read.
    Usage(String),
    /// A condition did not hold.
    Conflict(String),
    /// Whoever read the output has had enough, as `head` does. That is no error.
    OutputClosed,
}

impl Failure {
    /// For an error that an argument is to blame for.
    pub fn of_usage(error: Error) -> Self {
        Self::Usage(error.to_string())
    }

    /// For an error in writing to standard output.
    pub fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Failed(format!("cannot write the output: {error}")),
        }
    }

    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::OutputClosed => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
            Self::Conflict(message) => (3, message),
        };
        output::say(format_args!("error: {message}"));
        ExitCode::from(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Conflict(_) => Self::Conflict(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
