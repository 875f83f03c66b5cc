use std::ffi::OsStr;

use annal::{Access, Store};

use crate::{
    failure::Outcome,
    output::{self, Output, Table},
    transfers::{Place, progress_bar},
};

/// Bring a backup up to date, beside any application that is writing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal backup /mnt/backups/ledger
  annal backup /mnt/backups/ledger --keys /mnt/vault/ledger.keys
  annal backup /mnt/backups/ledger --verify")]
pub struct Backup {
    #[command(flatten)]
    place: Place,
    /// Only check the whole backup. This needs no store, and writes nothing
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    output: Output,
}

impl Backup {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let backup = self.place.backup().on_progress(progress_bar());
        let report = match self.verify {
            true => backup.verify().await?,
            false => backup.update(&Store::open_for(location, Access::Read).await?).await?,
        };
        drop(backup);
        if !self.output.is_table() {
            return output::print_json(&report);
        }
        let [events, added, subjects] =
            [report.events, report.added, report.subjects].map(|count| count.to_string());
        let row = [events, added, subjects, report.taken_at.to_string()];
        Table::new(["EVENTS", "ADDED", "SUBJECTS", "TAKEN AT"]).print([row])?;
        report.notices.iter().for_each(|notice| output::say(format_args!("mended: {notice}")));
        Ok(())
    }
}
