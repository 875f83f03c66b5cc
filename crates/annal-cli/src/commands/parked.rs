use std::{ffi::OsStr, num::ParseIntError};

use annal::{Access, Store};

use crate::{
    failure::Outcome,
    output::{self, Output, Table},
};

/// List the events that a reactor or group has parked, or retry or discard them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Parked {
    /// The reactor or group, as `annal consumers` names it
    name: String,

    /// Try the event again, and then those that waited behind it
    #[arg(long, value_name = "POSITION|all", value_parser = which, conflicts_with = "discard")]
    retry: Option<Which>,

    /// Give the event up, and let those that waited behind it go
    #[arg(long, value_name = "POSITION|all", value_parser = which)]
    discard: Option<Which>,

    #[command(flatten)]
    output: Output,
}

const EXAMPLES: &str = "\
Examples:
  annal parked receipts
  annal parked receipts --retry all
  annal parked receipts --discard 1204";

/// One position, or all.
#[derive(Clone, Copy)]
struct Which(Option<u64>);

fn which(text: &str) -> Result<Which, ParseIntError> {
    (text != "all").then(|| text.parse()).transpose().map(Which)
}

impl Parked {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let (consumers, name) =
            (Store::open_for(location, Access::Read).await?.consumers(), &self.name);
        let (count, fate) = match (self.retry, self.discard) {
            (Some(Which(at)), _) => (consumers.retry_parked(name, at).await?, "to be retried"),
            (_, Some(Which(at))) => (consumers.discard_parked(name, at).await?, "discarded"),
            (None, None) => return self.print(consumers.parked(name).await?),
        };
        output::say(format_args!("parked events {fate}: {count}"));
        Ok(())
    }

    fn print(&self, all: Vec<annal::Parked>) -> Outcome {
        if !self.output.is_table() {
            return all.iter().try_for_each(output::print_json);
        }
        if all.is_empty() {
            output::say(format_args!("{} has no parked events", self.name));
            return Ok(());
        }
        let row = |annal::Parked { event, cause, attempts }| {
            let (position, version) = (event.position.to_string(), event.version.to_string());
            [position, event.stream, version, attempts.to_string(), cause]
        };
        Table::new(["POSITION", "STREAM", "VERSION", "ATTEMPTS", "CAUSE"])
            .print(all.into_iter().map(row))
    }
}
