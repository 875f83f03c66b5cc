use std::ffi::OsStr;

use annal::{Access, Store, Timestamp};

use crate::{
    failure::Outcome,
    output::{self, Output, Table},
};

/// Count a store's events and streams, and show its largest categories and types
#[derive(clap::Args)]
#[command(after_help = "Example:\n  annal stats | jq .events")]
pub struct Stats {
    #[command(flatten)]
    output: Output,
}

impl Stats {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let stats = Store::open_for(location, Access::Read).await?.stats().await?;
        if !self.output.is_table() {
            return output::print_json(&stats);
        }
        let time = |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
        let counts = [stats.events, stats.streams, stats.categories, stats.types];
        let times = [stats.first_recorded_at, stats.last_recorded_at].map(time);
        Table::new(["EVENTS", "STREAMS", "CATEGORIES", "TYPES", "FIRST RECORDED", "LAST RECORDED"])
            .print([counts.map(|count| count.to_string()).into_iter().chain(times)])?;
        for (kind, names) in [("CATEGORY", stats.largest_categories), ("TYPE", stats.largest_types)]
        {
            output::print(b"\n")?;
            let rows = names.into_iter().map(|name| [name.name, name.count.to_string()]);
            Table::new([kind, "EVENTS"]).print(rows)?;
        }
        Ok(())
    }
}
