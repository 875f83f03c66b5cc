use std::path::PathBuf;

use annal::{Access, Store, transfer::Transfer};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    failure::{Failure, Outcome},
    output::{self, Output},
    transfers::{print_transferred, progress_bar},
};

/// Copy a whole store, with its keys and its consumers' progress. Run it again to catch up
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal copy ./annal-data /mnt/fast/annal-data
  annal copy ./annal-data postgres://db.internal/ledger --follow")]
pub struct Copy {
    /// The store to copy, which may be in use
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
        let source = Store::open_for(&self.from, Access::Read).await?;
        let target = Store::open_for(&self.to, Access::Fill).await?;
        let mut report = Transfer::copy(&source).on_progress(progress_bar()).run(&target).await?;
        if self.follow {
            // Until now a signal ends the command at once, as it does any other.
            let switch = told_to_stop()?;
            output::say("caught up; to switch, stop the application and then interrupt this");
            let (copy, added) = (Transfer::copy(&source).on_progress(progress_bar()), report.added);
            report = copy.follow(&target, switch).await?;
            report.added += added;
        }
        target.close().await?;
        print_transferred(&report, &self.output)
    }
}

fn told_to_stop() -> Outcome<impl Future<Output = ()>> {
    let listen = |kind| {
        signal(kind).map_err(|cause| Failure::Failed(format!("cannot listen for signals: {cause}")))
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
