//! Finding which events a backup lacks or has damaged, and writing them.

use std::{fs, mem, path::Path};

use annal_core::{Checkpoint, Error, Result};

use super::{
    frames::{damaged, failed},
    run::other_history,
    segment::{Packed, SEGMENT_BYTES, Segment, SegmentWriter},
    tables::Finished,
};
use crate::{
    Store,
    transfer::{
        blocking,
        conveyor::{Conveyor, Progress},
        source::Source,
    },
};

/// How much of the older files a run reads again, so that its time follows what is new.
const RECHECKED_BYTES: u64 = 64 << 20;
/// What opening a file counts as.
const LEAST_FILE_BYTES: u64 = 64 << 10;

/// Events that the backup must be given.
pub(super) struct Missing {
    pub after: Checkpoint,
    pub end: Checkpoint,
    /// A damaged file is replaced by one file of the same name, however large.
    file_bytes: usize,
}

/// Finds what is missing or, among the files whose turn it is, damaged. Also says what was wrong,
/// and where the next run's checking begins.
pub(super) fn survey(
    log: &Path,
    segments: &[Segment],
    earlier: Option<Finished>,
    head: Checkpoint,
) -> Result<(Vec<Missing>, Vec<String>, u64)> {
    let (mut missing, mut notices) = (Vec::new(), Vec::new());
    let (old_head, checked_through) =
        earlier.map_or((0, 0), |it| (it.head.position, it.checked_through));
    let lost = |after: u64, last: u64| format!("positions {} to {last} were missing", after + 1);
    let (mut after, mut budget_bytes, mut next_check) = (Checkpoint::START, RECHECKED_BYTES, 0);
    for segment in segments {
        let path = segment.path(log);
        if segment.first <= after.position {
            return Err(damaged(&path, "overlaps the file before it"));
        }
        if segment.first > after.position + 1 {
            let end = segment.after(log)?;
            notices.push(lost(after.position, end.position));
            missing.push(Missing {
                after: mem::replace(&mut after, end),
                end,
                file_bytes: SEGMENT_BYTES,
            });
        }
        if segment.first > checked_through && budget_bytes == 0 && next_check == 0 {
            next_check = after.position;
        } else if segment.first > checked_through && budget_bytes > 0 {
            let size_bytes = fs::metadata(&path).map_err(failed("read", &path))?.len();
            budget_bytes = budget_bytes.saturating_sub(size_bytes.max(LEAST_FILE_BYTES));
            match segment.check(&path, after) {
                Err(Error::Corrupt { message }) => {
                    notices.push(message);
                    missing.push(Missing { after, end: segment.last, file_bytes: usize::MAX });
                }
                checked => checked?,
            }
        }
        after = segment.last;
    }
    notices.extend((after.position < old_head).then(|| lost(after.position, old_head)));
    missing.push(Missing { after, end: head, file_bytes: SEGMENT_BYTES });
    Ok((missing, notices, next_check))
}

pub(super) async fn write_events(
    store: &Store,
    log: &Path,
    missing: Missing,
    progress: Progress,
) -> Result<()> {
    let Missing { mut after, end, file_bytes } = missing;
    for checkpoint in [after, end] {
        if !store.holds(checkpoint).await? {
            return Err(other_history("backup", log, checkpoint));
        }
    }
    let mut conveyor = Conveyor::start(store.events(after, end), Packed::new, progress);
    // A full file is read back and synced while the next is written.
    let mut full: Option<SegmentWriter> = None;
    while after != end {
        let finishing = full.take();
        let finishing = blocking(move || finishing.map_or(Ok(()), SegmentWriter::finish));
        let writing = async {
            let mut writer = SegmentWriter::new(log, after)?;
            while writer.size_bytes < file_bytes && writer.last != end {
                let batch = conveyor.next().await?;
                let batch = batch.ok_or_else(|| other_history("backup", log, end))?;
                writer = blocking(move || writer.put(&batch).map(|()| writer)).await?;
            }
            Ok::<_, Error>(writer)
        };
        let (finished, written) = tokio::join!(finishing, writing);
        let writer = finished.and(written)?;
        (after, full) = (writer.last, Some(writer));
    }
    blocking(move || full.map_or(Ok(()), SegmentWriter::finish)).await?;
    conveyor.next().await.map(drop)
}
