//! Data in another encoding than JSON.

use annal_core::{Error, Payload, Result};

use crate::schema::Cause;

/// An encoding for messages of type `T`. An event chooses it with `#[event(codec = Name)]`.
#[diagnostic::on_unimplemented(
    note = "`#[event(codec = {Self})]` needs `impl Codec<{T}> for {Self}`"
)]
pub trait Codec<T> {
    /// The media type that the data is stored with.
    const CONTENT_TYPE: &str;

    /// The message's bytes.
    fn encode(message: &T) -> Result<Vec<u8>, Cause>;

    /// The message that has these bytes.
    fn decode(data: &[u8]) -> Result<T, Cause>;

    /// Names what `data` holds that `message`, which was decoded from it, does not. Most binary
    /// decoders pass over such fields, and an old build would then go on with half an event.
    fn unknown_fields(message: &T, data: &[u8]) -> Vec<String>;
}

/// For the derive.
pub fn encode<C: Codec<T>, T>(message: &T) -> Result<Payload> {
    C::encode(message).map(Payload::new).map_err(|cause| Error::invalid("data", cause))
}

/// For the derive.
#[inline]
pub fn decode<C: Codec<T>, T>(data: &[u8], unknown: Option<&mut Vec<String>>) -> Result<T, String> {
    let message = C::decode(data).map_err(|cause| cause.to_string())?;
    if let Some(unknown) = unknown {
        unknown.extend(C::unknown_fields(&message, data));
    }
    Ok(message)
}
