//! Trials of the whole system, which `docs/guarantees.md` describes. They run the `annal` program
//! that lies beside this one.

mod history;
mod http;
mod interrupt;
mod program;
mod sample;
mod seeds;
mod soak;

use std::alloc::System;

use anyhow::Result;
use cap::Cap;
use clap::Parser;

/// Counts the bytes in use, for the soak.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Parser)]
enum Trial {
    /// Runs the shop under a steady load, and judges what it takes of memory, descriptors and disk
    Soak(soak::Soak),
    /// Records what concurrent clients are told under kills, pauses and cut connections, and checks it
    History(history::History),
    /// Kills a long job at random points, or fills the disk under it, and checks what is left
    Interrupt(interrupt::Interrupt),
    /// Leaves an application's work unfinished in a store, or finishes it, as a later release must
    #[command(subcommand)]
    Sample(sample::Sample),
    #[command(hide = true)]
    Worker(history::Worker),
    #[command(hide = true)]
    Application { location: String },
}

#[tokio::main]
async fn main() -> Result<()> {
    match Trial::parse() {
        Trial::Soak(soak) => soak.run().await,
        Trial::History(history) => history.run().await,
        Trial::Interrupt(interrupt) => interrupt.run().await,
        Trial::Sample(sample) => sample.run().await,
        Trial::Worker(worker) => worker.run().await,
        Trial::Application { location } => interrupt::application::run(&location).await,
    }
}
