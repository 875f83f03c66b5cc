//! The commands, a file each.

mod append;
mod backup;
mod completions;
mod consumers;
mod copy;
mod export;
mod forget;
mod import;
mod inbox;
mod keys;
mod migrations;
mod parked;
mod prove;
mod read;
mod rebuild;
mod relay;
mod restore;
mod seal;
mod seal_key;
mod serve;
mod signal;
mod sql;
mod stats;
mod streams;
mod token;
mod verify;
mod verify_proof;

use std::ffi::OsStr;

pub use self::consumers::start;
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
    Migrations(migrations::Migrations),
    Completions(completions::Completions),
    Verify(verify::Verify),
    Forget(forget::Forget),
    Keys(keys::Keys),
    Consumers(consumers::Consumers),
    Rebuild(rebuild::Rebuild),
    Parked(parked::Parked),
    Relay(Box<relay::Relay>),
    Inbox(inbox::Inbox),
    Backup(backup::Backup),
    Restore(restore::Restore),
    Copy(copy::Copy),
    Seal(seal::Seal),
    SealKey(seal_key::SealKey),
    Prove(prove::Prove),
    VerifyProof(verify_proof::VerifyProof),
    Serve(serve::Serve),
    Token(token::Token),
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
            Self::Migrations(command) => command.run(location),
            Self::Completions(command) => command.run(),
            Self::Verify(command) => command.run(location).await,
            Self::Forget(command) => command.run(location).await,
            Self::Keys(command) => command.run(location).await,
            Self::Consumers(command) => command.run(location).await,
            Self::Rebuild(command) => command.run(location).await,
            Self::Parked(command) => command.run(location).await,
            Self::Relay(command) => command.run(location).await,
            Self::Inbox(command) => command.run(location).await,
            Self::Backup(command) => command.run(location).await,
            Self::Restore(command) => command.run(location).await,
            Self::Copy(command) => command.run().await,
            Self::Seal(command) => command.run(location).await,
            Self::SealKey(command) => command.run(),
            Self::Prove(command) => command.run(location).await,
            Self::VerifyProof(command) => command.run(),
            Self::Serve(command) => command.run(location).await,
            Self::Token(command) => command.run(location).await,
        }
    }
}
