//! The arguments that choose events, for every command that reads the log.

use std::ffi::OsStr;

use annal::{Access, Query, QueryItem, Reader, Store};

use crate::{
    failure::{Failure, Outcome},
    time::Zone,
};

#[derive(clap::Args)]
pub struct Filters {
    /// Only this stream
    stream: Option<String>,
    /// Only streams in this category, which is the text before a name's first '-'
    #[arg(long)]
    category: Option<String>,
    /// Only events of this type; repeat it for any of several
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Only events with this tag; repeat it for all of several
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Only events with a personal field of this subject
    #[arg(long)]
    subject: Option<String>,
    /// Only positions above this
    #[arg(long, value_name = "POS")]
    after: Option<u64>,
    /// Only positions below this
    #[arg(long, value_name = "POS")]
    before: Option<u64>,
    /// At most this many events
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Newest first
    #[arg(long)]
    backwards: bool,
    /// Only what the store knew at this time; a bare date means the end of that day
    #[arg(long, value_name = "TIME")]
    recorded_by: Option<String>,
    /// Only what had happened at this time; a bare date means the end of that day
    #[arg(long, value_name = "TIME")]
    occurred_by: Option<String>,
    #[command(flatten)]
    zone: Zone,
    /// Include Annal's own streams, whose names begin with '$'
    #[arg(long)]
    system: bool,
}

impl Filters {
    /// Whether the read is of the whole log, in order.
    pub fn pass_all(&self) -> bool {
        // Every field is named, so that a new filter cannot be overlooked.
        matches!(
            self,
            Self {
                stream: None,
                category: None,
                types,
                tags,
                subject: None,
                after: None,
                before: None,
                limit: None,
                backwards: false,
                recorded_by: None,
                occurred_by: None,
                zone: _,
                system: _,
            } if types.is_empty() && tags.is_empty()
        )
    }

    /// Starts the read on the store at `location`.
    pub async fn open(self, location: &OsStr) -> Outcome<Reader> {
        let Self { stream, category, types, tags, subject, zone, system, .. } = self;
        let bound = |flag, text: Option<String>| {
            zone.bound(flag, text.as_deref()).map_err(Failure::of_usage)
        };
        let recorded_by = bound("--recorded-by", self.recorded_by)?;
        let occurred_by = bound("--occurred-by", self.occurred_by)?;
        let item = QueryItem { stream, category, types, tags, subject };

        let store = Store::open_for(location, Access::Read).await?;
        let mut reader = (store.read(Query { items: vec![item], system }))
            .after(self.after.unwrap_or(0))
            .before(self.before.unwrap_or(u64::MAX))
            .limit(self.limit.unwrap_or(u64::MAX));
        if let Some(time) = recorded_by {
            reader = reader.recorded_by(time);
        }
        if let Some(time) = occurred_by {
            reader = reader.occurred_by(time);
        }
        Ok(if self.backwards { reader.backwards() } else { reader })
    }
}
