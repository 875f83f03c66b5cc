//! The benchmark's data, and what it asks of a contender.

mod data;
mod digest;

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::Arc};

use anyhow::Result;
pub use data::{Event, Generator, stream_name};
pub use digest::{Depth, Digest};

/// One writer's appends, in order. It waits for each to be durable before it makes the next.
pub type Script = Vec<Vec<Event>>;

/// A store under test. The harness times these calls from outside, the same way for all.
pub trait Contender {
    /// Its name in the results.
    fn name(&self) -> &'static str;

    /// Stores `appends` by any quick means. This is never timed.
    fn load(&mut self, appends: &Script) -> Result<()>;

    /// Finishes the work that loading put off, and says how many bytes the store takes on disk.
    fn finish_load(&mut self) -> Result<u64>;

    /// Runs the writers at once. A refused append is an error.
    fn append(&mut self, writers: &Arc<[Script]>) -> Result<()>;

    /// Reads each of `streams` in turn, from its start.
    fn read(&mut self, streams: &Arc<[String]>, depth: Depth) -> Result<Vec<Digest>>;

    /// Reads the whole log in order.
    fn scan(&mut self, depth: Depth) -> Result<Digest>;
}

/// The disk space that a file or folder takes. Holes in sparse files do not count.
pub fn disk_bytes(path: &Path) -> Result<u64> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_dir() {
        return Ok(metadata.blocks() * 512);
    }
    fs::read_dir(path)?.map(|entry| disk_bytes(&entry?.path())).sum()
}

/// A server's process, which is killed when this is dropped.
pub struct Running(pub std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
