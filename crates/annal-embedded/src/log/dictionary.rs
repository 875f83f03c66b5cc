//! Compression. Each event is compressed alone, against earlier events of its type, because a
//! stream's events lie far apart and reading one must not mean decoding its neighbours.

use std::{cmp::Reverse, collections::BTreeMap};

use annal_core::{Batch, Event};
use lzzzz::lz4;

const MAX_DICTIONARIES: usize = 128;
const MAX_TOTAL_BYTES: usize = 64 << 10;
/// More samples gain a few bytes an event and slow both directions.
const SAMPLES_PER_TYPE: usize = 4;
const DICTIONARY_BYTES: usize = 4 << 10;
const SCRATCH_KEPT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dictionary {
    pub event_type: String,
    pub samples: Vec<u8>,
}

impl Dictionary {
    /// Dictionaries for the commonest types among `samples`, commonest first. There is always one.
    pub fn train(samples: &Batch) -> Vec<Self> {
        let mut by_type = BTreeMap::<&str, Vec<&[u8]>>::new();
        for event in samples.iter() {
            by_type.entry(event.event_type()).or_default().push(event.body());
        }
        let mut by_type: Vec<_> = by_type.into_iter().collect();
        by_type.sort_by_key(|(_, bodies)| Reverse(bodies.len()));
        by_type.truncate(MAX_DICTIONARIES);
        let share_bytes = DICTIONARY_BYTES.min(MAX_TOTAL_BYTES / by_type.len().max(1));
        let build = |(event_type, bodies): (&str, Vec<&[u8]>)| {
            let chosen = bodies.iter().take(SAMPLES_PER_TYPE).copied();
            let samples = chosen.flatten().copied().take(share_bytes).collect();
            Self { event_type: event_type.to_owned(), samples }
        };
        let trained: Vec<_> = by_type.into_iter().map(build).collect();
        if trained.is_empty() { vec![Self::default()] } else { trained }
    }
}

pub(crate) struct Compressor {
    dictionaries: Vec<Dictionary>,
    numbers: foldhash::HashMap<String, u8>,
    /// Loaded on first use, and boxed because LZ4 keeps a pointer to the one attached.
    loaded: Vec<Option<Box<lz4::Compressor<'static>>>>,
    working: Option<Box<lz4::Compressor<'static>>>,
    scratch: Vec<u8>,
}

impl Compressor {
    pub fn new(dictionaries: &[Dictionary]) -> Self {
        let types = dictionaries.iter().map(|dictionary| dictionary.event_type.clone());
        Self {
            dictionaries: dictionaries.to_vec(),
            numbers: types.zip(0..MAX_DICTIONARIES as u8).collect(),
            loaded: dictionaries.iter().map(|_| None).collect(),
            working: lz4::Compressor::new().ok().map(Box::new),
            scratch: Vec::new(),
        }
    }

    /// The dictionary's number and the compressed body, if that is any shorter.
    pub fn compress(&mut self, event: Event<'_>) -> Option<(u8, &[u8])> {
        // A type with no dictionary still shares names and metadata with the commonest.
        let number = self.numbers.get(event.event_type()).copied().unwrap_or(0);
        let loaded = match self.loaded.get_mut(usize::from(number))? {
            Some(loaded) => loaded,
            empty => {
                let samples = self.dictionaries.get(usize::from(number))?.samples.clone();
                empty.insert(Box::new(lz4::Compressor::with_dict(samples).ok()?))
            }
        };
        let working = self.working.as_mut()?;
        // Detaching resets the stream, so that nothing refers to the event before.
        working.attach_dict(None);
        working.attach_dict(Some(loaded));
        self.scratch.clear();
        self.scratch.shrink_to(SCRATCH_KEPT_BYTES);
        working.next_to_vec(event.body(), &mut self.scratch, lz4::ACC_LEVEL_DEFAULT).ok()?;
        (self.scratch.len() < event.body().len()).then_some((number, &self.scratch))
    }
}
