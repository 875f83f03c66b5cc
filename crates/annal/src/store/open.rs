//! The one place that knows which backends there are.

use std::{ffi::OsStr, sync::Arc};

use annal_core::{Error, Memory, Result};

use super::Store;

/// What a process means to do with a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Append and read. A missing store is created. An embedded store has one writer at a time.
    Write,
    /// Read, beside any writer. A missing store is an error.
    Read,
}

impl Store {
    /// Opens the store at `location`, a folder or `memory:`, and creates it if it is missing.
    pub async fn open(location: impl AsRef<OsStr>) -> Result<Self> {
        Self::open_for(location, Access::Write).await
    }

    /// Opens the store at `location` for writing, or only for reading.
    pub async fn open_for(location: impl AsRef<OsStr>, _access: Access) -> Result<Self> {
        if location.as_ref() == "memory:" {
            return Ok(Self::new(Arc::new(Memory::default()), None));
        }
        Err(Error::invalid("store", "no backend opens it"))
    }
}
