//! The commands, a file each.

mod append;
mod read;
mod verify;

use std::ffi::OsStr;

use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Append(append::Append),
    Read(read::Read),
    Verify(verify::Verify),
}

impl Command {
    pub async fn run(self, location: &OsStr) -> Outcome {
        match self {
            Self::Append(command) => command.run(location).await,
            Self::Read(command) => command.run(location).await,
            Self::Verify(command) => command.run(location).await,
        }
    }
}
