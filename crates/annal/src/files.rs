//! Small files that Annal writes for itself, whole or not at all.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// Puts a new file that only its owner can read at `path`, durably and in one step.
pub(crate) fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = draft_of(path)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    File::open(folder_of(path)?)?.sync_all()
}

/// A hidden file beside `path` that only its owner can read, and that goes when it is dropped.
pub(crate) fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let folder = folder_of(path)?;
    create_folder(&folder)?;
    tempfile::Builder::new().prefix(&draft_prefix(path)).tempfile_in(folder)
}

/// Puts a finished draft in the place of whatever is at `path`, durably and in one step.
pub(crate) fn replace(path: &Path, draft: NamedTempFile) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder_of(path)?)?.sync_all()
}

/// Removes the drafts of `path` that killed processes left behind.
pub(crate) fn remove_drafts(path: &Path) -> io::Result<()> {
    let (folder, prefix) = (folder_of(path)?, draft_prefix(path));
    let mut drafts = names_in(&folder)?.into_iter().filter(|name| name.starts_with(&prefix));
    drafts.try_for_each(|name| fs::remove_file(folder.join(name)))
}

/// The names in a folder. One that does not exist has none.
pub(crate) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().display().to_string())).collect(),
    }
}

/// Creates a folder and those above it, durably.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|above| File::open(above)?.sync_all())
}

fn draft_prefix(path: &Path) -> String {
    format!(".{}.draft-", path.file_name().unwrap_or_default().display())
}

fn folder_of(path: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().ok_or(io::ErrorKind::IsADirectory)?.to_owned())
}
