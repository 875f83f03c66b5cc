//! Files that are named after a type and schema version, such as `Charged.v2.json`.

use std::{io, path::Path};

use annal_core::Error;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// A type's name may hold anything, `/` included.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A file's name, less its extension.
pub(crate) fn stem(name: &str, version: u32) -> String {
    format!("{}.v{version}", utf8_percent_encode(name, ESCAPED))
}

/// The type and version in a stem, which may go on with `-` and a label.
pub(crate) fn parse_stem(stem: &str) -> Option<(String, u32)> {
    let (name, rest) = stem.rsplit_once(".v")?;
    let version = rest.split('-').next()?.parse().ok()?;
    Some((percent_decode_str(name).decode_utf8().ok()?.into_owned(), version))
}

pub(crate) fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::invalid(path.display().to_string(), cause)
}
