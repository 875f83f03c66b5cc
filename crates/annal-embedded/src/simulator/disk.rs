//! A disk in memory that does the worst that `docs/storage.md` allows a real one.

use std::{collections::BTreeMap, io, sync::Arc};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::disk::{Disk, File, View};

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Clone, Default)]
struct Inode {
    /// What reads see.
    cached: Arc<Vec<u8>>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

/// One atomic change to a folder: each path is given an inode, or removed.
type Relink = Vec<(String, Option<usize>)>;

/// What goes wrong next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    /// Everything stops in the middle of the step after so many.
    pub steps_left: Option<u32>,
    /// One step in so many fails.
    pub failure_odds: Option<u32>,
    /// Files can grow by this much in all.
    pub free_bytes: Option<usize>,
}

#[derive(Clone)]
struct State {
    random: Rng,
    plan: Plan,
    has_stopped: bool,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<Relink>,
}

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

struct SimulatedFile(SimulatedDisk, usize);

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: Rng::with_seed(seed),
            plan: Plan::default(),
            has_stopped: false,
            inodes: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
        })))
    }

    /// A separate disk in the same state.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// Starts again with the page cache as it was, as after the death of a process.
    pub fn restart(&self, plan: Plan) {
        let mut state = self.0.lock();
        (state.plan, state.has_stopped) = (plan, false);
    }

    pub fn has_stopped(&self) -> bool {
        self.0.lock().has_stopped
    }

    /// Loses, tears or keeps each thing that was not synced, whatever their order.
    pub fn cut_power(&self) {
        let state = &mut *self.0.lock();
        let kept_percent = [0, 30, 70, 95][state.random.usize(..4)];
        for relink in std::mem::take(&mut state.unsynced_names) {
            if state.random.u8(..100) < kept_percent {
                apply(&mut state.durable_names, &relink);
            }
        }
        state.names = state.durable_names.clone();
        for &number in state.names.values() {
            let inode = &mut state.inodes[number];
            inode.write_back_some(&mut state.random);
            inode.cached = Arc::new(inode.durable.clone());
        }
    }

    pub fn paths(&self) -> Vec<String> {
        self.0.lock().names.keys().cloned().collect()
    }
}

fn apply(names: &mut BTreeMap<String, usize>, relink: &Relink) {
    for (path, inode) in relink {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => bytes.resize(*size, 0),
            Self::Write(offset, written) => {
                bytes.resize(bytes.len().max(offset + written.len()), 0);
                bytes[*offset..][..written.len()].copy_from_slice(written);
            }
        }
    }
}

impl Inode {
    fn change(&mut self, change: Change) {
        change.apply(Arc::make_mut(&mut self.cached));
        self.unsynced.push(change);
    }

    fn write_back_some(&mut self, random: &mut Rng) {
        let kept_percent = [0, 50, 90, 100][random.usize(..4)];
        for change in std::mem::take(&mut self.unsynced) {
            let Change::Write(mut offset, bytes) = change else {
                if random.bool() {
                    change.apply(&mut self.durable);
                }
                continue;
            };
            // The size can reach the disk before the data, over zeros or whatever was there.
            if random.bool() {
                let is_stale = random.u8(..4) == 0;
                let size = self.durable.len().max(offset + bytes.len());
                self.durable.resize_with(size, || if is_stale { random.u8(..) } else { 0 });
            }
            let mut rest = &bytes[..];
            while let Some(sector) = rest
                .split_off(..rest.len().min(SECTOR_BYTES - offset % SECTOR_BYTES))
                .filter(|sector| !sector.is_empty())
            {
                let cut = random.usize(..=sector.len());
                let kept = match (random.u8(..100) < kept_percent, random.u8(..4)) {
                    (true, _) => 0..sector.len(),
                    (false, 0) => 0..cut,
                    (false, 1) => cut..sector.len(),
                    (false, _) => 0..0,
                };
                if !kept.is_empty() {
                    Change::Write(offset + kept.start, sector[kept].to_vec())
                        .apply(&mut self.durable);
                }
                offset += sector.len();
            }
        }
    }
}

impl State {
    /// Counts a step. After an error the caller does a random part of its work, unless stopped before.
    fn step(&mut self) -> io::Result<io::Result<()>> {
        if self.has_stopped {
            return Err(io::Error::other("stopped"));
        }
        self.has_stopped = self.plan.steps_left == Some(0);
        self.plan.steps_left = self.plan.steps_left.map(|steps| steps.saturating_sub(1));
        let fails = self.plan.failure_odds.is_some_and(|odds| self.random.u32(..odds) == 0);
        Ok(if fails || self.has_stopped {
            Err(io::Error::other("simulated failure"))
        } else {
            Ok(())
        })
    }

    /// A step that happens whole or not at all, even when it reports failure.
    fn atomic_step(&mut self, work: impl FnOnce(&mut Self)) -> io::Result<()> {
        let outcome = self.step()?;
        if outcome.is_ok() || self.random.bool() {
            work(self);
        }
        outcome
    }

    fn inode_of(&self, path: &str) -> io::Result<usize> {
        self.names.get(path).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn relink(&mut self, relink: Relink) {
        apply(&mut self.names, &relink);
        self.unsynced_names.push(relink);
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.0.lock().atomic_step(|state| match state.inode_of(path) {
            Ok(number) => state.inodes[number].change(Change::Resize(0)),
            Err(_) => {
                state.inodes.push(Inode::default());
                state.relink(vec![(path.to_owned(), Some(state.inodes.len() - 1))]);
            }
        })?;
        self.open(path, true)
    }

    fn open(&self, path: &str, _writable: bool) -> io::Result<Box<dyn File>> {
        Ok(Box::new(SimulatedFile(self.clone(), self.0.lock().inode_of(path)?)))
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let state = self.0.lock();
        Ok(state.inodes[state.inode_of(path)?].cached.to_vec())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let paths = self.paths().into_iter().filter(|path| folder_of(path) == folder);
        Ok(paths.map(|path| path[folder.len()..].trim_start_matches('/').to_owned()).collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        let inode = state.inode_of(from)?;
        state.atomic_step(|state| state.relink(vec![(from.into(), None), (to.into(), Some(inode))]))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.inode_of(path)?;
        state.atomic_step(|state| state.relink(vec![(path.into(), None)]))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.0.lock().atomic_step(|state| {
            let here = |relink: &mut Relink| folder_of(&relink[0].0) == folder;
            for relink in state.unsynced_names.extract_if(.., here) {
                apply(&mut state.durable_names, &relink);
            }
        })
    }
}

impl File for SimulatedFile {
    fn size_bytes(&self) -> io::Result<usize> {
        Ok(self.0.0.lock().inodes[self.1].cached.len())
    }

    fn read_at(&self, offset: usize, room: &mut [u8]) -> io::Result<usize> {
        let state = self.0.0.lock();
        io::Read::read(&mut state.inodes[self.1].cached.get(offset..).unwrap_or_default(), room)
    }

    fn write_at(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let state = &mut *self.0.0.lock();
        let mut outcome = state.step()?;
        let mut count =
            if outcome.is_ok() { bytes.len() } else { state.random.usize(..=bytes.len()) };
        let inode = &mut state.inodes[self.1];
        if let Some(free_bytes) = &mut state.plan.free_bytes {
            let growth = (offset + count).saturating_sub(inode.cached.len());
            if growth > *free_bytes {
                count = count.saturating_sub(growth - *free_bytes);
                outcome = Err(io::ErrorKind::StorageFull.into());
            }
            *free_bytes = free_bytes.saturating_sub(growth);
        }
        if count > 0 {
            inode.change(Change::Write(offset, bytes[..count].to_vec()));
        }
        outcome
    }

    fn truncate(&self, size_bytes: usize) -> io::Result<()> {
        self.0.0.lock().atomic_step(|state| state.inodes[self.1].change(Change::Resize(size_bytes)))
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.0.0.lock();
        let outcome = state.step()?;
        let inode = &mut state.inodes[self.1];
        if outcome.is_ok() {
            inode.unsynced.drain(..).for_each(|change| change.apply(&mut inode.durable));
            inode.durable.resize(inode.cached.len(), 0);
        } else if !state.has_stopped {
            // As on Linux: what did not reach the disk stays readable, and no later sync writes it.
            inode.write_back_some(&mut state.random);
        }
        outcome
    }

    fn view(&mut self, size_bytes: usize) -> io::Result<View> {
        Ok(self.0.0.lock().inodes[self.1].cached[..size_bytes].to_vec().into())
    }
}
