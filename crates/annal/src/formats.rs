//! The version that every stored format carries.

use std::fmt::Display;

use annal_core::{Error, Result};
use serde::{Deserialize, de::DeserializeOwned};

/// Reads a JSON object whose `format` must be `known`. That is looked at first, since another
/// format may have other fields.
pub(crate) fn parse<T: DeserializeOwned>(what: impl Display, json: &[u8], known: u32) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(expecting = "a JSON object")]
    struct Versioned {
        format: u32,
    }
    let unreadable = |cause| Error::invalid(what.to_string(), format!("cannot be read: {cause}"));
    let Versioned { format } = serde_json::from_slice(json).map_err(unreadable)?;
    check(&what, format, known)?;
    serde_json::from_slice(json).map_err(unreadable)
}

/// Refuses `what` unless its `format` is the one that this build knows.
pub(crate) fn check(what: impl Display, format: u32, known: u32) -> Result<()> {
    if format == known {
        return Ok(());
    }
    Err(Error::invalid(
        what.to_string(),
        format!("has format {format}, and this build of Annal reads {known}"),
    ))
}
