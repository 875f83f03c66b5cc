//! The `annal` command: arguments in, output out. What it does is done by the `annal` library.

mod commands;
mod connectors;
mod failure;
mod filters;
mod output;
mod sealing;
mod time;
mod transfers;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

use crate::commands::Command;

/// The server spends a fifth of its time in glibc's allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Append to, read and verify an event store
#[derive(Parser)]
#[command(name = "annal", version, after_help = AFTER_HELP)]
struct Arguments {
    /// Where the store is
    // A URL in the environment may hold a password, which the help must not show.
    #[arg(long, global = true, env = "ANNAL_STORE", hide_env_values = true)]
    #[arg(default_value = "./annal-data")]
    store: PathBuf,

    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  annal append account-7 Deposited '{\"cents\":250}'
  annal read account-7

A terminal gets tables, and a pipe gets JSON Lines.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 conflict.";

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { store, command } = Arguments::parse();
    // One has them in its report, and the other in its log.
    if !matches!(command, Command::Verify(_) | Command::Serve(_)) {
        output::show_warnings();
    }
    match command.run(store.as_os_str()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
