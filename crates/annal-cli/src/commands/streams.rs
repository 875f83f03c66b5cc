use std::ffi::OsStr;

use annal::{Access, Store, TermKind};
use annal_core::{category_of, is_system};

use crate::{
    failure::Outcome,
    output::{self, Output, Table},
};

/// List streams in byte order of their names, with their versions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  annal streams --category account --limit 20")]
pub struct Streams {
    /// Only names that begin with this
    prefix: Option<String>,
    /// Only streams in this category, which is the text before a name's first '-'
    #[arg(long)]
    category: Option<String>,
    /// At most this many streams
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Include Annal's own streams, whose names begin with '$'
    #[arg(long)]
    system: bool,
    #[command(flatten)]
    output: Output,
}

impl Streams {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let store = Store::open_for(location, Access::Read).await?;
        let prefix = self.prefix.as_deref().or(self.category.as_deref()).unwrap_or_default();
        let wanted = |name: &str| {
            (self.system || is_system(prefix) || !is_system(name))
                && self.category.as_ref().is_none_or(|category| category == category_of(name))
        };
        let mut names = store.names(TermKind::Stream, prefix);
        let mut table = Table::new(["STREAM", "VERSION"]);
        let mut left = self.limit.unwrap_or(usize::MAX);
        while left > 0
            && let Some(mut page) = names.next().await?
        {
            page.retain(|stream| wanted(&stream.name));
            page.truncate(left);
            left -= page.len();
            if self.output.is_table() {
                table.print(
                    page.into_iter().map(|stream| [stream.name, stream.count.to_string()]),
                )?;
            } else {
                let line = |stream: annal::TermCount| {
                    format!(
                        "{}\n",
                        serde_json::json!({"stream": stream.name, "version": stream.count})
                    )
                };
                output::print(page.into_iter().map(line).collect::<String>().as_bytes())?;
            }
        }
        Ok(())
    }
}
