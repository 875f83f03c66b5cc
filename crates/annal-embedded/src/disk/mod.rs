//! The few things that the engine asks of a disk, so that tests can supply one that fails.

mod system;

use std::{io, ops::Deref, sync::Arc};

pub(crate) use self::system::SystemDisk;

/// A store's folder. Paths are relative to it, and `""` is the folder itself.
pub(crate) trait Disk: Send + Sync {
    /// Makes a file empty, or makes it.
    fn create(&self, path: &str) -> io::Result<Box<dyn File>>;
    fn open(&self, path: &str, writable: bool) -> io::Result<Box<dyn File>>;
    /// The whole of a small file that another process may be writing.
    fn read(&self, path: &str) -> io::Result<Vec<u8>>;
    /// The names in a folder. A missing folder has none.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
    /// Makes a folder's names durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
}

pub(crate) trait File: Send + Sync {
    fn size_bytes(&self) -> io::Result<usize>;
    /// Fills as much of `room` as the file has bytes for.
    fn read_at(&self, offset: usize, room: &mut [u8]) -> io::Result<usize>;
    fn write_at(&self, offset: usize, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size_bytes: usize) -> io::Result<()>;
    /// Makes the file's bytes and size durable.
    fn sync(&self) -> io::Result<()>;
    /// The file's first `size_bytes`, which it must have. They outlive the handle and the name.
    fn view(&mut self, size_bytes: usize) -> io::Result<View>;
}

impl dyn Disk {
    pub fn view(&self, path: &str) -> io::Result<View> {
        let mut file = self.open(path, false)?;
        file.view(file.size_bytes()?)
    }

    /// Makes a file that a power cut leaves either whole or absent.
    pub fn create_whole(&self, path: &str, bytes: &[u8]) -> io::Result<Box<dyn File>> {
        let draft = format!("{path}{DRAFT_SUFFIX}");
        let file = self.create(&draft)?;
        file.write_at(0, bytes)?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_folder(path.rsplit_once('/').map_or("", |(folder, _)| folder))?;
        self.open(path, true)
    }
}

/// Ends the name of a file that is still being written.
pub(crate) const DRAFT_SUFFIX: &str = ".draft";

/// Bytes of a file, cheap to clone.
#[derive(Clone)]
pub(crate) struct View {
    source: Arc<dyn AsRef<[u8]> + Send + Sync>,
    size_bytes: usize,
}

impl View {
    pub fn truncate(&mut self, size_bytes: usize) {
        self.size_bytes = self.size_bytes.min(size_bytes);
    }
}

impl From<Vec<u8>> for View {
    fn from(bytes: Vec<u8>) -> Self {
        Self { size_bytes: bytes.len(), source: Arc::new(bytes) }
    }
}

impl Deref for View {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.source).as_ref().get(..self.size_bytes).unwrap_or_default()
    }
}

/// Loads so many cache lines from each place. Nothing waits on the values, so the processor fetches
/// them all at once, where code that uses them would meet one miss after another.
#[inline]
pub(crate) fn touch<'a>(places: impl Iterator<Item = (&'a [u8], usize)>, lines: usize) {
    let mut touched = 0;
    for (bytes, offset) in places {
        for line in 0..lines {
            touched ^= bytes.get(offset.wrapping_add(line * 64)).copied().unwrap_or(0);
        }
    }
    std::hint::black_box(touched);
}
