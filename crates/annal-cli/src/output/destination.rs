//! A file that appears under its name only when it is whole and on disk.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use tempfile::{NamedTempFile, TempPath};

use crate::failure::{Failure, Outcome};

pub struct Destination<'a> {
    path: &'a Path,
    file: File,
    gzip: Option<GzEncoder<File>>,
    /// The draft and the name it will take. A device or pipe has none, and is written directly.
    draft: Option<(TempPath, PathBuf)>,
}

impl<'a> Destination<'a> {
    /// The ending that says what a file holds: `csv` for `a.csv.gz`.
    pub fn content_ending(path: &Path) -> Option<&OsStr> {
        if is_gzip(path) { Path::new(path.file_stem()?).extension() } else { path.extension() }
    }

    /// Refuses a place among the files of `store`.
    pub fn create(path: &'a Path, store: &OsStr) -> Outcome<Self> {
        let create = || {
            let (file, draft) = if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
                (File::create(path)?, None)
            } else {
                draft_for(path, store).map(|(file, draft, target)| (file, Some((draft, target))))?
            };
            let gzip = is_gzip(path).then(|| file.try_clone()).transpose()?;
            let gzip = gzip.map(|file| GzEncoder::new(file, Compression::fast()));
            Ok(Self { path, file, gzip, draft })
        };
        create().map_err(|cause| cannot_write(path, cause))
    }

    /// The file that it will replace or make.
    pub fn target(&self) -> Option<&Path> {
        self.draft.as_ref().map(|(_, target)| target.as_path())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Outcome {
        let written = match &mut self.gzip {
            Some(gzip) => gzip.write_all(bytes),
            None => self.file.write_all(bytes),
        };
        written.map_err(|cause| cannot_write(self.path, cause))
    }

    pub fn finish(self) -> Outcome {
        let finish = || {
            self.gzip.map(GzEncoder::finish).transpose()?;
            let Some((draft, target)) = self.draft else { return Ok(()) };
            self.file.sync_all()?;
            draft.persist(&target)?;
            target.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        };
        finish().map_err(|cause| cannot_write(self.path, cause))
    }
}

fn draft_for(path: &Path, store: &OsStr) -> io::Result<(File, TempPath, PathBuf)> {
    // Through a link, it is the file that is replaced.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = fs::canonicalize(target.parent().unwrap_or(&target))?;
    if fs::canonicalize(store).is_ok_and(|store| folder.starts_with(store)) {
        return Err(io::Error::other("it is inside the store's folder"));
    }
    let (file, draft) = NamedTempFile::with_prefix_in(".annal-export-", folder)?.into_parts();
    if let Ok(existing) = fs::metadata(&target) {
        file.set_permissions(existing.permissions())?;
    }
    Ok((file, draft, target))
}

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"))
}

fn cannot_write(path: &Path, cause: io::Error) -> Failure {
    Failure::Failed(format!("cannot write {}: {cause}", path.display()))
}
