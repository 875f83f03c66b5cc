use std::{path::PathBuf, pin::pin, time::Duration};

use annal::{Access, Store, transfer::Transfer};
use annal_server::kurrent::Migration;

use super::signal::stop_signal;
use crate::{
    failure::Outcome,
    output::{self, Output, Progress, Table},
    transfers::{print_transferred, progress_bar},
};

/// How often a KurrentDB server that is followed is asked for more.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Copy a whole store, with its keys and its consumers' progress. Run it again to catch up
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal copy ./annal-data /mnt/fast/annal-data
  annal copy ./annal-data postgres://db.internal/ledger --follow
  annal copy 'kurrentdb://admin:PASSWORD@kurrent.internal:2113' ./annal-data")]
pub struct Copy {
    /// The store to copy, which may be in use, or a KurrentDB server whose streams to bring over
    from: PathBuf,
    /// An empty store, or an earlier copy that has not been used
    to: PathBuf,
    /// Stay close behind FROM. On Ctrl-C or SIGTERM, catch up once more and end
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    output: Output,
}

impl Copy {
    pub async fn run(self) -> Outcome {
        if let Some(url) = self.from.to_str().filter(|url| Migration::is_source(url)) {
            return self.migrate(Migration::from_url(url)?).await;
        }
        let source = Store::open_for(&self.from, Access::Read).await?;
        let target = Store::open_for(&self.to, Access::Fill).await?;
        let mut report = Transfer::copy(&source).on_progress(progress_bar()).run(&target).await?;
        if self.follow {
            // Until now a signal ends the command at once, as it does any other.
            let switch = told_to_stop()?;
            let (copy, added) = (Transfer::copy(&source).on_progress(progress_bar()), report.added);
            report = copy.follow(&target, switch).await?;
            report.added += added;
        }
        target.close().await?;
        print_transferred(&report, &self.output)
    }

    async fn migrate(&self, migration: Migration) -> Outcome {
        let target = Store::open(&self.to).await?;
        let progress = Progress::events(None);
        let mut report = migration.run(&target, |added| progress.0.set_position(added)).await?;
        drop(progress);
        if self.follow {
            let (mut switch, mut is_last) = (pin!(told_to_stop()?), false);
            while !is_last {
                is_last = tokio::time::timeout(POLL_INTERVAL, &mut switch).await.is_ok();
                let more = migration.run(&target, drop).await?;
                report.added += more.added;
                report.placeholders += more.placeholders;
            }
        }
        target.close().await?;
        if !self.output.is_table() {
            return output::print_json(&report);
        }
        let counts = [report.added, report.placeholders].map(|count| count.to_string());
        Table::new(["ADDED", "PLACEHOLDERS"]).print([counts])
    }
}

fn told_to_stop() -> Outcome<impl Future<Output = ()>> {
    let stop = stop_signal()?;
    output::say("caught up; to switch, stop the application and then interrupt this");
    Ok(stop)
}
