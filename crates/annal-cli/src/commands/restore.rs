use std::ffi::OsStr;

use annal::{Access, Store, transfer::Transfer};

use crate::{
    failure::Outcome,
    output::Output,
    transfers::{Place, print_transferred, progress_bar},
};

/// Fill an empty store from a backup. If it is interrupted, run it again
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal --store /var/lib/ledger restore /mnt/backups/ledger
  annal --store before-the-mistake restore /mnt/backups/ledger --until 81250")]
pub struct Restore {
    #[command(flatten)]
    place: Place,
    /// The last position to restore, which must end an append
    #[arg(long, value_name = "POS")]
    until: Option<u64>,
    #[command(flatten)]
    output: Output,
}

impl Restore {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let restore = Transfer::restore(&self.place.backup(), self.until).await?;
        let store = Store::open_for(location, Access::Fill).await?;
        let report = restore.on_progress(progress_bar()).run(&store).await?;
        store.close().await?;
        print_transferred(&report, &self.output)
    }
}
