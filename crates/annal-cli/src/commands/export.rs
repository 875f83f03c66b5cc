use std::{
    ffi::OsStr,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use annal::{Access, Store, export};

use crate::{
    failure::{Failure, Outcome},
    filters::Filters,
    output::{self, Destination, Progress},
};

/// Write the log, or the events that pass every filter, in a format that other programs read
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal export --output log.jsonl --keys keys.jsonl
  annal export --category account --format csv --output accounts.csv
  annal export --format cloudevents --after 120 | gzip > new.jsonl.gz

JSON Lines with no filter is a full export: importing it into an empty store gives the same log.")]
pub struct Export {
    /// What to write [default: by the ending of --output, else jsonl]
    #[arg(long)]
    format: Option<Format>,
    /// The file to write, gzipped if it ends in .gz, and replaced only once the export is whole [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// With a full export, also write the keys of its personal fields to this file; keep it secret
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
    Parquet,
    Cloudevents,
}

impl Export {
    pub async fn run(self, location: &OsStr) -> Outcome {
        let path = self.output.filter(|path| path != Path::new("-"));
        let ending = path.as_deref().and_then(Destination::content_ending).and_then(OsStr::to_str);
        let create = |path| Destination::create(path, location);
        let by_ending = ending.and_then(|ending| clap::ValueEnum::from_str(ending, true).ok());
        let format = self.format.or(by_ending).unwrap_or(Format::Jsonl);
        if format == Format::Parquet && path.is_none() && io::stdout().is_terminal() {
            return Err(Failure::Usage("Parquet is not text; give --output FILE".into()));
        }
        let format = match format {
            Format::Jsonl => export::Format::JsonLines,
            Format::Csv => export::Format::Csv,
            Format::Cloudevents => export::Format::CloudEvents,
            #[cfg(feature = "parquet")]
            Format::Parquet => export::Format::Parquet,
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => return Err(Failure::Usage("this build lacks Parquet".into())),
        };
        if format != export::Format::JsonLines || !self.filters.pass_all() {
            if self.keys.is_some() {
                return Err(Failure::Usage(
                    "--keys goes only with JSON Lines and no filter".into(),
                ));
            }
            let export = export::Export::new(self.filters.open(location).await?, format)?;
            return write(export, path.as_deref().map(create).transpose()?, None).await;
        }

        let store = Store::open_for(location, Access::Read).await?;
        let file = path.as_deref().map(create).transpose()?;
        let key_file = self.keys.as_deref().map(create).transpose()?;
        let [target, key_target] = [&file, &key_file].map(|it| it.as_ref()?.target());
        if target.is_some() && target == key_target {
            return Err(Failure::Usage("--keys and --output must be different files".into()));
        }
        write(export::Export::full(&store).await?, file, Some(store.head().await?.position))
            .await?;
        let Some(mut key_file) = key_file else { return Ok(()) };
        let mut keys = export::KeyExport::new(&store);
        while let Some(lines) = keys.next().await? {
            key_file.write(&lines)?;
        }
        key_file.finish()
    }
}

async fn write(
    mut export: export::Export,
    mut file: Option<Destination<'_>>,
    total: Option<u64>,
) -> Outcome {
    let progress = Progress::events(total);
    while let Some(bytes) = export.next().await? {
        match &mut file {
            Some(file) => file.write(bytes)?,
            None if io::stdout().is_terminal() => progress.0.suspend(|| output::print(bytes))?,
            None => output::print(bytes)?,
        }
        progress.0.set_position(export.events());
    }
    file.map_or(Ok(()), Destination::finish)
}
