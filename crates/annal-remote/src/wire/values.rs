//! Numbers, texts and lists.

use std::borrow::Cow;

use annal_core::{
    Fingerprint, Mark, Payload, Timestamp, Uuid,
    bytes::{put_field, put_varint},
};

use super::{Decoder, Wire};

macro_rules! values {
    ($($type:ty: |$value:ident, $out:ident| $put:expr, |$input:ident| $take:expr;)*) => {$(
        impl Wire for $type {
            #[inline]
            fn put(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $put
            }

            #[inline]
            fn take(from: &mut Decoder<'_>) -> Option<Self> {
                let $input = &mut from.input;
                $take
            }
        }
    )*};
}

values! {
    (): |_value, _out| (), |_input| Some(());
    bool: |value, out| out.push((*value).into()), |input| Some(input.byte()? != 0);
    u32: |value, out| put_varint(out, (*value).into()), |input| input.varint()?.try_into().ok();
    u64: |value, out| put_varint(out, *value), |input| input.varint();
    usize: |value, out| put_varint(out, *value as u64), |input| input.length();
    String: |value, out| put_field(out, value.as_bytes()), |input| input.text().map(Into::into);
    Cow<'static, str>: |value, out| put_field(out, value.as_bytes()),
        |input| Some(input.text()?.to_owned().into());
    Vec<u8>: |value, out| put_field(out, value), |input| input.field().map(Into::into);
    // Whether the bytes are JSON is found anew, not taken on trust.
    Payload: |value, out| put_field(out, value.as_bytes()), |input| input.field().map(Payload::new);
    Mark: |value, out| out.extend(value.0.to_le_bytes()), |input| input.u64().map(Mark);
    Uuid: |value, out| out.extend(value.as_bytes()), |input| input.array().map(Uuid::from_bytes);
    Fingerprint: |value, out| out.extend(value.0), |input| input.array().map(Fingerprint);
    Timestamp: |value, out| out.extend(value.micros().to_le_bytes()),
        |input| Some(Timestamp::from_micros(input.u64()?.cast_signed()));
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(from: &mut Decoder<'_>) -> Option<Self> {
        (0..from.count::<T>()?).map(|_| from.take()).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(from: &mut Decoder<'_>) -> Option<Self> {
        if from.take()? { from.take().map(Some) } else { Some(None) }
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_ok().put(out);
        match self {
            Ok(value) => value.put(out),
            Err(error) => error.put(out),
        }
    }

    fn take(from: &mut Decoder<'_>) -> Option<Self> {
        if from.take()? { from.take().map(Ok) } else { from.take().map(Err) }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(from: &mut Decoder<'_>) -> Option<Self> {
        Some((from.take()?, from.take()?))
    }
}
