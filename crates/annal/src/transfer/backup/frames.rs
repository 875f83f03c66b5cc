//! The one kind of file in a backup: compressed frames under a chain of checksums.
//!
//! The first frame is a JSON header, and an empty one ends the file, so that a cut is noticed.

use std::{
    fmt,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use annal_core::{Error, Result};
use lzzzz::lz4;
use serde::{Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::FORMAT;
use crate::{files, formats};

const MAGIC: &[u8; 8] = b"annalbak";
/// LZ4 does no better than this, so a frame that claims to is not decompressed.
const BEST_RATIO: usize = 255;

/// Its compressed size and its content's, in four bytes each, and then the compressed content.
pub(super) struct Frame(Vec<u8>);

impl Frame {
    pub fn of(content: &[u8]) -> Result<Self> {
        let mut bytes = vec![0; 8];
        // This refuses content whose size would not fit.
        let size = lz4::compress_to_vec(content, &mut bytes, lz4::ACC_LEVEL_DEFAULT);
        let sizes = [size.map_err(Error::unavailable)?, content.len()];
        bytes.splice(..8, sizes.into_iter().flat_map(|size| (size as u32).to_le_bytes()));
        Ok(Self(bytes))
    }

    pub fn of_json(value: &impl Serialize) -> Result<Self> {
        Self::of(&serde_json::to_vec(value).map_err(Error::unavailable)?)
    }
}

/// A file that is being written. It has no name until it is whole, and dropping it removes it.
pub(super) struct Writer {
    draft: NamedTempFile,
    checksum: u64,
}

impl Writer {
    pub fn beside(path: &Path, header: &impl Serialize) -> Result<Self> {
        #[derive(Serialize)]
        struct Versioned<T> {
            format: u32,
            #[serde(flatten)]
            header: T,
        }
        let mut draft = files::draft_of(path).map_err(failed("create", path))?;
        draft.write_all(MAGIC).map_err(failed("write", path))?;
        let mut writer = Self { draft, checksum: 0 };
        writer.put(&Frame::of_json(&Versioned { format: FORMAT, header })?)?;
        Ok(writer)
    }

    pub fn put(&mut self, frame: &Frame) -> Result<()> {
        self.checksum = xxh3_64_with_seed(&frame.0, self.checksum);
        let (mut file, checksum) = (self.draft.as_file(), self.checksum.to_le_bytes());
        let written = file.write_all(&frame.0).and_then(|()| file.write_all(&checksum));
        written.map_err(failed("write", self.draft.path()))
    }

    /// Ends the file, has `check` read it back, and only then puts it at `path`.
    pub fn finish(mut self, path: &Path, check: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.put(&Frame::of(&[])?)?;
        check(self.draft.path())?;
        files::replace(path, self.draft).map_err(failed("write", path))
    }
}

pub(super) struct Reader {
    path: PathBuf,
    file: File,
    checksum: u64,
    frame: Vec<u8>,
}

impl Reader {
    pub fn open<H: DeserializeOwned>(path: &Path) -> Result<(Self, H)> {
        let file = File::open(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => damaged(path, "is missing"),
            _ => failed("read", path)(cause),
        })?;
        let mut reader = Self { path: path.to_owned(), file, checksum: 0, frame: Vec::new() };
        if reader.read(MAGIC.len())? != MAGIC {
            return Err(damaged(path, "is not a file of a backup"));
        }
        let header = reader.next()?.unwrap_or_default();
        Ok((reader, formats::parse(path.display(), &header, FORMAT)?))
    }

    /// The next frame's content, or `None` at the proper end.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>> {
        self.frame.clear();
        let (packed_bytes, content_bytes) = (self.size()?, self.size()?);
        self.read(packed_bytes)?;
        self.checksum = xxh3_64_with_seed(&self.frame, self.checksum);
        let checksum = self.checksum.to_le_bytes();
        if self.read(checksum.len())? != checksum || content_bytes / BEST_RATIO > packed_bytes {
            return Err(self.damaged("fails its checksum"));
        }
        if content_bytes == 0 {
            let more = self.file.read(&mut [0]).map_err(failed("read", &self.path))?;
            return if more == 0 { Ok(None) } else { Err(self.damaged("goes on after its end")) };
        }
        let mut content = vec![0; content_bytes];
        let packed = self.frame.get(8..8 + packed_bytes).unwrap_or_default();
        if lz4::decompress(packed, &mut content) != Ok(content_bytes) {
            return Err(self.damaged("cannot be decompressed"));
        }
        Ok(Some(content))
    }

    /// The rest of the frames, each decoded.
    pub fn pages<T>(
        mut self,
        decode: fn(&[u8]) -> Option<T>,
    ) -> impl Iterator<Item = Result<T>> + Send {
        std::iter::from_fn(move || {
            let content = self.next().transpose()?;
            Some(
                content.and_then(|it| decode(&it).ok_or_else(|| self.damaged("cannot be decoded"))),
            )
        })
    }

    pub fn damaged(&self, how: impl fmt::Display) -> Error {
        damaged(&self.path, how)
    }

    fn size(&mut self) -> Result<usize> {
        Ok(self.read(4)?.try_into().map_or(0, u32::from_le_bytes) as usize)
    }

    /// Adds `count` bytes to the frame. Memory follows the file's size, not a damaged count.
    fn read(&mut self, count: usize) -> Result<&[u8]> {
        let start = self.frame.len();
        let read = (&self.file).take(count as u64).read_to_end(&mut self.frame);
        if read.map_err(failed("read", &self.path))? < count {
            return Err(self.damaged("is cut short"));
        }
        Ok(self.frame.get(start..).unwrap_or_default())
    }
}

pub(super) fn damaged(path: &Path, how: impl fmt::Display) -> Error {
    Error::corrupt(format!("in the backup, {} {how}", path.display()))
}

pub(super) fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::unavailable(format!("cannot {action} {}: {cause}", path.display()))
}
