//! The bytes of an import, which are read more than once and must be the same each time.

use std::{
    fs::File,
    io::{self, BufRead, Cursor, Read, Seek, SeekFrom},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

const BLOCK_BYTES: u64 = 256 << 10;

pub(super) enum Origin {
    Path(PathBuf),
    Reader(Box<dyn Read + Send>),
}

pub(super) struct Input {
    /// With the checksum of each block that has been read.
    file: Mutex<(File, Vec<u64>)>,
    size_bytes: u64,
}

impl Input {
    /// What can be read only once, such as a pipe, is first copied to a file that has no name.
    pub fn open(origin: Origin) -> io::Result<Self> {
        let copy = |reader: &mut dyn Read| {
            let mut copy = tempfile::tempfile()?;
            io::copy(reader, &mut copy).map(|_| copy)
        };
        let file = match origin {
            Origin::Path(path) => match File::open(path)? {
                file if file.metadata()?.is_file() => file,
                mut pipe => copy(&mut pipe)?,
            },
            Origin::Reader(mut reader) => copy(&mut reader)?,
        };
        Ok(Self { size_bytes: file.metadata()?.len(), file: Mutex::new((file, Vec::new())) })
    }

    fn read_block(&self, number: u64, block: &mut Vec<u8>) -> io::Result<()> {
        let start = (number * BLOCK_BYTES).min(self.size_bytes);
        let (file, checksums) = &mut *self.file.lock();
        file.seek(SeekFrom::Start(start))?;
        block.clear();
        file.take(BLOCK_BYTES.min(self.size_bytes - start)).read_to_end(block)?;
        match checksums.get(number as usize) {
            Some(&checksum) if checksum == xxh3_64(block) => {}
            Some(_) => return Err(io::Error::other("the file changed after it was checked")),
            None => checksums.push(xxh3_64(block)),
        }
        Ok(())
    }
}

/// One reading of an [`Input`], from its start.
pub(super) struct Pass {
    input: Arc<Input>,
    blocks: u64,
    block: Cursor<Vec<u8>>,
    /// Is told how many bytes have been read, and how many there are.
    progress: Box<dyn Fn(u64, u64)>,
}

impl Pass {
    pub fn new(input: Arc<Input>, progress: impl Fn(u64, u64) + 'static) -> Self {
        Self { input, blocks: 0, block: Cursor::default(), progress: Box::new(progress) }
    }
}

impl BufRead for Pass {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let size_bytes = self.input.size_bytes;
        if self.block.fill_buf()?.is_empty() && self.blocks * BLOCK_BYTES < size_bytes {
            self.input.read_block(self.blocks, self.block.get_mut())?;
            self.block.rewind()?;
            self.blocks += 1;
            (self.progress)(size_bytes.min(self.blocks * BLOCK_BYTES), size_bytes);
        }
        self.block.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.block.consume(count);
    }
}

impl Read for Pass {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.block.read(buffer)
    }
}
