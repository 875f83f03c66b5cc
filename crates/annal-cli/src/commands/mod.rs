//! The commands, a file each.

mod append;
mod consumers;
mod parked;
mod read;
mod rebuild;
mod verify;

use std::ffi::OsStr;

use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Append(append::Append),
    Read(read::Read),
    Verify(verify::Verify),
    Consumers(consumers::Consumers),
    Rebuild(rebuild::Rebuild),
    Parked(parked::Parked),
}

impl Command {
    pub async fn run(self, location: &OsStr) -> Outcome {
        match self {
            Self::Append(command) => command.run(location).await,
            Self::Read(command) => command.run(location).await,
            Self::Verify(command) => command.run(location).await,
            Self::Consumers(command) => command.run(location).await,
            Self::Rebuild(command) => command.run(location).await,
            Self::Parked(command) => command.run(location).await,
        }
    }
}
