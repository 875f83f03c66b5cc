//! Compression. Each event is compressed alone, against earlier events of its type, because a
//! stream's events lie far apart and reading one must not mean decoding its neighbours.

use std::{cmp::Reverse, collections::BTreeMap};

use annal_core::{
    Batch, Event,
    bytes::{Input, put_field},
};
use lzzzz::lz4;

use super::template::Template;

/// A record's coding is a dictionary's number, plus this if it uses the template and not LZ4.
const BY_TEMPLATE: u8 = 128;
/// The coding of a body that is not compressed.
const VERBATIM: u8 = 255;
const MAX_DICTIONARIES: usize = 127;
const MAX_TOTAL_BYTES: usize = 64 << 10;
/// More samples gain LZ4 a few bytes an event and slow both directions.
const SAMPLES_PER_TYPE: usize = 4;
const DICTIONARY_BYTES: usize = 4 << 10;
const SCRATCH_KEPT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dictionary {
    event_type: String,
    /// Whole bodies, for LZ4 to refer to.
    samples: Vec<u8>,
    template: Template,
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
        let trained: Vec<_> =
            by_type.iter().map(|(name, bodies)| Self::of(name, bodies, share_bytes)).collect();
        if trained.is_empty() { vec![Self::default()] } else { trained }
    }

    fn of(event_type: &str, bodies: &[&[u8]], share_bytes: usize) -> Self {
        let (chosen, others) = bodies.split_at_checked(SAMPLES_PER_TYPE).unwrap_or((bodies, &[]));
        let samples = chosen.iter().copied().flatten().copied().take(share_bytes).collect();
        let plain =
            Self { event_type: event_type.to_owned(), samples, template: Template::default() };
        let templated = Self { template: Template::learn(bodies), ..plain.clone() };

        // Lists and free text suit LZ4 far better, and trying it on samples is the way to know.
        let cost_bytes = |dictionary: &Self| {
            let mut compressor = Compressor::new(std::slice::from_ref(dictionary));
            let trials = others.iter().rev().filter(|body| body.len() <= DICTIONARY_BYTES).take(16);
            trials.map(|body| compressor.compress_with(0, body).1.len()).sum::<usize>()
        };
        let mut stored = Vec::new();
        templated.template.put(&mut stored);
        let pays =
            stored.len() <= share_bytes && cost_bytes(&templated) * 10 < cost_bytes(&plain) * 11;
        if pays { templated } else { plain }
    }

    /// Writes a record's body at the start of `room`, and gives its length. The payload is the
    /// first `payload_bytes` of `bytes`.
    #[inline]
    pub fn expand(
        dictionaries: &[Self],
        coding: u8,
        bytes: &[u8],
        payload_bytes: usize,
        room: &mut [u8],
    ) -> Option<usize> {
        let payload = bytes.get(..payload_bytes)?;
        if coding == VERBATIM {
            room.get_mut(..payload.len())?.copy_from_slice(payload);
            return Some(payload.len());
        }
        let dictionary = dictionaries.get(usize::from(coding % BY_TEMPLATE))?;
        if coding >= BY_TEMPLATE {
            return dictionary.template.decode(bytes, room);
        }
        lz4::decompress_with_dict(payload, room, &dictionary.samples).ok()
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        put_field(out, self.event_type.as_bytes());
        put_field(out, &self.samples);
        self.template.put(out);
    }

    pub fn take(input: &mut Input<'_>) -> Option<Self> {
        let (event_type, samples) = (input.text()?.to_owned(), input.field()?.to_vec());
        Some(Self { event_type, samples, template: Template::take(input)? })
    }
}

pub(crate) struct Compressor {
    dictionaries: Vec<Dictionary>,
    numbers: foldhash::HashMap<Vec<u8>, u8>,
    /// Loaded on first use, and boxed because LZ4 keeps a pointer to the one attached.
    loaded: Vec<Option<Box<lz4::Compressor<'static>>>>,
    working: Option<Box<lz4::Compressor<'static>>>,
    scratch: Vec<u8>,
}

impl Compressor {
    pub fn new(dictionaries: &[Dictionary]) -> Self {
        let types =
            dictionaries.iter().map(|dictionary| dictionary.event_type.clone().into_bytes());
        Self {
            dictionaries: dictionaries.to_vec(),
            numbers: types.zip(0..MAX_DICTIONARIES as u8).collect(),
            loaded: dictionaries.iter().map(|_| None).collect(),
            working: lz4::Compressor::new().ok().map(Box::new),
            scratch: Vec::new(),
        }
    }

    /// The coding and the payload for an event's body.
    #[inline]
    pub fn compress<'a>(&'a mut self, event: Event<'a>) -> (u8, &'a [u8]) {
        match self.numbers.get(event.envelope().event_type) {
            Some(&number) => self.compress_with(number, event.body()),
            // A type with no dictionary still shares names and metadata with the commonest.
            None => self.by_lz4(0, event.body()),
        }
    }

    fn compress_with<'a>(&'a mut self, number: u8, body: &'a [u8]) -> (u8, &'a [u8]) {
        let template =
            self.dictionaries.get(usize::from(number)).map(|dictionary| &dictionary.template);
        let fits = template.and_then(|template| template.encode(body, &mut self.scratch)).is_some();
        if fits && self.scratch.len() * 4 <= body.len() * 3 {
            return (BY_TEMPLATE + number, &self.scratch);
        }
        self.by_lz4(number, body)
    }

    fn by_lz4<'a>(&'a mut self, number: u8, body: &'a [u8]) -> (u8, &'a [u8]) {
        match self.run_lz4(number, body) {
            Some(size_bytes) if size_bytes < body.len() => (number, &self.scratch),
            _ => (VERBATIM, body),
        }
    }

    fn run_lz4(&mut self, number: u8, body: &[u8]) -> Option<usize> {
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
        working.next_to_vec(body, &mut self.scratch, lz4::ACC_LEVEL_DEFAULT).ok()
    }
}
