//! The keys of personal fields, as a file of their own.

use annal_core::{Error, Keys, Result};

use crate::Store;

const PAGE_SUBJECTS: usize = 1000;

/// An export of a store's keys in progress: JSON Lines, a subject a line.
///
/// Take it after the export of the log, so that it has a key for every event there. It is secret,
/// and a subject who is forgotten later can still be read with it.
pub struct KeyExport {
    keys: Keys,
    after: Option<String>,
}

impl KeyExport {
    /// An export of all the keys in `store`, and of the tombstones of those that were destroyed.
    pub fn new(store: &Store) -> Self {
        Self { keys: store.keys(), after: None }
    }

    /// The next lines, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let mut lines = Vec::new();
        for record in self.keys.list(self.after.as_deref(), PAGE_SUBJECTS).await? {
            serde_json::to_writer(&mut lines, &record).map_err(Error::unavailable)?;
            lines.push(b'\n');
            self.after = Some(record.subject);
        }
        Ok((!lines.is_empty()).then_some(lines))
    }
}
