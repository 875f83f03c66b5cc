//! One run of a backup. Nothing that a restore needs is removed until the new manifest is in place.

use std::{
    fs::{self, File, TryLockError},
    future, io,
    path::{Path, PathBuf},
};

use annal_core::{Checkpoint, Error, Mark, Problem, Result};
use futures_util::{StreamExt, TryStreamExt};

use super::{
    BackedUp, Backup, LOG,
    events::{survey, write_events},
    frames::{Frame, Writer, failed},
    segment::{Segment, SegmentWriter},
    tables::{self, CELLS_PREFIX, Finished, KeysPreamble, MANIFEST, Manifest},
};
use crate::{
    Store, files,
    transfer::{
        blocking,
        source::{Pages, Source},
    },
};

/// Not named as a store's is, or the folder would pass for a store that has just been begun.
const LOCK: &str = "backup.lock";

pub(super) async fn update(backup: &Backup, store: &Store) -> Result<BackedUp> {
    let (folder, log) = (backup.folder.clone(), backup.folder.join(LOG));
    let place = backup.clone();
    let (_lock, mut manifest, segments) = blocking(move || begin(&place)).await?;
    let earlier = manifest.finished;
    let ends = [segments.last().map(|last| last.last), earlier.map(|earlier| earlier.head)];
    for end in ends.into_iter().flatten() {
        if !store.holds(end).await? {
            return Err(other_history("backup", &folder, end));
        }
    }

    let (run, taken_at) = (Mark::random(), store.backend().cells().now().await?);
    // An empty frame would end the file.
    let pages = store.cells().try_filter(|page| future::ready(!page.is_empty()));
    let cells = tables::write_cells(&folder, run)?;
    let cells = write_pages(cells, pages.boxed(), |page| tables::cells_frame(page)).await?;
    let head = store.head().await?;
    // Before the events, so that an erasure reaches even a backup that has no room for them.
    let subjects =
        replace_keys(store, head, manifest.keys_path(&folder), manifest.keys_file.is_none())
            .await?;

    let place = log.clone();
    let (missing, notices, checked_through) =
        blocking(move || survey(&place, &segments, earlier, head)).await?;
    let (progress, mut added) = (backup.progress.towards(head), 0);
    for missing in missing {
        added += missing.end.position - missing.after.position;
        write_events(store, &log, missing, progress.clone()).await?;
    }

    let finished = Finished { head, taken_at, run, checked_through };
    manifest.finished = Some(finished);
    blocking(move || {
        let read_back =
            |draft: &Path| tables::read_cells(draft, run)?.try_for_each(|it| it.map(drop));
        cells.finish(&finished.cells_file(&folder), read_back)?;
        manifest.write(&folder)?;
        remove_superseded(&folder, &manifest).map_err(failed("tidy", &folder))
    })
    .await?;
    Ok(BackedUp { events: head.position, added, subjects, taken_at, notices })
}

/// Locks the folder, and clears away the drafts of a run that was killed.
fn begin(backup: &Backup) -> Result<(File, Manifest, Vec<Segment>)> {
    let (folder, log) = (&backup.folder, backup.folder.join(LOG));
    files::create_folder(folder).map_err(failed("create", folder))?;
    if Manifest::read(folder)?.is_none() {
        refuse_foreign_folder(folder)?;
    }
    let lock = File::create(folder.join(LOCK)).map_err(failed("lock", folder))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::unavailable(format!("another backup is writing to {}", folder.display()))
        }
        TryLockError::Error(cause) => failed("lock", folder)(cause),
    })?;
    let mut manifest = match Manifest::read(folder)? {
        Some(manifest) => manifest,
        None => Manifest::NEW.write(folder).map(|()| Manifest::NEW)?,
    };
    let earlier_keys = manifest.keys_path(folder);
    if let Some(path) = &backup.keys_file {
        manifest.keys_file = Some(std::path::absolute(path).map_err(failed("find", path))?);
    }
    let drafted = [MANIFEST, CELLS_PREFIX].map(|name| folder.join(name)).into_iter();
    let keys = [earlier_keys, manifest.keys_path(folder)];
    for path in drafted.chain(keys).chain([SegmentWriter::draft_path(&log)]) {
        files::remove_drafts(&path).map_err(failed("tidy beside", &path))?;
    }
    Ok((lock, manifest, Segment::list(&log)?))
}

/// A mistyped path must not scatter a backup's files among someone's own.
fn refuse_foreign_folder(folder: &Path) -> Result<()> {
    let names = files::names_in(folder).map_err(failed("read", folder))?;
    let is_own = |name: &str| name.starts_with('.') || [LOCK, "lost+found"].contains(&name);
    let Some(name) = names.iter().filter(|name| !is_own(name)).min() else { return Ok(()) };
    let folder = folder.display();
    let message = format!("{folder} holds {name:?} and no {MANIFEST}; name an empty folder");
    Err(Error::invalid("backup", message))
}

async fn write_pages<T: Send + 'static>(
    mut writer: Writer,
    mut pages: Pages<T>,
    mut frame: impl FnMut(&T) -> Result<Frame>,
) -> Result<Writer> {
    while let Some(page) = pages.try_next().await? {
        let frame = frame(&page)?;
        writer = blocking(move || writer.put(&frame).map(|()| writer)).await?;
    }
    Ok(writer)
}

/// Gives the number of subjects. `is_own` says that no other backup or program uses `path`.
async fn replace_keys(store: &Store, head: Checkpoint, path: PathBuf, is_own: bool) -> Result<u64> {
    let old = path.clone();
    let read_old = move || {
        let (preamble, pages) = tables::read_keys(&old)?;
        Ok((preamble.head, tables::count_subjects(pages).unwrap_or(0)))
    };
    let (old_head, old_subjects) = match blocking(read_old).await {
        Err(Error::Invalid { problem: Problem::NotFound, .. }) => (Checkpoint::START, 0),
        Err(Error::Corrupt { .. }) if is_own => (Checkpoint::START, 0),
        Err(Error::Corrupt { .. }) => {
            let message = format!("{} holds something else, and is left as it is", path.display());
            return Err(Error::invalid("keys", message));
        }
        found => found?,
    };
    if !store.holds(old_head).await? {
        return Err(other_history("keys", &path, old_head));
    }
    let writer = Writer::beside(&path, &KeysPreamble { origin: store.origin().await?, head })?;
    let mut subjects = 0;
    let writer = write_pages(writer, Source::keys(store), |page| {
        subjects += page.subjects();
        Frame::of_json(page)
    });
    let writer = writer.await?;
    // Even a forgotten subject keeps a record, so these would be the last copies of lost keys.
    if subjects < old_subjects {
        let message = format!(
            "the store has those of {subjects} subjects and {} those of {old_subjects}, so it is not replaced",
            path.display()
        );
        return Err(Error::invalid("keys", message));
    }
    let read_back = |draft: &Path| tables::count_subjects(tables::read_keys(draft)?.1).map(drop);
    blocking(move || writer.finish(&path, read_back)).await?;
    Ok(subjects)
}

/// Removes earlier runs' cells, and the keys that the folder held before they got another place.
fn remove_superseded(folder: &Path, manifest: &Manifest) -> io::Result<()> {
    let cells = manifest.finished.map(|finished| finished.cells_file(folder));
    let keys = fs::canonicalize(manifest.keys_path(folder))?;
    for name in files::names_in(folder)? {
        let path = folder.join(&name);
        let is_cells =
            name.strip_prefix(CELLS_PREFIX).is_some_and(|run| run.parse::<Mark>().is_ok());
        let is_keys = path == Manifest::default_keys_path(folder);
        if (is_cells && Some(&path) != cells.as_ref())
            || (is_keys && fs::canonicalize(&path)? != keys)
        {
            fs::remove_file(path)?;
        }
    }
    File::open(folder)?.sync_all()
}

pub(super) fn other_history(field: &str, path: &Path, end: Checkpoint) -> Error {
    let message = format!(
        "{} is of another store or history, since this one lacks its event at position {}; name a new place",
        path.display(),
        end.position
    );
    Error::invalid(field, message)
}
