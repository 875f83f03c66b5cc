//! Opening for writing: settling what lies beyond the published head. `docs/storage.md` has the
//! table of cases.

use std::sync::Arc;

use annal_core::{Batch, Checkpoint, Clock, Flags, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use super::{Found, Loader};
use crate::{
    Tuning,
    disk::{DRAFT_SUFFIX, Disk, File},
    engine::Engine,
    fault::{Fault, Outcome},
    index::{self, Builder, Run},
    log::{self, Appender, Dictionary, SegmentHeader, SegmentName, Walk, head::HeadFile},
    write::Writer,
};

pub(crate) const TORN_PREFIX: &str = "torn-";

/// Opens or creates the store. The caller holds its lock.
pub(crate) fn recover(
    disk: Arc<dyn Disk>,
    tuning: Tuning,
    clock: Arc<dyn Clock>,
    seed: u64,
) -> Outcome<Writer> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (found, is_new) = match Found::read(&disk)? {
        Some(found) => (found, false),
        None => (create(&disk, random.u64(..), clock.now())?, true),
    };
    found.log.check_none_is_missing()?;
    let builder = Builder::new(Some(disk.clone()), tuning, random.u64(..));
    let mut loader = Loader::new(&found, &builder);
    let mut walk = loader.load_durable()?;

    let file = disk.open(&found.log.active.name.path(), true)?;
    let (last, end) = end_of_whole_appends(&walk)?;
    let active = &*found.log.active.bytes;
    if let Some(path) = set_aside(&*disk, active.get(end..).unwrap_or_default(), last + 1)? {
        loader.notices.push(torn_notice(&path));
    }
    make_durable(&*file, active, walk.next_offset()?, end)?;
    // The last writer may have died between naming a file and syncing the name.
    disk.sync_folder(log::FOLDER)?;
    disk.sync_folder("")?;
    loader.extend(&mut walk, last)?;

    let notices = std::mem::take(&mut loader.notices);
    let (mut snapshot, tail) = loader.finish()?;
    let head_file = HeadFile::open(&*disk, found.published, snapshot.head)?;
    let appender = Appender::new(disk.clone(), found.log.clone(), file, end)?;
    snapshot.log = appender.log.clone();
    remove_leftovers(&*disk, &snapshot.index.run_paths())?;
    let engine = Arc::new(Engine::new(disk, builder, snapshot));
    notices.into_iter().filter(|_| !is_new).for_each(|notice| engine.notice(notice));
    Writer::new(engine, appender, head_file, tail, clock, random)
}

pub(crate) fn torn_notice(path: &str) -> String {
    format!("an unfinished write was cut from the end of the log, and is kept in {path}")
}

fn create(disk: &Arc<dyn Disk>, store_id: u64, base_time: Timestamp) -> Outcome<Found> {
    let dictionaries = Dictionary::train(&Batch::default());
    let header = SegmentHeader { store_id, previous: Checkpoint::START, base_time, dictionaries };
    let path = SegmentName { number: 1, first_position: 1 }.path();
    disk.create_whole(&path, &header.encode())?;
    Found::read(disk)?.ok_or_else(|| Fault::corrupt(format!("{path} vanished")))
}

/// The position and end offset of the last whole append that follows without a break.
fn end_of_whole_appends(from: &Walk<'_>) -> Outcome<(u64, usize)> {
    let mut whole = (from.position - 1, from.next_offset()?);
    let (mut walk, mut open_mark) = (from.clone(), None);
    while let Ok(record) = walk.next() {
        if *open_mark.get_or_insert(record.header.mark) != record.header.mark {
            break;
        }
        if record.header.flags.has(Flags::ENDS_APPEND) {
            (whole, open_mark) = ((record.header.position, record.end), None);
        }
    }
    Ok(whole)
}

/// Keeps a torn tail in a file of its own, unless it is only zeros.
fn set_aside(disk: &(dyn Disk + 'static), torn: &[u8], position: u64) -> Outcome<Option<String>> {
    let Some(torn) = torn.iter().rposition(|&byte| byte != 0).and_then(|last| torn.get(..=last))
    else {
        return Ok(None);
    };
    let path = format!("{}/{TORN_PREFIX}{position}-{:016x}", log::FOLDER, xxh3_64(torn));
    disk.create_whole(&path, torn)?;
    Ok(Some(path))
}

/// After a failed sync Linux keeps the pages and calls them clean, so what can be read above the
/// published head may not be on disk, and a sync alone would not put it there. It is written again.
fn make_durable(file: &dyn File, bytes: &[u8], published_end: usize, end: usize) -> Outcome<()> {
    let mut offset = published_end;
    for piece in bytes.get(published_end..end).unwrap_or_default().chunks(1 << 20) {
        // The source is a mapping of the very pages being written.
        let copy = piece.to_vec();
        file.write_at(offset, &copy)?;
        offset += piece.len();
    }
    if bytes.len() > end {
        file.truncate(end)?;
    }
    Ok(file.sync()?)
}

/// Removes drafts, and runs that were merged, damaged or from another history.
fn remove_leftovers(disk: &dyn Disk, runs_in_use: &[String]) -> Outcome<()> {
    for folder in [log::FOLDER, index::FOLDER] {
        for name in disk.list(folder)? {
            let path = format!("{folder}/{name}");
            if name.ends_with(DRAFT_SUFFIX)
                || (Run::range_in(&name).is_some() && !runs_in_use.contains(&path))
            {
                disk.remove(&path)?;
            }
        }
    }
    Ok(())
}
