use std::{ffi::OsStr, path::PathBuf};

use annal::{Access, Store};

use crate::{failure::Outcome, output, sealing::read_seal};

/// Print a proof that one event is in a sealed history
#[derive(clap::Args)]
#[command(after_help = "Example:\n  annal prove 12 --seal march.seal > payment.proof")]
pub struct Prove {
    /// The event's position
    position: u64,
    /// A seal that covers it
    #[arg(long, value_name = "FILE")]
    seal: PathBuf,
    /// Put only the hashes of the data and metadata in the proof
    #[arg(long)]
    without_data: bool,
}

impl Prove {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let seal = read_seal(&self.seal)?;
        let store = Store::open_for(location, Access::Read).await?;
        let proof = store.prove(self.position, &seal).await?;
        output::print_json(&if self.without_data { proof.without_data()? } else { proof })
    }
}
