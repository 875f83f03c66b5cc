//! Stored events as committed files, which every later build must still read.

use std::{
    fs,
    io::ErrorKind,
    marker::PhantomData,
    path::{Path, PathBuf},
};

use annal_core::{Error, JSON, Result};
use serde_json::Value;

use crate::{
    DomainEvent, EventType,
    schema::{Upcasters, files, upcast_data},
    typed::ANY_BYTES,
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A folder with the data of each version of each of `E`'s events, in files such as
/// `Charged.v1.json`. Further samples add a label, as in `Charged.v1-refund.json`, and those of
/// another codec end in `.bin`.
#[must_use = "nothing is checked until `check` is called"]
pub struct Samples<E> {
    folder: PathBuf,
    examples: Vec<(&'static EventType, Result<Vec<u8>>)>,
    /// Stored types, each with a field.
    allowed: Vec<(String, String)>,
    event: PhantomData<fn() -> E>,
}

struct Sample {
    file: String,
    name: String,
    version: u32,
    is_json: bool,
    data: Vec<u8>,
}

impl<E: DomainEvent> Samples<E> {
    /// The samples in `folder`.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            examples: Vec::new(),
            allowed: Vec::new(),
            event: PhantomData,
        }
    }

    /// Requires a sample that holds what this build writes for `event`. Fill in its optional
    /// fields, and give it the same values each time.
    pub fn example(mut self, event: impl DomainEvent) -> Self {
        let data = event.to_data().map(|data| data.as_bytes().to_vec());
        self.examples.push((event.event_type(), data));
        self
    }

    /// Accepts that a type with `ignore_unknown_fields` ignores this field of this stored type.
    pub fn allow_ignored(mut self, event_type: &str, field: &str) -> Self {
        self.allowed.push((event_type.to_owned(), field.to_owned()));
        self
    }

    /// Adds a file for each example that has none. It never changes or removes one.
    pub fn record(&self) -> Result<()> {
        fs::create_dir_all(&self.folder).map_err(files::failed(&self.folder))?;
        for (kind, data) in &self.examples {
            let data = data.as_ref().map_err(Error::clone)?;
            if self.read()?.iter().any(|sample| sample.holds(kind, data)) {
                continue;
            }
            let stem = files::stem(kind.name, kind.schema_version);
            let extension = if kind.content_type == JSON { "json" } else { "bin" };
            let (mut path, mut count) = (self.folder.join(format!("{stem}.{extension}")), 1);
            while path.exists() {
                count += 1;
                path.set_file_name(format!("{stem}-{count}.{extension}"));
            }
            fs::write(&path, data).map_err(files::failed(&path))?;
        }
        Ok(())
    }

    /// Fails, with all its reasons, if this build cannot read a sample or ignores a field of one,
    /// or if an example, a current type or a version with an upcaster has none. It writes nothing.
    pub fn check(&self) -> Result<()> {
        let samples = self.read()?;
        let mut problems: Vec<_> = samples.iter().flat_map(|it| self.problems_of(it)).collect();
        let mut unrecorded = Vec::new();
        for (kind, data) in &self.examples {
            let data = data.as_ref().map_err(Error::clone)?;
            if !samples.iter().any(|sample| sample.holds(kind, data)) {
                let stem = files::stem(kind.name, kind.schema_version);
                problems.push(format!("{stem}: no sample holds its example; `record` adds one"));
                unrecorded.push((kind.name, kind.schema_version));
            }
        }
        let current = E::TYPES.iter().map(|kind| (kind.name, kind.schema_version));
        for (name, version) in
            current.chain(E::upcasters().into_iter().flat_map(Upcasters::sources))
        {
            if !samples.iter().any(|sample| sample.is_of(name, version))
                && !unrecorded.contains(&(name, version))
            {
                let stem = files::stem(name, version);
                problems
                    .push(format!("{stem}: there is no sample; record an example, or add a file"));
            }
        }
        match problems.is_empty() {
            true => Ok(()),
            false => Err(Error::invalid(self.folder.display().to_string(), problems.join("\n"))),
        }
    }

    fn problems_of(&self, sample: &Sample) -> Vec<String> {
        let Sample { file, name, version, is_json, data } = sample;
        let (content_type, mut ignored) = (if *is_json { JSON } else { ANY_BYTES }, Vec::new());
        let read =
            upcast_data::<E>((name, *version), content_type.as_bytes(), data, Some(&mut ignored));
        ignored.retain(|field| !self.allowed.iter().any(|it| it.0 == *name && it.1 == *field));
        let ignored = ignored.iter().map(|field| format!("{name} ignores field {field:?}"));
        read.err().into_iter().chain(ignored).map(|cause| format!("{file}: {cause}")).collect()
    }

    fn read(&self) -> Result<Vec<Sample>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(files::failed(&self.folder))?,
        };
        let mut samples = Vec::new();
        for entry in entries {
            samples.extend(Sample::read(&entry.map_err(files::failed(&self.folder))?.path())?);
        }
        samples.sort_by(|one, other| one.file.cmp(&other.file));
        Ok(samples)
    }
}

impl Sample {
    /// `None` for a file of another kind, such as a README.
    fn read(path: &Path) -> Result<Option<Self>> {
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (stem, extension) = file.rsplit_once('.').unwrap_or_default();
        let is_json = extension.eq_ignore_ascii_case("json");
        if !is_json && !extension.eq_ignore_ascii_case("bin") {
            return Ok(None);
        }
        let misnamed =
            || Error::invalid(path.display().to_string(), "name a sample like Charged.v1.json");
        let (name, version) = files::parse_stem(stem).ok_or_else(misnamed)?;
        let mut data = fs::read(path).map_err(files::failed(path))?;
        if is_json && data.starts_with(BYTE_ORDER_MARK) {
            data.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Some(Self { file, name, version, is_json, data }))
    }

    fn is_of(&self, name: &str, version: u32) -> bool {
        self.name == name && self.version == version
    }

    /// A formatter may have been over the file since it was recorded.
    fn holds(&self, kind: &EventType, data: &[u8]) -> bool {
        let value = |data| serde_json::from_slice::<Value>(data).ok();
        let is_same_json = || value(data).is_some_and(|data| Some(data) == value(&self.data));
        self.is_of(kind.name, kind.schema_version)
            && (self.data == data || (self.is_json && is_same_json()))
    }
}
