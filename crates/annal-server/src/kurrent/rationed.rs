//! A bound on what decoding a message can take. It is counted inside the decoder, because prost
//! follows a nested field past its parent's end, and finds such a message malformed only afterwards.

use annal::{Error, Problem, Result};
use bytes::Buf;
use prost::Message;

/// Decodes a message, and gives up on it before it has had over `fields` at all depths together.
pub(super) fn decode<M: Message + Default>(message: &[u8], fields: usize) -> Result<M> {
    // A field takes one read for its key, one for its value or length, and one for any text.
    let mut input = Rationed { rest: message, reads_left: 2 * fields };
    let decoded = match message.len() < input.reads_left {
        true => M::decode(message),
        false => M::decode(&mut input),
    };
    if input.reads_left == 0 {
        let cause = format!(
            "is over the limit of {fields} nested fields; send fewer events or properties at once"
        );
        return Err(Error::problem(Problem::TooLarge, "message", cause));
    }
    decoded.map_err(|cause| Error::invalid("message", cause))
}

/// Once its reads are used up it is all zeros, which no field begins with.
struct Rationed<'a> {
    rest: &'a [u8],
    reads_left: usize,
}

impl Buf for Rationed<'_> {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        static ZEROS: [u8; 1024] = [0; 1024];
        match self.reads_left {
            0 => ZEROS.get(..self.rest.len()).unwrap_or(&ZEROS),
            _ => self.rest,
        }
    }

    fn advance(&mut self, count: usize) {
        self.reads_left = self.reads_left.saturating_sub(1);
        self.rest.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use super::decode;
    use crate::kurrent::wire::AppendRequest;

    #[test]
    fn fields_past_their_parents_end_count_too() {
        let refusal = |message: &[u8], fields| {
            decode::<AppendRequest>(message, fields).unwrap_err().to_string()
        };
        // An event of two bytes, with a property of 120, which are sixty empty keys.
        let overrun = [&b"\x12\x02\x12\x78"[..], &b"\x0a\x00".repeat(60)].concat();
        assert!(refusal(&overrun, 50).contains("nested fields"));
        assert!(refusal(&overrun, 500).contains("length exceeded"));
    }

    #[test]
    fn a_message_is_decoded_whole_or_refused_wherever_the_bound_falls() {
        let message = [&b"\x12\x6a\x12\x00\x12\x00\x22\x64"[..], &[b'x'; 100]].concat();
        for fields in 0..=4 {
            assert!(decode::<AppendRequest>(&message, fields).is_err());
        }
        let event = decode::<AppendRequest>(&message, 5).unwrap().event.unwrap();
        assert_eq!((event.properties.len(), event.data), (2, vec![b'x'; 100]));
    }
}
