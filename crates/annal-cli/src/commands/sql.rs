use std::{
    collections::HashSet,
    ffi::OsStr,
    io::{self, IsTerminal},
    time::Duration,
};

use annal::{Access, Store, export::spreadsheet_text, sql::Row};

use crate::{
    failure::{Failure, Outcome},
    output::{self, Progress, Table},
};

/// Ask a question in SQL; the log is the table `events`
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal sql 'SELECT type, count(*) FROM events GROUP BY type'
  annal sql \"SELECT stream, sum(data ->> 'cents') FROM events WHERE category = 'account' GROUP BY 1\"
  annal sql 'SELECT * FROM events WHERE tags MATCH ?' --bind customer:41 --format csv

Columns: position, stream, version, id, type, schema_version, tags, recorded_at, occurred_at,
content_type, metadata, data; and by name only: category, metadata_base64, data_base64, personal.")]
pub struct Sql {
    /// One SELECT statement, in SQLite's dialect
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// The text for the next ? in the query; may be repeated
    #[arg(long = "bind", value_name = "TEXT", allow_hyphen_values = true)]
    parameters: Vec<String>,
    /// Fail if the query takes longer than this
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    time_limit: Option<Duration>,
    /// Fail if the query needs more memory than this [default: 512]
    #[arg(long, value_name = "MIB")]
    memory_limit: Option<u32>,
    /// Include Annal's own streams, whose names begin with '$'
    #[arg(long)]
    system: bool,
    /// What to print [default: table on a terminal, else jsonl]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Jsonl,
    Csv,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds")
}

impl Sql {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let store = Store::open_for(location, Access::Read).await?;
        let progress = Progress::events(None);
        let bar = progress.0.clone();
        let query = store.sql(self.query).on_progress(move |events| bar.inc(events));
        let mut query = self.parameters.into_iter().fold(query, |query, text| query.bind(text));
        if let Some(limit) = self.time_limit {
            query = query.time_limit(limit);
        }
        if let Some(mebibytes) = self.memory_limit {
            query = query.memory_limit(u64::from(mebibytes) << 20);
        }
        let mut rows = if self.system { query.with_system() } else { query }.run().await?;

        let usual = if io::stdout().is_terminal() { Format::Table } else { Format::Jsonl };
        let format = self.format.unwrap_or(usual);
        let (mut table, keys) = (Table::new(rows.columns()), json_keys(rows.columns()));
        let mut header = Some(rows.columns().to_vec());
        loop {
            let batch = rows.next().await?;
            let cells =
                batch.iter().flatten().map(|row| row.iter().map(ToString::to_string).collect());
            progress.0.suspend(|| match format {
                Format::Table => table.print::<Vec<_>>(cells),
                Format::Csv => print_csv(header.take().into_iter().chain(cells)),
                Format::Jsonl => print_json(&keys, batch.iter().flatten()),
            })?;
            if batch.is_none() {
                return Ok(());
            }
        }
    }
}

/// A JSON reader keeps only one of two equal keys, so a repeated name gets a number.
fn json_keys(columns: &[String]) -> Vec<String> {
    let mut used = HashSet::new();
    let key = |name: &String| {
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut names =
            [name.clone()].into_iter().chain(numbered.filter(|it| !columns.contains(it)));
        serde_json::Value::from(names.find(|name| used.insert(name.clone()))).to_string()
    };
    columns.iter().map(key).collect()
}

fn print_json<'a>(keys: &[String], rows: impl Iterator<Item = &'a Row>) -> Outcome {
    let mut lines = Vec::new();
    for row in rows {
        for (index, (key, value)) in keys.iter().zip(row).enumerate() {
            lines.push(if index == 0 { b'{' } else { b',' });
            lines.extend_from_slice(key.as_bytes());
            lines.push(b':');
            serde_json::to_writer(&mut lines, value).map_err(|it| Failure::of_output(it.into()))?;
        }
        lines.extend_from_slice(b"}\n");
    }
    output::print(&lines)
}

fn print_csv(rows: impl Iterator<Item = Vec<String>>) -> Outcome {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        let cells = row.iter().map(|cell| spreadsheet_text(cell).into_owned());
        writer.write_record(cells).map_err(|cause| Failure::of_output(cause.into()))?;
    }
    output::print(&writer.into_inner().map_err(|cause| Failure::of_output(cause.into_error()))?)
}
