//! The index of the newest events, in memory. The log is its journal.

use std::hash::BuildHasher;

use annal_core::Event;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{
    Direction, Kind, Term, each_term,
    pages::{PagedVec, Pages},
};

/// What a term costs beyond its bytes: its slot, and room in the table.
const SLOT_BYTES: usize = size_of::<Slot>() + 16;
const CHUNK_POSITIONS: usize = 256;

struct Slot {
    term_start: u32,
    term_end: u32,
    /// For a stream, its version. It may be known before the stream has an event here.
    version: u64,
    /// Counted from the tail's first position.
    positions: SmallVec<u32, 4>,
}

pub(crate) struct Tail {
    first: u64,
    /// Where each durable event starts in its segment.
    pub offsets: PagedVec<u32>,
    /// The events' size, which opening has to unpack while they have no run.
    pub body_bytes: usize,
    table: HashTable<u32, Pages>,
    slots: PagedVec<Slot>,
    terms: PagedVec<u8>,
    postings: usize,
    hasher: foldhash::fast::RandomState,
}

/// A term that has events in a tail.
pub(crate) struct Listing<'a> {
    pub term: &'a [u8],
    pub version: u64,
    first: u64,
    positions: &'a [u32],
}

impl Listing<'_> {
    pub fn positions(&self) -> impl Iterator<Item = u64> {
        self.positions.iter().map(|&relative| self.first + u64::from(relative))
    }

    /// How many of its positions are at most `last`.
    pub fn count_through(&self, last: u64) -> usize {
        self.positions.partition_point(|&relative| self.first + u64::from(relative) <= last)
    }
}

impl Tail {
    pub fn new(first: u64) -> Self {
        Self {
            first,
            offsets: PagedVec::new_in(Pages),
            body_bytes: 0,
            table: HashTable::new_in(Pages),
            slots: PagedVec::new_in(Pages),
            terms: PagedVec::new_in(Pages),
            postings: 0,
            hasher: foldhash::fast::RandomState::default(),
        }
    }

    /// The tail that starts at `first`, with room for as much as this one holds, so that no append
    /// waits for its tables to grow.
    pub fn successor(&self, first: u64) -> Self {
        // Pages that are never written take no memory.
        let roomy = |length: usize| length + length / 4;
        Self {
            offsets: PagedVec::with_capacity_in(roomy(self.offsets.len()), Pages),
            table: HashTable::with_capacity_in(self.table.len(), Pages),
            slots: PagedVec::with_capacity_in(roomy(self.slots.len()), Pages),
            terms: PagedVec::with_capacity_in(roomy(self.terms.len()), Pages),
            ..Self::new(first)
        }
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn memory_bytes(&self) -> usize {
        self.terms.len() + self.slots.len() * SLOT_BYTES + (self.postings + self.offsets.len()) * 4
    }

    /// Indexes the next event. Its offset follows once it is durable.
    pub fn add(&mut self, event: Event<'_>) {
        let relative = (event.position() - self.first) as u32;
        self.body_bytes += event.body().len();
        each_term(event, |kind, name| {
            self.postings += 1;
            let Some(slot) = self.slot_mut(kind, name) else { return };
            if slot.positions.last() != Some(&relative) {
                slot.positions.push(relative);
            }
            if kind == Kind::Stream {
                slot.version = event.version();
            }
        });
    }

    pub fn version(&self, stream: &[u8]) -> Option<u64> {
        let index = self.find(self.hash(Kind::Stream as u8, stream), Kind::Stream as u8, stream)?;
        self.slots.get(index).map(|slot| slot.version)
    }

    /// Notes a stream's version, so that older parts of the index are asked for it only once.
    pub fn remember_version(&mut self, stream: &[u8], version: u64) {
        if let Some(slot) = self.slot_mut(Kind::Stream, stream) {
            slot.version = version;
        }
    }

    pub fn listing(&self, term: &Term) -> Option<Listing<'_>> {
        let (kind, name) = term.split();
        let index = self.find(self.hash(kind, name), kind, name)?;
        self.slots.get(index).map(|slot| self.list(slot))
    }

    /// Every term with events here, in no order.
    pub fn listings(&self) -> impl Iterator<Item = Listing<'_>> {
        self.slots.iter().filter(|slot| !slot.positions.is_empty()).map(|slot| self.list(slot))
    }

    /// The same, in the order of their bytes.
    pub fn sorted_listings(&self) -> impl ExactSizeIterator<Item = Listing<'_>> {
        // Sorting by a term's first bytes as a number spares most comparisons a cache miss.
        let leading = |term: &[u8]| {
            let mut bytes = [0; 16];
            bytes.iter_mut().zip(term).for_each(|(room, byte)| *room = *byte);
            u128::from_be_bytes(bytes)
        };
        let term = |slot| term_of(&self.terms, slot);
        let mut slots = PagedVec::with_capacity_in(self.slots.len(), Pages);
        let listed = self.slots.iter().filter(|slot| !slot.positions.is_empty());
        slots.extend(listed.map(|slot| (leading(term(slot)), slot)));
        slots.sort_unstable_by(|left, right| {
            left.0.cmp(&right.0).then_with(|| term(left.1).cmp(term(right.1)))
        });
        slots.into_iter().map(|(_, slot)| self.list(slot))
    }

    /// Adds some of the term's positions to `out`, from `from` on in `direction`.
    pub fn fill(&self, term: &Term, from: u64, direction: Direction, out: &mut Vec<u64>) {
        let Some(listing) = self.listing(term) else { return };
        let absolute = |&relative: &u32| self.first + u64::from(relative);
        match direction {
            Direction::Forwards => {
                let later =
                    listing.positions.iter().skip(listing.count_through(from.saturating_sub(1)));
                out.extend(later.take(CHUNK_POSITIONS).map(absolute));
            }
            Direction::Backwards => {
                let earlier = listing.positions.iter().take(listing.count_through(from));
                out.extend(earlier.rev().take(CHUNK_POSITIONS).map(absolute));
            }
        }
    }

    fn list<'a>(&'a self, slot: &'a Slot) -> Listing<'a> {
        Listing {
            term: term_of(&self.terms, slot),
            version: slot.version,
            first: self.first,
            positions: &slot.positions,
        }
    }

    #[inline]
    fn hash(&self, kind: u8, name: &[u8]) -> u64 {
        self.hasher.hash_one((kind, name))
    }

    #[inline]
    fn find(&self, hash: u64, kind: u8, name: &[u8]) -> Option<usize> {
        let is_it = |slot: &Slot| term_of(&self.terms, slot).split_first() == Some((&kind, name));
        let found =
            self.table.find(hash, |&index| self.slots.get(index as usize).is_some_and(is_it));
        found.map(|&index| index as usize)
    }

    #[inline]
    fn slot_mut(&mut self, kind: Kind, name: &[u8]) -> Option<&mut Slot> {
        let hash = self.hash(kind as u8, name);
        let index =
            self.find(hash, kind as u8, name).unwrap_or_else(|| self.insert(hash, kind, name));
        self.slots.get_mut(index)
    }

    fn insert(&mut self, hash: u64, kind: Kind, name: &[u8]) -> usize {
        let (index, term_start) = (self.slots.len(), self.terms.len() as u32);
        self.terms.push(kind as u8);
        self.terms.extend_from_slice(name);
        let term_end = self.terms.len() as u32;
        self.slots.push(Slot { term_start, term_end, version: 0, positions: SmallVec::new() });
        let rehash = |&index: &u32| {
            let term = self.slots.get(index as usize).map(|slot| term_of(&self.terms, slot));
            term.and_then(<[u8]>::split_first)
                .map_or(0, |(kind, name)| self.hasher.hash_one((*kind, name)))
        };
        self.table.insert_unique(hash, index as u32, rehash);
        index
    }
}

#[inline]
fn term_of<'a>(terms: &'a [u8], slot: &Slot) -> &'a [u8] {
    terms.get(slot.term_start as usize..slot.term_end as usize).unwrap_or_default()
}
