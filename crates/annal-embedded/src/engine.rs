//! What readers, the writer and the indexer share: the latest snapshot of the store.

use std::sync::Arc;

use annal_core::{Checkpoint, Error};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    disk::Disk,
    fault::{Fault, Outcome},
    index::{Builder, Index, Part, Run},
    log::{Log, Walk},
};

const NOTICES_KEPT: usize = 100;

/// The durable log and its index at one moment. A reader takes one and then needs no lock that a
/// writer waits on for long.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub head: Checkpoint,
    pub log: Log,
    pub index: Index,
    /// Why the log cannot be read past `head`, although it goes on. Only readers open such a store.
    pub obstacle: Option<Error>,
    pub closed: bool,
}

pub(crate) struct Engine {
    pub disk: Arc<dyn Disk>,
    pub builder: Builder,
    pub state: watch::Sender<Arc<Snapshot>>,
    notices: Mutex<Vec<String>>,
    healing: Mutex<()>,
}

impl Engine {
    pub fn new(disk: Arc<dyn Disk>, builder: Builder, snapshot: Snapshot) -> Self {
        let state = watch::Sender::new(Arc::new(snapshot));
        Self { disk, builder, state, notices: Mutex::default(), healing: Mutex::default() }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.state.borrow().clone()
    }

    pub fn publish(&self, change: impl FnOnce(&mut Snapshot)) {
        self.state.send_modify(|snapshot| change(Arc::make_mut(snapshot)));
    }

    /// Reports something that was mended or set aside, in the log and to `verify`.
    pub fn notice(&self, notice: String) {
        tracing::warn!("{notice}");
        let mut notices = self.notices.lock();
        if notices.len() < NOTICES_KEPT && !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn notices(&self) -> Vec<String> {
        self.notices.lock().clone()
    }

    /// Runs `work`, and again after rebuilding each damaged run that it meets.
    pub fn healing<T>(&self, mut work: impl FnMut(&Snapshot) -> Outcome<T>) -> Outcome<T> {
        let mut snapshot = self.snapshot();
        for _ in 0..=snapshot.index.parts.len() {
            match work(&snapshot) {
                Err(Fault::Index(position)) => self.heal(&snapshot, position)?,
                outcome => return outcome,
            }
            snapshot = self.snapshot();
        }
        work(&snapshot)
    }

    /// Rebuilds the run that covers `position` in `seen`, unless it has been replaced since.
    pub fn heal(&self, seen: &Snapshot, position: u64) -> Outcome<()> {
        let part = seen.index.parts.get(seen.index.part_of(position));
        let Some(damaged @ Part::Run(run)) = part else { return Err(Fault::Index(position)) };
        let _alone = self.healing.lock();
        if self.snapshot().index.parts.iter().any(|part| part.is(damaged)) {
            let runs = self
                .builder
                .rebuild(&mut Walk::seek(&seen.log, run.first())?, run.last().position)?;
            self.notice(format!("{} is damaged, and was built again from the log", run.path()));
            self.replace(std::slice::from_ref(damaged), &runs);
        }
        Ok(())
    }

    /// Puts `new` in place of the adjacent parts `old` if those are all still there, and removes
    /// the files of whichever side is left over.
    pub fn replace(&self, old: &[Part], new: &[Arc<Run>]) {
        self.publish(|snapshot| {
            let mut parts = snapshot.index.parts.to_vec();
            let is_old = |window: &[Part]| window.iter().zip(old).all(|(part, old)| part.is(old));
            if let Some(start) = parts.windows(old.len()).position(is_old) {
                parts.splice(start..start + old.len(), new.iter().cloned().map(Part::Run));
                snapshot.index.parts = parts.into();
            }
        });
        let Some(disk) = &self.builder.disk else { return };
        let in_use = self.snapshot().index.run_paths();
        for path in old.iter().filter_map(Part::as_run).chain(new).map(|run| run.path()) {
            if !in_use.contains(&path) {
                // The next writer to open the store removes it otherwise.
                _ = disk.remove(&path);
            }
        }
    }
}
