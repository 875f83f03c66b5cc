//! The JSON codec, which the derive calls. Not for applications.

mod unknown;
mod variant;
mod watch;

use std::{cell::Cell, marker::PhantomData};

use annal_core::{Payload, Result};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, DeserializeSeed},
};

use self::{
    variant::{FieldsOf, Variant},
    watch::Watch,
};

/// Which part of a Rust type an event's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// All of it.
    Whole,
    /// The fields of one variant.
    Variant,
    /// None: the struct or variant has no fields.
    Empty,
}

/// The data of an event that has no fields.
#[derive(Serialize, Deserialize)]
pub struct NoFields {}

/// A struct's data.
pub fn encode(event: &impl Serialize) -> Result<Payload> {
    Payload::json(event)
}

/// An enum's data: the fields of its variant.
pub fn encode_variant(event: &impl Serialize) -> Result<Payload> {
    Payload::json(&FieldsOf(event))
}

/// The struct that has this data.
#[inline]
pub fn decode<E: Serialize + DeserializeOwned>(
    data: &[u8],
    unknown: Option<&mut Vec<String>>,
) -> Result<E, String> {
    decode_with(data, unknown, || PhantomData, encode)
}

/// An enum's variant number `index` that has this data.
#[inline]
pub fn decode_variant<E: Serialize + DeserializeOwned>(
    data: &[u8],
    unknown: Option<&mut Vec<String>>,
    index: usize,
) -> Result<E, String> {
    decode_with(data, unknown, || Variant::new(index), encode_variant)
}

#[inline]
fn decode_with<E, S: for<'de> DeserializeSeed<'de, Value = E>>(
    data: &[u8],
    unknown: Option<&mut Vec<String>>,
    seed: impl Fn() -> S,
    encode: impl Fn(&E) -> Result<Payload>,
) -> Result<E, String> {
    let may_have_dropped = Cell::new(false);
    let parse = |data: &[u8]| {
        // One pass over the text is quicker than a check of each string in it.
        let text = str::from_utf8(data).map_err(serde::de::Error::custom)?;
        let mut json = serde_json::Deserializer::from_str(text);
        let event = seed().deserialize(Watch(&mut json, &may_have_dropped))?;
        json.end().map(|()| event)
    };
    let event = parse(data).map_err(|cause| cause.to_string())?;
    if (crate::personal::value::may_have_dropped() || may_have_dropped.get())
        && let Some(unknown) = unknown
    {
        let kept = encode(&event).map_err(|cause| cause.to_string())?;
        let round_trip = |data: &[u8]| encode(&parse(data).ok()?).ok();
        unknown.extend(unknown::find(data, kept.as_bytes(), round_trip));
    }
    Ok(event)
}
