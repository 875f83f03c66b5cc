//! The commands, a file each.

mod append;
mod completions;
mod consumers;
mod export;
mod import;
mod parked;
mod read;
mod rebuild;
mod sql;
mod stats;
mod streams;
mod verify;

use std::ffi::OsStr;

use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Append(append::Append),
    Read(read::Read),
    Sql(sql::Sql),
    Streams(streams::Streams),
    Stats(stats::Stats),
    Import(import::Import),
    Export(export::Export),
    Completions(completions::Completions),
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
            Self::Sql(command) => command.run(location).await,
            Self::Streams(command) => command.run(location).await,
            Self::Stats(command) => command.run(location).await,
            Self::Import(command) => command.run(location).await,
            Self::Export(command) => command.run(location).await,
            Self::Completions(command) => command.run(),
            Self::Verify(command) => command.run(location).await,
            Self::Consumers(command) => command.run(location).await,
            Self::Rebuild(command) => command.run(location).await,
            Self::Parked(command) => command.run(location).await,
        }
    }
}
