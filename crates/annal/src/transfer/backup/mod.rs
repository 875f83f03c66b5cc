//! A folder that holds a store's events, cells and keys, in a form that fits any backend.

mod archive;
mod events;
mod frames;
mod run;
mod segment;
mod tables;

use std::path::PathBuf;

use annal_core::{Result, Timestamp};
use serde::Serialize;

use self::archive::Archive;
use super::{blocking, conveyor::Progress};
use crate::Store;

/// The version of every file in a backup.
const FORMAT: u32 = 1;
/// The folder of the files of events.
const LOG: &str = "log";

/// A backup's place. [`Transfer::restore`](super::Transfer::restore) fills a store from it.
#[derive(Clone)]
#[must_use = "nothing is written until `update` is awaited"]
pub struct Backup {
    folder: PathBuf,
    keys_file: Option<PathBuf>,
    progress: Progress,
}

/// What a backup holds, and what a run did to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BackedUp {
    /// How many events it holds.
    pub events: u64,
    /// How many of them this run wrote.
    pub added: u64,
    /// How many subjects have keys, forgotten ones included.
    pub subjects: u64,
    /// When the store was as the backup has it, by the store's clock.
    pub taken_at: Timestamp,
    /// Damage that this run found in the backup, and mended from the store.
    pub notices: Vec<String>,
}

impl Backup {
    /// The backup in `folder`, which need not exist yet.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), keys_file: None, progress: Progress::default() }
    }

    /// Keeps the keys of personal fields in this file and not in the folder. The backup remembers
    /// it. Several backups of one store can share one such file.
    pub fn keys_file(self, path: impl Into<PathBuf>) -> Self {
        Self { keys_file: Some(path.into()), ..self }
    }

    /// Has `report` told, now and then, the position reached and the one aimed for.
    pub fn on_progress(self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Progress::new(report), ..self }
    }

    /// Adds the events that the backup lacks, and replaces its cells and keys. It reads back all
    /// that it writes, and checks and mends a share of the older files.
    ///
    /// If it is interrupted, the backup restores as it did before, and the next run goes on.
    pub async fn update(&self, store: &Store) -> Result<BackedUp> {
        run::update(self, store).await
    }

    /// Reads the whole backup, and fails if any of it is damaged or missing.
    pub async fn verify(&self) -> Result<BackedUp> {
        let (archive, progress) = (self.open().await?, self.progress.clone());
        blocking(move || {
            let tables::Finished { head, taken_at, .. } = archive.finished;
            let progress = progress.towards(head);
            archive.check_events(|position| progress.reached(position))?;
            let subjects = archive.subjects;
            Ok(BackedUp {
                events: head.position,
                added: 0,
                subjects,
                taken_at,
                notices: Vec::new(),
            })
        })
        .await
    }

    pub(super) async fn open(&self) -> Result<Archive> {
        let backup = self.clone();
        blocking(move || Archive::open(&backup)).await
    }
}
