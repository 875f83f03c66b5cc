//! The backend contract in bytes, as [`Remote`](crate::Remote) and the server exchange it.
//!
//! Each [`Call`] is a `POST` to its path. Both bodies begin with the format's number, and the
//! answer holds a `Result`. Only a request that the server turns away has another status than 200.

mod calls;
mod errors;
mod events;
mod values;

use annal_core::{Error, Problem, Result, bytes::Input};

pub use self::calls::*;

/// The media type of calls and their answers.
pub const MEDIA_TYPE: &str = "application/vnd.annal.store";

const FORMAT: u8 = 1;
/// A few bytes can stand for a much larger value, so what a message's lists may take is bounded.
const LIST_BYTES: usize = 256 << 20;

/// A value with a form in bytes.
pub trait Wire: Sized {
    /// Adds it to `out`.
    fn put(&self, out: &mut Vec<u8>);

    /// Takes what [`Self::put`] wrote, if that is what comes next.
    fn take(from: &mut Decoder<'_>) -> Option<Self>;
}

/// The rest of a message.
pub struct Decoder<'a> {
    input: Input<'a>,
    /// What its lists may still take, or `None` once they have asked for more.
    room_bytes: Option<usize>,
}

impl Decoder<'_> {
    fn take<T: Wire>(&mut self) -> Option<T> {
        T::take(self)
    }

    /// The length of a list of `T`. Each item takes at least a byte of the message.
    fn count<T>(&mut self) -> Option<usize> {
        let count = self.input.length().filter(|count| *count <= self.input.0.len())?;
        self.room_bytes = self.room_bytes?.checked_sub(count.saturating_mul(size_of::<T>()));
        self.room_bytes.map(|_| count)
    }
}

/// A whole message.
pub fn encode(value: &impl Wire) -> Vec<u8> {
    let mut out = Vec::with_capacity(512);
    out.push(FORMAT);
    value.put(&mut out);
    out
}

/// Reads what [`encode`] wrote.
pub fn decode<T: Wire>(message: &[u8]) -> Result<T> {
    let mut decoder = Decoder { input: Input(message), room_bytes: Some(LIST_BYTES) };
    if let Some(format) = decoder.input.byte().filter(|format| *format != FORMAT) {
        let cause = format!("is in format {format}, and this build of Annal speaks {FORMAT}");
        return Err(Error::invalid("message", cause));
    }
    match decoder.take() {
        Some(value) if decoder.input.0.is_empty() => Ok(value),
        _ if decoder.room_bytes.is_none() => {
            let cause = format!("has lists that take over {LIST_BYTES} bytes");
            Err(Error::problem(Problem::TooLarge, "message", cause))
        }
        _ => Err(Error::invalid("message", "is cut short or malformed")),
    }
}

/// A struct is its fields in order.
macro_rules! structs {
    ($($name:ident { $($field:tt),* })*) => {$(
        impl $crate::wire::Wire for $name {
            fn put(&self, _out: &mut Vec<u8>) {
                $($crate::wire::Wire::put(&self.$field, _out);)*
            }

            fn take(_from: &mut $crate::wire::Decoder<'_>) -> Option<Self> {
                Some(Self { $($field: _from.take()?),* })
            }
        }
    )*};
}

/// An enum is its variant's number, then that variant's fields. For one that can grow, `else`
/// gives what is sent in place of a variant that is not listed.
macro_rules! enums {
    ($($name:ident {
        $($tag:literal => $variant:ident { $($field:tt: $value:ident),* },)*
        $(else $other:ident => $substitute:expr)?
    })*) => {$(
        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant { $($field: $value),* } => {
                        out.push($tag);
                        $($crate::wire::Wire::put($value, out);)*
                    })*
                    $($other => $crate::wire::Wire::put(&$substitute, out),)?
                }
            }

            fn take(from: &mut $crate::wire::Decoder<'_>) -> Option<Self> {
                match from.input.byte()? {
                    $($tag => Some(Self::$variant { $($field: from.take()?),* }),)*
                    _ => None,
                }
            }
        }
    )*};
}

use {enums, structs};

#[cfg(test)]
mod tests {
    use annal_core::{
        Append,
        conformance::{Model, Workload},
    };

    use super::*;

    #[test]
    fn a_chain_reads_back_and_a_damaged_one_causes_no_panic() {
        let (mut workload, mut random) =
            (Workload::new(1).largest_bytes(50), fastrand::Rng::with_seed(1));
        for _ in 0..200 {
            let chain = workload.chain(&Model::default());
            let mut message = encode(&chain);
            let read: Vec<Append> = decode(&message).unwrap();
            assert_eq!(format!("{read:?}"), format!("{chain:?}"));
            assert!(decode::<Vec<Append>>(&message[..random.usize(..message.len())]).is_err());
            let place = random.usize(..message.len());
            message[place] = random.u8(..);
            _ = decode::<Vec<Append>>(&message);
        }
    }

    #[test]
    fn another_format_and_an_overlong_list_are_refused_by_name() {
        assert!(decode::<u64>(&[2, 0]).unwrap_err().to_string().contains("format 2"));
        let mut message = encode(&(8_u64 << 20));
        message.resize(9 << 20, 0);
        assert!(decode::<Vec<Append>>(&message).unwrap_err().to_string().contains("lists"));
    }
}
