use std::ffi::OsStr;

use annal::Event;

use crate::{
    failure::Outcome,
    filters::Filters,
    output::{self, Output, Table},
};

/// How much of an event's data a table shows.
const DATA_CHARACTERS: usize = 200;

/// Print the events that pass every filter, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal read account-7
  annal read --category account --occurred-by 2027-03-31 --timezone Europe/Prague
  annal read --type Deposited --after 120 --follow | jq .data")]
pub struct Read {
    #[command(flatten)]
    filters: Filters,
    /// At the end of the log, wait for more
    #[arg(long, conflicts_with = "backwards")]
    follow: bool,
    /// Leave personal fields encrypted, as they are stored
    #[arg(long)]
    encrypted: bool,
    #[command(flatten)]
    output: Output,
}

impl Read {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let mut reader = self.filters.open(location).await?;
        if self.follow {
            reader = reader.follow();
        }
        if self.encrypted {
            reader = reader.encrypted();
        }
        if self.output.is_table() {
            let mut table =
                Table::new(["POSITION", "STREAM", "VERSION", "TYPE", "OCCURRED", "TAGS", "DATA"]);
            while let Some(batch) = reader.next().await? {
                table.print(batch.iter().map(row))?;
            }
            if table.is_empty() {
                output::say("no events match");
            }
            return Ok(());
        }
        let mut lines = Vec::new();
        while let Some(batch) = reader.next().await? {
            lines.clear();
            for event in batch.iter() {
                event.write_json(&mut lines);
                lines.push(b'\n');
            }
            output::print(&lines)?;
        }
        Ok(())
    }
}

fn row(event: Event<'_>) -> [String; 7] {
    [
        event.position().to_string(),
        event.stream().to_owned(),
        event.version().to_string(),
        event.event_type().to_owned(),
        format!("{:.0}", jiff::Timestamp::from(event.occurred_at())),
        event.tags().collect::<Vec<_>>().join(","),
        data_summary(event),
    ]
}

fn data_summary(event: Event<'_>) -> String {
    let size_bytes = event.data().len();
    if !event.data_is_json() {
        return format!("({size_bytes} bytes of {})", event.content_type());
    }
    let text = String::from_utf8_lossy(event.data());
    let mut characters = text.lines().flat_map(|line| line.trim_ascii().chars());
    let start: String = characters.by_ref().take(DATA_CHARACTERS).collect();
    match characters.next() {
        Some(_) => format!("{start}… ({size_bytes} bytes)"),
        None => start,
    }
}
