//! Putting a store's files together, as far as they are known to be durable. Writers and readers
//! both start here.

use std::{cmp::Reverse, io, sync::Arc};

use annal_core::Checkpoint;
use parking_lot::RwLock;

use crate::{
    disk::Disk,
    engine::Snapshot,
    fault::{Fault, Outcome},
    index::{self, Builder, Index, Part, Run, Tail},
    log::{
        Log, Walk,
        head::{self, Published},
    },
};

/// The files as they were found.
pub(crate) struct Found {
    pub log: Log,
    pub published: Published,
    runs: Vec<(String, Option<Arc<Run>>)>,
}

impl Found {
    /// `None` if there is no store. A writer may be at work, so each thing is read after whatever
    /// refers to it: the runs, then the head, then the log.
    pub fn read(disk: &Arc<dyn Disk>) -> Outcome<Option<Self>> {
        let runs = read_runs(&**disk)?;
        let published = Published::read(&**disk)?;
        match Log::open(disk)? {
            Some(log) => Ok(Some(Self { log, published, runs })),
            None if published.file_exists || !runs.is_empty() => Err(Fault::corrupt(format!(
                "the log is missing, with its {} events",
                published.head().position
            ))),
            None => Ok(None),
        }
    }
}

/// In the order to try them: by first position, the widest first.
fn read_runs(disk: &(dyn Disk + 'static)) -> Outcome<Vec<(String, Option<Arc<Run>>)>> {
    let mut runs = Vec::new();
    // A merge may remove a run between the listing and the opening. If that keeps happening, or a
    // listing misses one, its range is read from the log.
    for _ in 0..4 {
        let names = disk.list(index::FOLDER)?;
        let mut ranges: Vec<_> = names.iter().filter_map(|name| Run::range_in(name)).collect();
        ranges.sort_by_key(|&(first, last)| (first, Reverse(last)));
        runs.clear();
        for path in ranges.iter().map(|&(first, last)| Run::path_for(first, last)) {
            match disk.view(&path) {
                Ok(bytes) => runs.push((
                    path.clone(),
                    Run::parse(bytes).filter(|run| run.path() == path).map(Arc::new),
                )),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        if runs.len() == ranges.len() {
            break;
        }
    }
    Ok(runs)
}

/// An index under construction.
pub(crate) struct Loader<'a> {
    found: &'a Found,
    builder: &'a Builder,
    runs: Vec<Arc<Run>>,
    tail: Tail,
    pub notices: Vec<String>,
}

impl<'a> Loader<'a> {
    pub fn new(found: &'a Found, builder: &'a Builder) -> Self {
        Self { found, builder, runs: Vec::new(), tail: Tail::new(1), notices: Vec::new() }
    }

    /// Indexes all that must be there, and gives a walk that stands just after it.
    pub fn load_durable(&mut self) -> Outcome<Walk<'a>> {
        let Found { log, published, runs } = self.found;
        if !published.is_whole {
            self.notices.push(format!(
                "{} is missing or damaged, and was made again from the log",
                head::PATH
            ));
        }
        let mut after_runs: Option<Walk<'a>> = None;
        for (path, run) in runs {
            let next = self.tail.first();
            if run.as_ref().is_some_and(|run| run.first() < next) {
                continue;
            }
            let Some((run, after_run)) =
                run.as_ref().and_then(|run| Some((run, walk_after(log, run)?)))
            else {
                self.notices.push(format!(
                    "{path} is damaged or does not fit the log, and was built again"
                ));
                continue;
            };
            if run.first() > next {
                let mut walk = after_runs.map_or_else(|| Walk::seek(log, 1), Ok)?;
                self.runs.extend(self.builder.rebuild(&mut walk, run.first() - 1)?);
                self.notice_unindexed(next, run.first() - 1);
            }
            self.runs.push(run.clone());
            self.tail = Tail::new(after_run.position);
            after_runs = Some(after_run);
        }
        let mut walk = after_runs.map_or_else(|| Walk::seek(log, 1), Ok)?;
        let (indexed, sealed) = (walk.position - 1, log.active.header.previous.position);
        self.extend(&mut walk, published.head().position.max(sealed))?;
        if self.tail.first() > indexed + 1 {
            self.notice_unindexed(indexed + 1, self.tail.first() - 1);
        }
        self.check_history(published.head())?;
        Ok(walk)
    }

    pub fn extend(&mut self, walk: &mut Walk<'_>, last: u64) -> Outcome<()> {
        self.builder.replay(walk, last, &mut self.tail, &mut self.runs)
    }

    /// What has been indexed, and the tail that it ends with.
    pub fn finish(self) -> Outcome<(Snapshot, Arc<RwLock<Tail>>)> {
        let head = self.checkpoint_at(self.tail.first() + self.tail.offsets.len() as u64 - 1)?;
        let tail = Arc::new(RwLock::new(self.tail));
        let parts = self.runs.into_iter().map(Part::Run).chain([Part::from(&tail)]).collect();
        let (log, index) = (self.found.log.clone(), Index { parts });
        Ok((Snapshot { head, log, index, obstacle: None, closed: false }, tail))
    }

    fn notice_unindexed(&mut self, first: u64, last: u64) {
        self.notices.push(format!(
            "the index lacked positions {first} to {last}, which were read from the log"
        ));
    }

    fn check_history(&self, published: Checkpoint) -> Outcome<()> {
        if self.checkpoint_at(published.position)? == published {
            return Ok(());
        }
        let position = published.position;
        Err(Fault::corrupt(format!(
            "the event at position {position} is not the one that was stored there"
        )))
    }

    fn checkpoint_at(&self, position: u64) -> Outcome<Checkpoint> {
        let log = &self.found.log;
        let in_tail = position
            .checked_sub(self.tail.first())
            .and_then(|index| self.tail.offsets.get(index as usize));
        let mark = match (in_tail, self.runs.last()) {
            _ if position == 0 => return Ok(Checkpoint::START),
            (Some(&offset), _) => log.record(offset as usize, position)?.header.mark,
            (None, Some(run)) if run.last().position == position => run.last().mark,
            // Only after a power cut does the published head lie inside a run.
            (None, _) => Walk::seek(log, position)?.next()?.header.mark,
        };
        Ok(Checkpoint { position, mark })
    }
}

/// A walk that stands after the run's last event, if the log holds that very event.
fn walk_after<'a>(log: &'a Log, run: &Run) -> Option<Walk<'a>> {
    let mut offsets = Vec::new();
    run.offsets(&[run.last().position], &mut offsets).ok()?;
    let mut walk = Walk::at(log, run.last().position, offsets.pop()? as usize).ok()?;
    (walk.next().ok()?.header.mark == run.last().mark).then_some(walk)
}
