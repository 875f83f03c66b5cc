//! What `backup`, `restore` and `copy` share.

use std::path::PathBuf;

use annal::transfer::{Backup, Transferred};

use crate::{
    failure::Outcome,
    output::{self, Output, Progress, Table},
};

#[derive(clap::Args)]
pub struct Place {
    /// The backup's folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Where the backup keeps the keys of personal fields [default: as last time, else in DIR]
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
}

impl Place {
    pub fn backup(self) -> Backup {
        self.keys.into_iter().fold(Backup::at(self.folder), Backup::keys_file)
    }
}

/// Shows a progress bar for as long as it lives.
pub fn progress_bar() -> impl Fn(u64, u64) + Send + Sync + 'static {
    let progress = Progress::events(Some(0));
    move |position, end| {
        let Progress(bar) = &progress;
        bar.set_length(end);
        bar.set_position(position);
    }
}

pub fn print_transferred(report: &Transferred, format: &Output) -> Outcome {
    if !format.is_table() {
        return output::print_json(report);
    }
    let counts = [report.events, report.added, report.subjects, report.cells];
    Table::new(["EVENTS", "ADDED", "SUBJECTS", "CELLS"])
        .print([counts.map(|it| it.to_string())])?;
    report.notices.iter().for_each(output::say);
    Ok(())
}
