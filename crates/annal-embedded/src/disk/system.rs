//! The operating system's disk.

use std::{
    fs, io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use memmap2::{Mmap, MmapOptions};

use super::{Disk, File, View};

pub(crate) struct SystemDisk {
    pub folder: PathBuf,
}

fn named<T>(action: &str, path: &Path, result: io::Result<T>) -> io::Result<T> {
    let explain = |cause: io::Error| {
        io::Error::new(cause.kind(), format!("cannot {action} {}: {cause}", path.display()))
    };
    result.map_err(explain)
}

impl SystemDisk {
    /// Makes the folder and any above it, durably.
    pub fn create_folder(path: &Path) -> io::Result<()> {
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        named("create", path, fs::create_dir_all(path))?;
        path.ancestors().skip(1).take(missing).try_for_each(sync_folder)
    }

    fn open_with(&self, path: &str, options: &fs::OpenOptions) -> io::Result<Box<dyn File>> {
        let path = self.folder.join(path);
        let file = named("open", &path, options.open(&path))?;
        Ok(Box::new(SystemFile { file, path, mapping: None }))
    }
}

fn sync_folder(path: &Path) -> io::Result<()> {
    named("sync", path, fs::File::open(path).and_then(|folder| folder.sync_all()))
}

impl Disk for SystemDisk {
    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.open_with(path, fs::File::options().read(true).write(true).create(true).truncate(true))
    }

    fn open(&self, path: &str, writable: bool) -> io::Result<Box<dyn File>> {
        self.open_with(path, fs::File::options().read(true).write(writable))
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let path = self.folder.join(path);
        named("read", &path, fs::read(&path))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let path = self.folder.join(folder);
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        match fs::read_dir(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => {
                named("list", &path, entries.and_then(|entries| entries.map(name).collect()))
            }
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.folder.join(from);
        named("rename", &from, fs::rename(&from, self.folder.join(to)))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let path = self.folder.join(path);
        named("remove", &path, fs::remove_file(&path))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        sync_folder(&self.folder.join(folder))
    }
}

struct SystemFile {
    file: fs::File,
    path: PathBuf,
    mapping: Option<Arc<Mmap>>,
}

impl File for SystemFile {
    fn size_bytes(&self) -> io::Result<usize> {
        Ok(named("measure", &self.path, self.file.metadata())?.len() as usize)
    }

    fn read_at(&self, offset: usize, room: &mut [u8]) -> io::Result<usize> {
        named("read", &self.path, self.file.read_at(room, offset as u64))
    }

    fn write_at(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        named("write", &self.path, self.file.write_all_at(bytes, offset as u64))
    }

    fn truncate(&self, size_bytes: usize) -> io::Result<()> {
        named("truncate", &self.path, self.file.set_len(size_bytes as u64))
    }

    fn sync(&self) -> io::Result<()> {
        // This is fdatasync on Linux, and F_FULLFSYNC on macOS.
        named("sync", &self.path, self.file.sync_data())
    }

    fn view(&mut self, size_bytes: usize) -> io::Result<View> {
        let mapping = match &self.mapping {
            Some(mapping) if mapping.len() >= size_bytes => mapping.clone(),
            // A file that has grown will grow more, so its new mapping reaches past its end.
            Some(_) => self.map(size_bytes * 2)?,
            None => self.map(size_bytes)?,
        };
        Ok(View { source: mapping, size_bytes })
    }
}

impl SystemFile {
    /// A stream's events lie far apart, and a system call for each costs several times what
    /// decoding it does.
    #[expect(unsafe_code)]
    fn map(&mut self, size_bytes: usize) -> io::Result<Arc<Mmap>> {
        // SAFETY: the engine never changes or cuts bytes that it has published, and a `View` ends
        // within the file. Another program could; `docs/storage.md` says what follows then.
        let mapping = unsafe { MmapOptions::new().len(size_bytes).map(&self.file) };
        Ok(self.mapping.insert(Arc::new(named("map", &self.path, mapping)?)).clone())
    }
}
