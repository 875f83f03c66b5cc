//! The one index, from term to positions and from position to offset. It is a row of parts that
//! each cover a range of positions: runs on disk for the older ones, tails in memory for the newest.
//! All of it is derived from the log.

mod build;
mod cursor;
mod pages;
mod run;
mod tail;
mod term;

use std::{collections::BTreeMap, sync::Arc};

use annal_core::{TermCount, TermList};
use parking_lot::RwLock;

pub(crate) use self::{
    build::Builder,
    cursor::{Cursor, Direction},
    run::{Run, Scan},
    tail::Tail,
    term::{Kind, Term, each_term, id_name, key_name},
};
use crate::{
    disk::touch,
    fault::{Fault, Outcome},
};

pub(crate) const FOLDER: &str = "index";

#[derive(Clone)]
pub(crate) enum Part {
    Run(Arc<Run>),
    /// The last one goes on growing, past any reader's head.
    Tail(u64, Arc<RwLock<Tail>>),
}

impl Part {
    pub fn first(&self) -> u64 {
        match self {
            Self::Run(run) => run.first(),
            Self::Tail(first, _) => *first,
        }
    }

    pub fn as_run(&self) -> Option<&Arc<Run>> {
        match self {
            Self::Run(run) => Some(run),
            Self::Tail(..) => None,
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Run(this), Self::Run(other)) => Arc::ptr_eq(this, other),
            (Self::Tail(_, this), Self::Tail(_, other)) => Arc::ptr_eq(this, other),
            _ => false,
        }
    }
}

impl From<&Arc<RwLock<Tail>>> for Part {
    fn from(tail: &Arc<RwLock<Tail>>) -> Self {
        Self::Tail(tail.read().first(), tail.clone())
    }
}

/// The parts at one moment, in order and with no gaps. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Index {
    pub parts: Arc<[Part]>,
}

impl Index {
    /// The number of the part that covers `position`.
    pub fn part_of(&self, position: u64) -> usize {
        self.parts.partition_point(|part| part.first() <= position).saturating_sub(1)
    }

    pub fn run_paths(&self) -> Vec<String> {
        self.parts.iter().filter_map(Part::as_run).map(|run| run.path()).collect()
    }

    /// Replaces `out` with the offsets of durable events.
    pub fn offsets(&self, mut positions: &[u64], out: &mut Vec<u32>) -> Outcome<()> {
        out.clear();
        while let Some(&next) = positions.first() {
            let number = self.part_of(next);
            let Some(part) = self.parts.get(number) else { return Err(Fault::Index(next)) };
            let covered = part.first()..self.parts.get(number + 1).map_or(u64::MAX, Part::first);
            let count = positions.iter().take_while(|position| covered.contains(position)).count();
            let here = positions.split_off(..count.max(1)).unwrap_or_default();
            match part {
                Part::Run(run) => run.offsets(here, out)?,
                Part::Tail(first, tail) => {
                    let tail = tail.read();
                    for position in here {
                        let offset = tail.offsets.get(position.wrapping_sub(*first) as usize);
                        out.push(*offset.ok_or(Fault::Index(*first))?);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn offset(&self, position: u64) -> Outcome<usize> {
        let mut offsets = Vec::with_capacity(1);
        self.offsets(&[position], &mut offsets)?;
        Ok(offsets.pop().unwrap_or_default() as usize)
    }

    /// Has the processor fetch every run's filter line for `term` at once, not one after another.
    pub fn prefetch_filters(&self, term: &Term) {
        let runs = self.parts.iter().filter_map(Part::as_run);
        touch(runs.map(|run| run.filter_place(term)), 1);
    }

    /// A stream's version, counting events that are not durable yet.
    pub fn version(&self, stream: &str) -> Outcome<u64> {
        let term = Term::new(Kind::Stream, stream);
        self.prefetch_filters(&term);
        for part in self.parts.iter().rev() {
            let version = match part {
                Part::Run(run) => run.totals(&term)?.map(|(_, version)| version),
                Part::Tail(_, tail) => tail.read().version(stream.as_bytes()),
            };
            if let Some(version) = version {
                return Ok(version);
            }
        }
        Ok(0)
    }

    /// The position of the term's `nth` event, from 1.
    pub fn nth(&self, term: &Term, mut nth: u64) -> Outcome<Option<u64>> {
        for part in self.parts.iter() {
            nth -= match part {
                Part::Run(run) => match run.totals(term)?.map_or(0, |(count, _)| count) {
                    count if count >= nth => return run.nth(term, nth).map(Some),
                    count => count,
                },
                Part::Tail(_, tail) => {
                    let tail = tail.read();
                    let Some(listing) = tail.listing(term) else { continue };
                    if let Some(position) = listing.positions().nth(nth as usize - 1) {
                        return Ok(Some(position));
                    }
                    listing.count_through(u64::MAX) as u64
                }
            };
        }
        Ok(None)
    }

    /// Names with their counts, up to position `last`.
    pub fn terms(&self, list: &TermList, last: u64) -> Outcome<Vec<TermCount>> {
        let prefix = Term::new(list.kind.into(), &list.prefix);
        // A name followed by a zero byte is the first thing that sorts after it.
        let after =
            list.after.as_ref().map(|after| Term::new(list.kind.into(), format!("{after}\0")));
        let start =
            after.as_ref().map_or(prefix.bytes(), |after| after.bytes().max(prefix.bytes()));

        let mut counts = BTreeMap::<Vec<u8>, u64>::new();
        // Says whether the term is still among the first `limit`.
        let mut count = |term: &[u8], events: u64| {
            if counts.len() >= list.limit
                && counts.last_key_value().is_none_or(|(last, _)| **last < *term)
            {
                return false;
            }
            let total = counts.entry(term.to_vec()).or_default();
            *total = total.saturating_add(events);
            if counts.len() > list.limit {
                counts.pop_last();
            }
            true
        };
        for part in self.parts.iter() {
            match part {
                Part::Run(run) => {
                    let mut scan = Scan::from_end_of(run, start)?;
                    while scan.term().is_some_and(|term| term.starts_with(prefix.bytes())) {
                        scan.skip_to_last_chunk()?;
                        let (term, (events, _)) =
                            scan.term().zip(scan.totals()).ok_or(Fault::Index(run.first()))?;
                        if !count(term, events) {
                            break;
                        }
                        scan.advance()?;
                    }
                }
                Part::Tail(_, tail) => {
                    for listing in tail.read().listings() {
                        let wanted =
                            listing.term.starts_with(prefix.bytes()) && listing.term >= start;
                        if wanted && listing.count_through(last) > 0 {
                            count(listing.term, listing.count_through(last) as u64);
                        }
                    }
                }
            }
        }
        let named = |(term, count): (Vec<u8>, u64)| TermCount {
            name: String::from_utf8_lossy(term.get(1..).unwrap_or_default()).into(),
            count,
        };
        Ok(counts.into_iter().map(named).collect())
    }
}
