//! Making runs: from a tail, from other runs, and from the log.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use annal_core::{Batch, Checkpoint};

use super::{FOLDER, Run, Scan, Tail, run::RunWriter};
use crate::{
    Tuning,
    disk::{DRAFT_SUFFIX, Disk},
    fault::{Fault, Outcome},
    log::Walk,
};

/// A merge offers to pause after this many chunks, which is every few milliseconds.
const CHUNKS_BETWEEN_PAUSES: usize = 8192;
/// Offsets are written in pieces of so many, and a merge offers to pause after each.
const PIECE_OFFSETS: usize = 8192;

pub(crate) struct Builder {
    /// A process that only reads has none, and keeps what runs it must make in memory.
    pub disk: Option<Arc<dyn Disk>>,
    pub tuning: Tuning,
    drafts: AtomicU64,
}

impl Builder {
    pub fn new(disk: Option<Arc<dyn Disk>>, tuning: Tuning, seed: u64) -> Self {
        Self { disk, tuning, drafts: AtomicU64::new(seed) }
    }

    pub fn is_full(&self, tail: &Tail) -> bool {
        tail.offsets.len() >= self.tuning.tail_events
            || tail.body_bytes >= self.tuning.tail_body_bytes
            || tail.memory_bytes() >= self.tuning.tail_bytes
    }

    /// Whether the tail is quicker to read again from the log than to keep as a file.
    pub fn is_short(&self, tail: &Tail) -> bool {
        tail.offsets.len() <= self.tuning.tail_events / 32
            && tail.body_bytes <= self.tuning.tail_body_bytes / 32
    }

    /// The run for a tail that ends at `last`.
    pub fn flush(&self, tail: &Tail, last: Checkpoint) -> Outcome<Run> {
        let listings = tail.sorted_listings();
        self.write(tail.first(), last, listings.len(), |mut writer| {
            for listing in listings {
                listing.positions().try_for_each(|position| writer.add(listing.term, position))?;
                writer.end_term(listing.term, listing.version)?;
            }
            let mut pieces = tail.offsets.chunks(PIECE_OFFSETS);
            writer.finish(|next| {
                pieces.next().unwrap_or_default().clone_into(next);
                Ok(())
            })
        })
    }

    /// One run in place of adjacent ones. An error from `pause` abandons it.
    pub fn merge(&self, runs: &[Arc<Run>], pause: &mut dyn FnMut() -> Outcome<()>) -> Outcome<Run> {
        let first = runs.first().map_or(0, |run| run.first());
        let last = runs.last().map(|run| run.last()).unwrap_or_default();
        let most_terms = runs.iter().map(|run| run.terms() as usize).sum();
        self.write(first, last, most_terms, |mut writer| {
            let mut scans = runs.iter().map(|run| Scan::all(run)).collect::<Outcome<Vec<_>>>()?;
            let (mut term, mut positions, mut chunks) = (Vec::new(), Vec::new(), 0);
            while let Some(lowest) = scans.iter().filter_map(Scan::term).min() {
                lowest.clone_into(&mut term);
                let mut version = 0;
                for scan in &mut scans {
                    while scan.term() == Some(&term) {
                        scan.positions(&mut positions)?;
                        positions.iter().try_for_each(|&position| writer.add(&term, position))?;
                        version = scan.totals().map_or(version, |(_, version)| version);
                        scan.advance()?;
                        chunks += 1;
                        if chunks % CHUNKS_BETWEEN_PAUSES == 0 {
                            pause()?;
                        }
                    }
                }
                writer.end_term(&term, version)?;
            }
            let mut pieces = runs.iter().flat_map(|run| {
                let starts = (run.first()..=run.last().position).step_by(PIECE_OFFSETS);
                starts.map(move |start| (run, (start..=run.last().position).take(PIECE_OFFSETS)))
            });
            writer.finish(|next| {
                next.clear();
                pause()?;
                pieces.next().map_or(Ok(()), |(run, positions)| {
                    run.offsets(&positions.collect::<Vec<_>>(), next)
                })
            })
        })
    }

    /// Indexes the log from where `walk` stands through `last`. Each time `tail` fills it becomes
    /// one of `runs`.
    pub fn replay(
        &self,
        walk: &mut Walk<'_>,
        last: u64,
        tail: &mut Tail,
        runs: &mut Vec<Arc<Run>>,
    ) -> Outcome<()> {
        let mut batch = Batch::default();
        while walk.position <= last {
            let event = tail.add_next(walk, &mut batch)?;
            if self.is_full(tail) {
                runs.push(Arc::new(self.flush(tail, event)?));
                *tail = tail.successor(walk.position);
            }
        }
        Ok(())
    }

    /// Runs for the log from where `walk` stands through `last`.
    pub fn rebuild(&self, walk: &mut Walk<'_>, last: u64) -> Outcome<Vec<Arc<Run>>> {
        let (mut tail, mut runs) = (Tail::new(walk.position), Vec::new());
        self.replay(walk, last - 1, &mut tail, &mut runs)?;
        let last = tail.add_next(walk, &mut Batch::default())?;
        runs.push(Arc::new(self.flush(&tail, last)?));
        Ok(runs)
    }

    fn write(
        &self,
        first: u64,
        last: Checkpoint,
        most_terms: usize,
        fill: impl FnOnce(RunWriter) -> Outcome<Run>,
    ) -> Outcome<Run> {
        let writer =
            |file| RunWriter::new(file, first, last, most_terms, self.tuning.chunk_positions);
        let Some(disk) = &self.disk else { return fill(writer(None)) };
        let draft =
            format!("{FOLDER}/{}{DRAFT_SUFFIX}", self.drafts.fetch_add(1, Ordering::Relaxed));
        let written = fill(writer(Some(disk.create(&draft)?))).and_then(|run| {
            disk.rename(&draft, &run.path())?;
            Ok(run)
        });
        if written.is_err() {
            // The next writer to open the store removes it otherwise.
            _ = disk.remove(&draft);
        }
        written
    }
}

impl Tail {
    /// Indexes the walk's next event, using `batch` for room.
    pub fn add_next(&mut self, walk: &mut Walk<'_>, batch: &mut Batch) -> Outcome<Checkpoint> {
        batch.truncate(0);
        walk.next_into(batch)?;
        let event = batch.last().ok_or(Fault::Index(walk.position))?;
        self.add(event);
        self.offsets.push(walk.start as u32);
        Ok(event.checkpoint())
    }
}
