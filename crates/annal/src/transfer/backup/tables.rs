//! A backup's small files: its manifest, its cells and its keys.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use annal_core::{
    Cell, Checkpoint, Error, Mark, Problem, Result, Timestamp,
    bytes::{Input, put_field},
};
use serde::{Deserialize, Serialize};

use super::{
    FORMAT,
    frames::{Frame, Reader, Writer, damaged, failed},
};
use crate::{files, formats, transfer::source::KeyPage};

pub(super) const MANIFEST: &str = "backup.json";
pub(super) const CELLS_PREFIX: &str = "cells-";

/// Replacing this is what makes a run count.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    format: u32,
    /// Where the keys are, if that is not in the backup's folder.
    pub keys_file: Option<PathBuf>,
    pub finished: Option<Finished>,
}

/// The last run that finished.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Finished {
    pub head: Checkpoint,
    pub taken_at: Timestamp,
    /// Names its file of cells.
    pub run: Mark,
    /// The position after which the next run goes on checking older files.
    pub checked_through: u64,
}

impl Finished {
    pub fn cells_file(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{CELLS_PREFIX}{}", self.run))
    }
}

impl Manifest {
    pub const NEW: Self = Self { format: FORMAT, keys_file: None, finished: None };

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST);
        match fs::read(&path) {
            Ok(json) => formats::parse(path.display(), &json, FORMAT).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("read", &path)(error)),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(MANIFEST);
        let write = || {
            let mut draft = files::draft_of(&path)?;
            io::Write::write_all(&mut draft, &serde_json::to_vec_pretty(self)?)?;
            files::replace(&path, draft)
        };
        write().map_err(failed("write", &path))
    }

    pub fn keys_path(&self, folder: &Path) -> PathBuf {
        self.keys_file.clone().unwrap_or_else(|| Self::default_keys_path(folder))
    }

    pub fn default_keys_path(folder: &Path) -> PathBuf {
        folder.join("keys")
    }
}

#[derive(Serialize, Deserialize)]
struct CellsPreamble {
    run: Mark,
}

pub(super) fn write_cells(folder: &Path, run: Mark) -> Result<Writer> {
    Writer::beside(&folder.join(CELLS_PREFIX), &CellsPreamble { run })
}

pub(super) fn cells_frame(cells: &[Cell]) -> Result<Frame> {
    let mut content = Vec::new();
    for cell in cells {
        put_field(&mut content, cell.key.as_bytes());
        put_field(&mut content, &cell.value);
    }
    Frame::of(&content)
}

pub(super) fn read_cells(
    path: &Path,
    run: Mark,
) -> Result<impl Iterator<Item = Result<Vec<Cell>>> + Send + use<>> {
    let (reader, preamble): (_, CellsPreamble) = Reader::open(path)?;
    if preamble.run != run {
        return Err(damaged(path, "is from another run"));
    }
    Ok(reader.pages(|content| {
        let (mut input, mut cells) = (Input(content), Vec::new());
        while !input.0.is_empty() {
            cells.push(Cell {
                key: input.text()?.into(),
                value: input.field()?.into(),
                revision: 0,
            });
        }
        Some(cells)
    }))
}

/// Which log a file of keys belongs to, and how much of it the keys cover.
#[derive(Serialize, Deserialize)]
pub(super) struct KeysPreamble {
    pub origin: Checkpoint,
    pub head: Checkpoint,
}

pub(super) fn read_keys(
    path: &Path,
) -> Result<(KeysPreamble, impl Iterator<Item = Result<KeyPage>> + Send + use<>)> {
    if !path.try_exists().map_err(failed("read", path))? {
        let message = format!("there are none at {}; say where they are", path.display());
        return Err(Error::problem(Problem::NotFound, "keys", message));
    }
    let (reader, preamble) = Reader::open(path)?;
    Ok((preamble, reader.pages(|content| serde_json::from_slice(content).ok())))
}

pub(super) fn count_subjects(pages: impl Iterator<Item = Result<KeyPage>>) -> Result<u64> {
    pages.map(|page| Ok(page?.subjects())).sum()
}
