//! Events of one type are mostly one text with different values in the gaps. A template keeps that
//! text, so that a record holds only the values. It is about three times as fast as LZ4 in both
//! directions, and smaller; a body that does not fit goes to LZ4.

use std::collections::BTreeMap;

use annal_core::bytes::{Input, put_field, put_varint, shared_length};

/// A code up to this is the length of a value that the record spells out.
const LONGEST_VALUE: usize = 127;
/// Codes from here on name one of the gap's common values.
const FIRST_COMMON: u8 = 128;
/// Only the start of the text is there. Its length and the real code are spelled out.
const PART_OF_TEXT: u8 = 255;
const COMMON_VALUES: usize = 16;
/// A text is found by its first bytes, and shorter ones save nothing.
const ANCHOR_BYTES: usize = 4;
const LONGEST_TEXT: usize = 255;
const LONGEST_BODY: usize = 4 << 10;
/// The texts are what this many samples share. More cost time and add little.
const ALIGNED_SAMPLES: usize = 12;

/// Short pieces are copied at a fixed width, which is one instruction, and the excess is
/// overwritten by what follows.
const VALUE_WIDTH: usize = 16;
const PIECE_WIDTH: usize = 2 * VALUE_WIDTH;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Template {
    steps: Vec<Step>,
}

/// A text, and the gap after it.
#[derive(Clone, Debug, PartialEq)]
struct Step {
    text: Vec<u8>,
    common: Vec<Value>,
    /// The text again, alone and with each common value, for decoding.
    alone: Piece,
    joined: Vec<Piece>,
}

/// Holds only the start of anything longer than its width.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Piece {
    padded: [u8; PIECE_WIDTH],
    length: usize,
}

impl Piece {
    fn new(bytes: &[u8]) -> Self {
        Self { padded: padded(bytes), length: bytes.len() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Value {
    padded: [u8; VALUE_WIDTH],
    length: u8,
}

impl Value {
    #[inline]
    fn is(&self, bytes: &[u8]) -> bool {
        // The first two tests settle nearly every case without a call.
        usize::from(self.length) == bytes.len()
            && self.padded.first() == bytes.first()
            && self.padded.starts_with(bytes)
    }

    fn bytes(&self) -> &[u8] {
        self.padded.get(..self.length.into()).unwrap_or_default()
    }

    #[inline]
    fn new(bytes: &[u8]) -> Option<Self> {
        (bytes.len() <= VALUE_WIDTH)
            .then(|| Self { padded: padded(bytes), length: bytes.len() as u8 })
    }
}

#[inline]
fn padded<const WIDTH: usize>(bytes: &[u8]) -> [u8; WIDTH] {
    let mut padded = [0; WIDTH];
    let count = bytes.len().min(WIDTH);
    if let Some((room, bytes)) = padded.get_mut(..count).zip(bytes.get(..count)) {
        room.copy_from_slice(bytes);
    }
    padded
}

/// Copies the first half of `piece`, and the second if `length` reaches it. Writes limit a decoder.
#[inline(always)]
fn put_short(room: &mut [u8], piece: &[u8; PIECE_WIDTH], length: usize) -> Option<()> {
    let room = room.first_chunk_mut::<PIECE_WIDTH>()?;
    *room.first_chunk_mut::<VALUE_WIDTH>()? = *piece.first_chunk()?;
    if length > VALUE_WIDTH {
        *room.last_chunk_mut::<VALUE_WIDTH>()? = *piece.last_chunk()?;
    }
    Some(())
}

impl Step {
    fn new(text: &[u8]) -> Self {
        Self {
            text: text.to_vec(),
            common: Vec::new(),
            alone: Piece::new(text),
            joined: Vec::new(),
        }
    }

    fn add_common(&mut self, value: Value) {
        self.joined.push(Piece::new(&[&self.text, value.bytes()].concat()));
        self.common.push(value);
    }

    /// Decodes any code, and gives how many bytes it wrote and how many of `spelled` it used.
    #[inline(never)]
    fn decode(&self, code: u8, spelled: &[u8], room: &mut [u8]) -> Option<(usize, usize)> {
        let mut input = Input(spelled);
        let [present, code] = match code {
            PART_OF_TEXT => input.array()?,
            _ => [self.text.len() as u8, code],
        };
        let text = self.text.get(..present.into())?;
        let value = match code.checked_sub(FIRST_COMMON) {
            Some(number) => self.common.get(usize::from(number))?.bytes(),
            None => input.take(code.into())?,
        };
        let (for_text, rest) = room.split_at_mut_checked(text.len())?;
        for_text.copy_from_slice(text);
        rest.get_mut(..value.len())?.copy_from_slice(value);
        Some((text.len() + value.len(), spelled.len() - input.0.len()))
    }
}

impl Template {
    /// What `samples` have in common, in order.
    pub fn learn(samples: &[&[u8]]) -> Self {
        let mut rests: Vec<_> = samples.iter().copied().take(ALIGNED_SAMPLES).collect();
        let Some(mut model) = rests.pop().filter(|model| model.len() <= LONGEST_BODY) else {
            return Self::default();
        };
        let mut template = Self::default();
        while !model.is_empty() {
            let is_first = template.steps.is_empty();
            let start_in = |rest: &[u8]| if is_first { Some(0) } else { find_anchor(rest, model) };
            let shared = |rest: &&[u8]| Some(shared_length(rest.get(start_in(rest)?..)?, model));
            let length = rests.iter().try_fold(model.len().min(LONGEST_TEXT), |length, rest| {
                Some(length.min(shared(rest)?))
            });
            let Some(length) = length.filter(|&length| is_first || length >= ANCHOR_BYTES) else {
                model.split_off_first();
                continue;
            };
            for rest in &mut rests {
                *rest =
                    start_in(rest).and_then(|start| rest.get(start + length..)).unwrap_or_default();
            }
            template.steps.extend(model.split_off(..length).map(Step::new));
        }
        template.learn_values(samples);
        template
    }

    fn learn_values(&mut self, samples: &[&[u8]]) {
        let mut counts = vec![BTreeMap::<Value, usize>::new(); self.steps.len()];
        for sample in samples {
            self.split(sample, |number, _, _, value| {
                if let Some((counts, value)) =
                    counts.get_mut(number).zip(Value::new(value).filter(|value| value.length > 0))
                {
                    *counts.entry(value).or_default() += 1;
                }
            });
        }
        for (step, counts) in self.steps.iter_mut().zip(counts) {
            let mut ranked: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 1).collect();
            ranked.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
            ranked.truncate(COMMON_VALUES);
            // Values that are only sometimes common save little and defeat branch prediction.
            if ranked.iter().map(|(_, count)| count).sum::<usize>() * 4 >= samples.len() * 3 {
                ranked.into_iter().for_each(|(value, _)| step.add_common(value));
            }
        }
    }

    /// Calls `visit` with each step's number, the step, how much of its text `body` has there, and the value after it.
    #[inline]
    fn split(
        &self,
        mut body: &[u8],
        mut visit: impl FnMut(usize, &Step, usize, &[u8]),
    ) -> Option<()> {
        for (number, step) in self.steps.iter().enumerate() {
            let present = shared_length(body, &step.alone.padded).min(step.text.len());
            let present =
                if present < PIECE_WIDTH { present } else { shared_length(body, &step.text) };
            body = body.get(present..)?;
            let length = match self.steps.get(number + 1) {
                Some(next) => find_anchor(body, &next.text).unwrap_or(0),
                None => Some(body.len()).filter(|&length| length <= LONGEST_VALUE)?,
            };
            visit(number, step, present, body.split_off(..length)?);
        }
        (!self.steps.is_empty()).then_some(())
    }

    /// Replaces `out` with a code for each step and then what those spell out, if `body` fits.
    pub fn encode(&self, body: &[u8], out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        out.resize(self.steps.len(), PART_OF_TEXT);
        self.split(body, |number, step, present, value| {
            let common = step.common.iter().position(|common| common.is(value));
            let code = common.map_or(value.len() as u8, |common| FIRST_COMMON + common as u8);
            match out.get_mut(number) {
                Some(room) if present == step.text.len() => *room = code,
                _ => out.extend_from_slice(&[present as u8, code]),
            }
            if common.is_none() {
                out.extend_from_slice(value);
            }
        })
    }

    /// Writes the body at the start of `room`, and gives its length. Bytes after it may be changed.
    /// It is quicker if `payload` goes on past its end, with anything.
    #[inline]
    pub fn decode(&self, payload: &[u8], mut room: &mut [u8]) -> Option<usize> {
        let room_bytes = room.len();
        let (codes, mut spelled) = payload.split_at_checked(self.steps.len())?;
        for (step, &code) in self.steps.iter().zip(codes) {
            let (length, text) = (usize::from(code), &step.alone);
            let near = room.first_chunk_mut::<{ 2 * PIECE_WIDTH }>()?;
            if length <= PIECE_WIDTH
                && text.length <= PIECE_WIDTH
                && let Some(value) = spelled.first_chunk()
            {
                put_short(near, &text.padded, text.length)?;
                put_short(near.get_mut(text.length..)?, value, length)?;
                (room, spelled) = (room.get_mut(text.length + length..)?, spelled.get(length..)?);
            } else if let Some(piece) = step.joined.get(length.wrapping_sub(FIRST_COMMON.into()))
                && piece.length <= PIECE_WIDTH
            {
                *near.first_chunk_mut()? = piece.padded;
                room = room.get_mut(piece.length..)?;
            } else {
                let (written, used) = step.decode(code, spelled, room)?;
                (room, spelled) = (room.get_mut(written..)?, spelled.get(used..)?);
            }
        }
        Some(room_bytes - room.len())
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        put_varint(out, self.steps.len() as u64);
        for step in &self.steps {
            put_field(out, &step.text);
            put_varint(out, step.common.len() as u64);
            for value in &step.common {
                put_field(out, value.bytes());
            }
        }
    }

    pub fn take(input: &mut Input<'_>) -> Option<Self> {
        let mut template = Self::default();
        for _ in 0..input.varint()? {
            let mut step = Step::new(input.field().filter(|text| text.len() <= LONGEST_TEXT)?);
            for _ in 0..input.byte().filter(|&count| usize::from(count) <= COMMON_VALUES)? {
                step.add_common(Value::new(input.field()?)?);
            }
            template.steps.push(step);
        }
        Some(template)
    }
}

/// Where `text` seems to start in `bytes`, no further in than a value can be long.
#[inline]
fn find_anchor(bytes: &[u8], text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (anchor, mut start) = (text.first_chunk::<ANCHOR_BYTES>()?, 0);
    // Eight places at a time: a byte of `unlike` is zero where the anchor starts.
    while start <= LONGEST_VALUE
        && let Some(near) = bytes.get(start..)?.first_chunk::<{ 7 + ANCHOR_BYTES }>()
    {
        let words = near.array_windows().map(|word| u64::from_le_bytes(*word));
        let unlike = (words.zip(anchor))
            .fold(0, |unlike, (word, &byte)| unlike | (word ^ (ONES * u64::from(byte))));
        let zeros = unlike.wrapping_sub(ONES) & !unlike & (ONES << 7);
        if zeros != 0 {
            return Some(start + zeros.trailing_zeros() as usize / 8);
        }
        start += 8;
    }
    let mut rest = bytes.array_windows().enumerate().take(LONGEST_VALUE + 1).skip(start);
    rest.find_map(|(place, window)| (window == anchor).then_some(place))
}

#[cfg(test)]
mod tests {
    use annal_core::Batch;

    use super::*;

    fn order(random: &mut fastrand::Rng) -> Vec<u8> {
        let (id, cents) = (random.u64(..), random.u32(..100_000));
        let state = random.choice(["placed", "paid", "shipped"]).unwrap();
        format!(r#"{{"order":"{id:016x}","cents":{cents},"state":"{state}","year":2027}}"#).into()
    }

    fn round_trip(template: &Template, body: &[u8]) -> Option<usize> {
        let (mut payload, mut room) = (Vec::new(), vec![0; body.len() + Batch::SPARE_BYTES]);
        template.encode(body, &mut payload)?;
        let length = template.decode(&payload, &mut room).unwrap();
        assert_eq!(room[..length].escape_ascii().to_string(), body.escape_ascii().to_string());
        Some(payload.len())
    }

    #[test]
    fn searches_by_words_agree_with_searches_by_bytes() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let bytes: Vec<_> = (0..random.usize(..200)).map(|_| random.u8(..3) * 127).collect();
            let text = [(); 4].map(|()| random.u8(..3) * 127);
            let place = bytes.windows(4).position(|window| window == text);
            assert_eq!(find_anchor(&bytes, &text), place.filter(|&place| place <= LONGEST_VALUE));
            let shared = random.usize(..=bytes.len());
            assert_eq!(shared_length(&bytes, &[&bytes[..shared], &[9; 20]].concat()), shared);
        }
    }

    #[test]
    fn a_record_holds_only_the_values_and_any_body_that_fits_comes_back_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        let samples: Vec<_> = (0..50).map(|_| order(&mut random)).collect();
        let template = Template::learn(&samples.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let mut stored = Vec::new();
        template.put(&mut stored);
        assert_eq!(Template::take(&mut Input(&stored)).as_ref(), Some(&template));

        let mut fitting = 0;
        for _ in 0..5000 {
            let mut body = order(&mut random);
            assert!(round_trip(&template, &body).unwrap() <= 16 + 5 + 4);
            for _ in 0..random.usize(1..4) {
                let (start, end) = (random.usize(..=body.len()), random.usize(..=body.len()));
                let noise: Vec<_> = (0..random.usize(..90)).map(|_| random.u8(..)).collect();
                body.splice(start..end.max(start), noise);
            }
            fitting += usize::from(round_trip(&template, &body).is_some());
        }
        assert!((1000..5000).contains(&fitting), "{fitting}");
    }
}
