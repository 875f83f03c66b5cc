//! Each job's commands, and what must be true when it is cut short and when it is done.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use annal::{
    Access, Error, KeyedView, Selection, SqliteSink, Store, StoredEvent, SubjectKeys,
    postgres::PostgresSink,
    sink::{RowSink, Rows},
    transfer::{Backup, Transfer},
};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{
    application::{self, Guest},
    fixture::{self, Contents, Fixture, GUESTS, NEW_KEY, OLD_KEY, annal},
};
use crate::program;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Job {
    Erasure,
    Rotation,
    Rebuild,
    /// Of a table, into a store that has events
    Import,
    /// Of a full export, into an empty store
    ImportExport,
    /// The first run for an even seed, and a later one for an odd
    Backup,
    Restore,
    Copy,
}

/// One job on one fresh store.
pub struct Trial<'a> {
    pub job: Job,
    pub seed: u64,
    pub fixture: &'a Fixture,
    /// An empty folder for all that the job writes.
    pub folder: PathBuf,
    /// An empty PostgreSQL schema for the store, in place of a folder.
    pub url: Option<String>,
}

impl Trial<'_> {
    fn location(&self) -> String {
        self.url.clone().unwrap_or_else(|| self.folder.join("store").to_string_lossy().into())
    }

    fn guest(&self) -> u64 {
        self.seed.wrapping_mul(7919) % GUESTS
    }

    fn has_earlier_backup(&self) -> bool {
        self.seed % 2 == 1
    }

    pub fn prepare(&self) -> Result<()> {
        let (location, source) = (self.location(), self.fixture.folder.join("store"));
        let copy =
            |from: &Path, to: &Path| program::run(Command::new("cp").arg("-R").args([from, to]));
        if self.job == Job::Backup && self.has_earlier_backup() {
            copy(&self.fixture.folder.join("half-backup"), &self.folder.join("backup"))?;
        }
        match self.job {
            Job::ImportExport | Job::Restore | Job::Copy => {}
            _ if self.url.is_none() => _ = copy(&source, location.as_ref())?,
            job => {
                program::run(annal(&location)?.arg("copy").arg(source).arg(&location))?;
                if matches!(job, Job::Erasure | Job::Rebuild) {
                    program::run(&mut fixture::application(&location)?)?;
                }
            }
        }
        Ok(())
    }

    /// Each is run until it succeeds.
    pub fn commands(&self) -> Result<Vec<Command>> {
        let location = self.location();
        let mut command = annal(&location)?;
        command.current_dir(&self.fixture.folder);
        match self.job {
            Job::Erasure => command.args(["forget", &fixture::subject(self.guest())]),
            Job::Rotation => command
                .args(["keys", "rotate"])
                .env("ANNAL_MASTER_KEY", format!("{NEW_KEY},{OLD_KEY}")),
            Job::Rebuild => command.args(["rebuild", Guest::NAME]),
            Job::Import => {
                command.args(["import", "table.csv", "--stream", "till-{till}", "--type", "Sold"])
            }
            Job::ImportExport => command.args(["import", "export", "--keys", "keys"]),
            Job::Backup => command.arg("backup").arg(self.folder.join("backup")),
            Job::Restore => command.args(["restore", "backup"]),
            Job::Copy => command.args(["copy", "store", &location]),
        };
        let mut commands = vec![command];
        if matches!(self.job, Job::Erasure | Job::Rebuild) {
            commands.push(fixture::application(&location)?);
        }
        Ok(commands)
    }

    /// Checks what the job has left so far or, if it `is_done`, in the end.
    pub async fn check(&self, is_done: bool) -> Result<()> {
        let whole = &self.fixture.whole;
        let is_filling = matches!(self.job, Job::ImportExport | Job::Restore | Job::Copy);
        let store = match Store::open_for(self.location(), Access::Read).await {
            // It is missing, or says that it is unfinished.
            Err(Error::Invalid { .. }) if is_filling && !is_done => return Ok(()),
            store => store?,
        };
        let master_keys = match self.job {
            Job::Rotation if is_done => &[NEW_KEY][..],
            Job::Rotation => &[NEW_KEY, OLD_KEY],
            _ => &[OLD_KEY],
        };
        let found = Contents::of(&store, master_keys).await?;
        let (count, is_same) = (found.events.len(), found == *whole);
        match self.job {
            Job::Erasure => self.check_erasure(&store, &found, is_done).await?,
            Job::Rotation => ensure!(found.events == whole.events, "the events read differently"),
            Job::Rebuild => {
                ensure!(is_same, "the store has changed");
                let rows = self.rows(&store).await?;
                ensure!(guests_in(&rows)? == replay(&found.events)?, "the rows are not a replay");
                ensure!(!is_done || rows.generation.id > 1, "the rows were not built again");
            }
            Job::Import => {
                let added =
                    found.events.strip_prefix(&*whole.events).context("old events have changed")?;
                for (event, row) in added.iter().zip(0..) {
                    ensure!(field(event, "row")? == row, "row {row} is {event:?}");
                }
                let (added, rows) = (added.len() as u64, self.fixture.rows);
                ensure!(added == rows || (added < rows && !is_done), "{added} rows of {rows}");
            }
            Job::ImportExport if is_done => {
                ensure!(found.events == whole.events && found.keys == whole.keys, "it differs")
            }
            Job::ImportExport => {
                ensure!(whole.events.starts_with(&found.events), "it is not the start of the log")
            }
            Job::Backup => {
                ensure!(is_same, "the store has changed");
                self.check_backup(is_done).await?;
            }
            Job::Restore | Job::Copy => {
                let is_untouched = !is_done && found == Contents::default();
                ensure!(
                    is_same || is_untouched,
                    "a store that differs, with {count} events, can be opened"
                );
            }
        }
        Ok(())
    }

    async fn rows(&self, store: &Store) -> Result<Rows> {
        let sink: Box<dyn RowSink> = match &self.url {
            Some(url) => Box::new(PostgresSink::open(url).await?),
            None => Box::new(SqliteSink::beside(store, Guest::NAME).await?),
        };
        sink.select(Guest::NAME, &Selection::all()).await?.context("the view has no rows")
    }

    async fn check_erasure(&self, store: &Store, found: &Contents, is_done: bool) -> Result<()> {
        let (whole, subject) = (&self.fixture.whole, fixture::subject(self.guest()));
        let theirs = |keys: &[SubjectKeys]| {
            keys.iter().find(|it| it.subject == subject)?.current()?.secret.clone()
        };
        let is_forgotten = theirs(&found.keys).is_none();
        let (events, records) =
            found.events.split_at_checked(whole.events.len()).context("events are lost")?;
        for (now, before) in events.iter().zip(&whole.events) {
            let is_right = match is_forgotten && now.given.stream == subject {
                true => {
                    field(now, "name")?.get("$forgotten").is_some()
                        && field(now, "note")? == field(before, "note")?
                }
                false => now == before,
            };
            ensure!(is_right, "{before:?} has become {now:?}");
        }
        ensure!(
            records.iter().all(|it| is_forgotten && it.given.stream == "$erasures"),
            "{records:?}"
        );
        if !is_done {
            return Ok(());
        }
        ensure!(!records.is_empty(), "the erasure is not recorded");
        ensure!(
            guests_in(&self.rows(store).await?)? == replay(events)?,
            "the rows are not a replay"
        );
        if self.url.is_some() {
            return Ok(());
        }
        let names = self.folder.join(format!("store/views/{}.sqlite", application::NAMES));
        let neighbour = fixture::name((self.guest() + 1) % GUESTS);
        ensure!(find(&names, neighbour.as_bytes())?.is_some(), "the search finds no name at all");
        let key = theirs(&whole.keys).context("there was no key")?.0;
        // The key in both the forms that it might be stored in.
        let text = serde_json::to_string(&theirs(&whole.keys))?;
        for secret in
            [fixture::name(self.guest()).as_bytes(), &key, text.trim_matches('"').as_bytes()]
        {
            if let Some(file) = find(&self.folder, secret)? {
                bail!("{} still holds {:?}", file.display(), String::from_utf8_lossy(secret));
            }
        }
        Ok(())
    }

    async fn check_backup(&self, is_done: bool) -> Result<()> {
        let backup = Backup::at(self.folder.join("backup"));
        let restore = match Transfer::restore(&backup, None).await {
            Err(Error::Invalid { .. }) if !is_done && !self.has_earlier_backup() => return Ok(()),
            restore => restore?,
        };
        backup.verify().await?;
        let store = Store::open_for("memory:", Access::Fill).await?;
        restore.run(&store).await?;
        let (found, Fixture { half, whole, .. }) =
            (Contents::of(&store, &[OLD_KEY]).await?, self.fixture);
        // Newer keys serve an older backup.
        let is_as_it_was = self.has_earlier_backup()
            && found.events == half.events
            && found.consumers == half.consumers;
        ensure!(
            found == *whole || (is_as_it_was && !is_done),
            "it restores {} events",
            found.events.len()
        );
        Ok(())
    }
}

fn field(event: &StoredEvent, name: &str) -> Result<Value> {
    let mut data: Value = serde_json::from_slice(event.given.data.as_bytes())?;
    Ok(data.get_mut(name).with_context(|| format!("{event:?} has no {name}"))?.take())
}

fn guests_in(rows: &Rows) -> Result<BTreeMap<String, Guest>> {
    rows.rows.iter().map(|(key, row)| Ok((key.clone(), serde_json::from_str(row)?))).collect()
}

fn replay(events: &[StoredEvent]) -> Result<BTreeMap<String, Guest>> {
    let mut guests = BTreeMap::<_, Guest>::new();
    for event in events {
        let guest = guests.entry(event.given.stream.clone()).or_default();
        *guest = Guest {
            name: field(event, "name")?.as_str().map(String::from),
            visits: guest.visits + 1,
        };
    }
    Ok(guests)
}

/// A file at or under `path` that holds `bytes`.
fn find(path: &Path, bytes: &[u8]) -> Result<Option<PathBuf>> {
    if path.is_file() {
        return Ok(memchr::memmem::find(&fs::read(path)?, bytes).map(|_| path.into()));
    }
    fs::read_dir(path)?
        .find_map(|entry| {
            entry.map_err(Into::into).and_then(|it| find(&it.path(), bytes)).transpose()
        })
        .transpose()
}
